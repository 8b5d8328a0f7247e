"""Class names, and the text files that hold them."""

import difflib
import os
from collections.abc import Iterable, Sequence

from zoo.errors import Error
from zoo.host.text import read_lines

_UNUSED = "???"  # as TensorFlow's label maps write it
_BACKGROUNDS = (_UNUSED, "background", "__background__")
_COCO_GAPS = (11, 25, 28, 29, 44, 65, 67, 68, 70, 82)  # of its 90 numbers, counted from 0


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """One label a line, in class order. Two classes may share a name."""
    labels = read_lines(path)
    if not labels:
        raise Error(f"{os.fspath(path)!r} has no labels. Write one on each line.")
    if "" in labels:  # it may be a class without a name or a stray line, and a wrong guess would shift every later one
        where = f"Line {labels.index('') + 1} of {os.fspath(path)!r}"
        raise Error(f"{where} is blank. Name that class, or delete the line.")
    return tuple(label.replace("\N{NO-BREAK SPACE}", " ") for label in labels)  # as pasted from a web page


def as_ssd_numbers_them(labels: tuple[str, ...]) -> tuple[str, ...]:
    """TensorFlow's detectors count from the first class after the background, and keep the gaps in COCO's numbers."""
    if len(labels) > 1 and labels[0].lower() in _BACKGROUNDS:
        labels = labels[1:]
    if len(labels) == 80 and (labels[0], labels[-1]) == ("person", "toothbrush"):
        names = iter(labels)
        return tuple(_UNUSED if id in _COCO_GAPS else next(names) for id in range(90))
    return labels


def class_ids(classes: Iterable[int | str], labels: Sequence[str] | None) -> list[int]:
    """Of classes given by id or by name. `labels` is None if the model does not say how many classes it has."""
    ids = []
    for wanted in classes:
        if isinstance(wanted, str) and labels and wanted in labels:
            ids += [id for id, label in enumerate(labels) if label == wanted]
        elif isinstance(wanted, str) and not wanted.isdecimal():
            raise Error(f"The model has no class named {wanted!r}. {_similar(wanted, labels or ())}")
        elif int(wanted) < 0 or (labels is not None and int(wanted) >= len(labels)):
            last = f" to {len(labels) - 1}" if labels else ""
            raise Error(f"The model has no class {wanted}. Choose from 0{last}.")
        else:
            ids.append(int(wanted))
    return ids


def _similar(name: str, labels: Sequence[str]) -> str:
    if all(map(str.isdecimal, labels)):
        return "Its classes have only numbers: use those, or name them with labels=."
    similar = difflib.get_close_matches(name.lower(), labels) or labels[:5]
    return f"It has {', '.join(map(repr, similar))}{' and others' if len(labels) > len(similar) else ''}."
