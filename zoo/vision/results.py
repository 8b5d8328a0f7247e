"""What `predict` gives. Each result prints as a table, and `to_json` gives plain lists and dictionaries."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from zoo.host.text import printable
from zoo.vision.photos import Photo, read_photo

_NOTHING = "Nothing found."


@dataclass(frozen=True, eq=False)
class Classification:
    """Classes, best first."""

    ids: np.ndarray
    labels: tuple[str, ...]
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __str__(self) -> str:
        return "\n".join(_lines(self)) or _NOTHING

    def to_json(self) -> list[dict[str, Any]]:
        return _entries(self)


@dataclass(frozen=True, eq=False)
class Detections:
    """Objects, best first. Each box is x1, y1, x2, y2, in the pixels of the upright photo."""

    boxes: np.ndarray
    ids: np.ndarray
    labels: tuple[str, ...]
    scores: np.ndarray
    photo: Photo = field(repr=False)  # a file stays a path, so that many results take little memory

    def __len__(self) -> int:
        return len(self.ids)

    def __str__(self) -> str:
        lines = _lines(self)
        width = max(map(len, lines), default=0)
        corners = ("  ".join(f"{edge:6.1f}" for edge in box) for box in self.boxes)
        return "\n".join(f"{line:{width}}  {box}" for line, box in zip(lines, corners, strict=True)) or _NOTHING

    def to_json(self) -> list[dict[str, Any]]:
        return [entry | {"box": _numbers(box)} for entry, box in zip(_entries(self), self.boxes, strict=True)]

    def draw(self, font: str | os.PathLike[str] | None = None) -> Image.Image:
        """A copy of the photo, with each box and its label. `font` is a TrueType or OpenType file."""
        from zoo.vision.drawing import draw_boxes

        image = read_photo(self.photo).copy()
        captions = [f"{printable(label)} {score:.0%}" for label, score in zip(self.labels, self.scores, strict=True)]
        draw_boxes(image, self.boxes, self.ids, captions, font)
        return image


@dataclass(frozen=True, eq=False)
class Features:
    """A network's output as it is."""

    values: np.ndarray

    def __str__(self) -> str:
        return str(self.values)

    def to_json(self) -> list[float]:
        return _numbers(self.values.ravel())


Result = Classification | Detections | Features


def _entries(result: Classification | Detections) -> list[dict[str, Any]]:
    rows = zip(result.ids.tolist(), result.labels, _numbers(result.scores), strict=True)
    return [{"id": id, "label": label, "score": score} for id, label, score in rows]


def _lines(result: Classification | Detections) -> list[str]:
    return [f"{entry['score']:.4f}  {entry['id']:4}  {printable(entry['label'])}" for entry in _entries(result)]


def _numbers(values: np.ndarray) -> list[float]:
    """With the fewest digits that give each float32 back: 0.1, where `tolist` gives 0.10000000149011612."""
    return [float(str(value)) for value in values]
