"""Class names, and the text files that hold them."""

import os

from zoo.errors import Error
from zoo.host.text import read_lines


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """One label a line, in class order. Two classes may share a name."""
    labels = read_lines(path)
    if not labels:
        raise Error(f"{os.fspath(path)!r} has no labels. Write one on each line.")
    if "" in labels:  # it may be a class without a name or a stray line, and a wrong guess would shift every later one
        where = f"Line {labels.index('') + 1} of {os.fspath(path)!r}"
        raise Error(f"{where} is blank. Name that class, or delete the line.")
    return tuple(label.replace("\N{NO-BREAK SPACE}", " ") for label in labels)  # as pasted from a web page
