"""Class names, and the text files that hold them."""

import os
from pathlib import Path

from zoo.errors import Error


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """A UTF-8 file's lines, stripped of white space, without the blank ones at its end."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"Cannot read {os.fspath(path)!r}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 without a byte order mark decodes, with a zero after each letter
        raise Error(f"{os.fspath(path)!r} is not UTF-8 text. Save it as UTF-8.")
    return [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """One label a line, in class order. Two classes may share a name."""
    labels = read_lines(path)
    if not labels:
        raise Error(f"{os.fspath(path)!r} has no labels. Write one on each line.")
    if "" in labels:  # it may be a class without a name or a stray line, and a wrong guess would shift every later one
        raise Error(
            f"Line {labels.index('') + 1} of {os.fspath(path)!r} is blank. Name that class, or delete the line."
        )
    return tuple(labels)


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that a name from a file cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
