"""What `predict` gives. Each result prints as a table, and `to_json` gives plain lists and dictionaries."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self, overload

import numpy as np
from PIL import Image

from zoo.errors import Error
from zoo.host.text import printable
from zoo.vision.labels import class_ids
from zoo.vision.masks import Mask, run_lengths
from zoo.vision.photos import Photo, read_photo

Font = str | os.PathLike[str] | None
Selection = slice | Sequence[int] | Sequence[bool] | np.ndarray

NO_CLASS = -1
_NOTHING = "Nothing found."
_BACKGROUND = ("background", "__background__", "_background_", "bg", "0")


@dataclass(frozen=True)
class Prediction:
    """One class of a `Classification`."""

    id: int
    label: str
    score: float


@dataclass(frozen=True, eq=False)
class Classification:
    """Classes, best first. A number picks one, and a slice, a mask or a list of numbers picks several."""

    ids: np.ndarray
    labels: tuple[str, ...]
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Prediction]:
        return map(Prediction, self.ids.tolist(), self.labels, _numbers(self.scores))

    @overload
    def __getitem__(self, index: int) -> Prediction: ...
    @overload
    def __getitem__(self, index: Selection) -> Self: ...
    def __getitem__(self, index: Any) -> Any:
        rows = _rows(index, len(self))
        chosen = replace(self, ids=self.ids[rows], labels=_at(self.labels, rows), scores=self.scores[rows])
        return next(iter(chosen)) if isinstance(index, Integral) else chosen

    def __str__(self) -> str:
        return "\n".join(_line(x.score, x.id, x.label) for x in self) or _NOTHING

    def to_json(self) -> list[dict[str, Any]]:
        return [{"id": x.id, "label": x.label, "score": x.score} for x in self]


@dataclass(frozen=True)
class Detection:
    """One object of `Detections`."""

    id: int
    label: str
    score: float
    box: tuple[float, ...]
    _mask: Mask | None = field(repr=False, compare=False)

    @property
    def mask(self) -> np.ndarray | None:
        """(height, width) booleans in the photo's pixels, if the model gives masks."""
        return None if self._mask is None else self._mask.write(np.zeros(self._mask.photo[::-1], bool))

    def to_json(self) -> dict[str, Any]:
        entry = {"id": self.id, "label": self.label, "score": self.score, "box": list(self.box)}
        return entry | {"mask": self._mask.to_json()} if self._mask else entry


@dataclass(frozen=True, eq=False)
class Detections:
    """Objects, best first. Each box is x1, y1, x2, y2, in the pixels of the upright photo.

    A number picks one, and a slice, a mask or a list of numbers picks several: `found[found.scores > 0.5]`.
    """

    boxes: np.ndarray
    ids: np.ndarray
    labels: tuple[str, ...]
    scores: np.ndarray
    photo: Photo = field(repr=False)  # a file stays a path, so that many results take little memory
    size: tuple[int, int]  # the photo's width and height
    _masks: tuple[Mask, ...] | None = field(default=None, repr=False)

    @cached_property
    def masks(self) -> np.ndarray | None:
        """(objects, height, width) booleans in the photo's pixels, if the model gives masks."""
        if self._masks is None:
            return None
        masks = np.zeros((len(self), *self.size[::-1]), bool)
        for mask, out in zip(self._masks, masks, strict=True):
            mask.write(out)
        return masks

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Detection]:
        boxes, masks = (tuple(_numbers(box)) for box in self.boxes), self._masks or [None] * len(self)
        return map(Detection, self.ids.tolist(), self.labels, _numbers(self.scores), boxes, masks)

    @overload
    def __getitem__(self, index: int) -> Detection: ...
    @overload
    def __getitem__(self, index: Selection) -> Self: ...
    def __getitem__(self, index: Any) -> Any:
        rows = _rows(index, len(self))
        chosen = replace(
            self,
            boxes=self.boxes[rows],
            ids=self.ids[rows],
            labels=_at(self.labels, rows),
            scores=self.scores[rows],
            _masks=self._masks and _at(self._masks, rows),
        )
        return next(iter(chosen)) if isinstance(index, Integral) else chosen

    def __str__(self) -> str:
        lines = [_line(x.score, x.id, x.label) for x in self]
        width = max(map(len, lines), default=0)
        corners = ("  ".join(f"{edge:6.1f}" for edge in box) for box in self.boxes)
        return "\n".join(f"{line:{width}}  {box}" for line, box in zip(lines, corners, strict=True)) or _NOTHING

    def to_json(self) -> list[dict[str, Any]]:
        return [x.to_json() for x in self]

    def draw(self, font: Font = None) -> Image.Image:
        """A copy of the photo, with each box, its label and any mask. `font` is a TrueType or OpenType file."""
        from zoo.vision.drawing import draw_boxes, tint

        image = _canvas(self.photo, self.size)
        for id, mask in reversed(list(zip(self.ids.tolist(), self._masks or (), strict=False))):  # the best on top
            tint(image, mask.patch(), mask.corner, id)
        draw_boxes(image, self.boxes, self.ids, [f"{printable(x.label)} {x.score:.0%}" for x in self], font)
        return image


@dataclass(frozen=True)
class Region:
    """The pixels of one class of a `Segmentation`."""

    id: int
    label: str
    share: float  # of the photo
    _ids: np.ndarray = field(repr=False, compare=False)

    @property
    def mask(self) -> np.ndarray:
        return self._ids == self.id

    def to_json(self) -> dict[str, Any]:
        height, width = self._ids.shape
        mask = run_lengths(self.mask, (0, 0), (width, height))
        return {"id": self.id, "label": self.label, "share": self.share, "mask": mask}


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A class for each pixel of the upright photo. It lists a `Region` for each class that it holds, largest first."""

    ids: np.ndarray  # (height, width), with -1 for a class that was left out
    labels: tuple[str, ...]  # of every class, by its id
    photo: Photo = field(repr=False)

    def mask(self, *classes: int | str) -> np.ndarray:
        """Where the photo shows any of these, given by name or by id."""
        is_named = not all(map(str.isdecimal, self.labels))  # a map of ids does not say how many classes there are
        return np.isin(self.ids, class_ids(classes, self.labels if is_named else None))

    @cached_property
    def _regions(self) -> list[Region]:
        counts = sum(np.bincount(row - NO_CLASS, minlength=len(self.labels) + 1) for row in self.ids)
        shares = (np.asarray(counts)[1:] / self.ids.size).astype(np.float32)
        ids = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        rows = zip(ids.tolist(), _numbers(shares[ids]), strict=True)
        return [Region(id, self.labels[id], share, self.ids) for id, share in rows]

    def __len__(self) -> int:
        return len(self._regions)

    def __iter__(self) -> Iterator[Region]:
        return iter(self._regions)

    def __getitem__(self, index: int) -> Region:
        return self._regions[index]

    def __str__(self) -> str:
        return "\n".join(_line(x.share, x.id, x.label) for x in self) or _NOTHING

    def to_json(self) -> list[dict[str, Any]]:
        return [x.to_json() for x in self]

    def draw(self, font: Font = None) -> Image.Image:
        """A copy of the photo, with each class but the background tinted and named."""
        from zoo.vision.drawing import draw_regions

        image = _canvas(self.photo, self.ids.shape[::-1])
        shown = {x.id: printable(x.label) for x in self if x.id or x.label.lower() not in _BACKGROUND}
        draw_regions(image, self.ids, shown, font)
        return image


@dataclass(frozen=True, eq=False)
class Features:
    """A network's output as it is."""

    values: np.ndarray

    def __str__(self) -> str:
        return str(self.values)

    def to_json(self) -> list[float]:
        return _numbers(self.values.ravel())


Result = Classification | Detections | Segmentation | Features


def _canvas(photo: Photo, size: tuple[int, ...]) -> Image.Image:
    image = read_photo(photo)
    if image.size != size:
        raise Error("The photo has changed since these results were found. Run the model on it again.")
    return image.copy()


def _rows(index: Any, count: int) -> np.ndarray:
    return np.atleast_1d(np.arange(count)[index])


def _at(values: Sequence[Any], rows: np.ndarray) -> tuple[Any, ...]:
    return tuple(values[row] for row in rows.tolist())


def _line(number: float, id: int, label: str) -> str:
    return f"{number:.4f}  {id:4}  {printable(label)}"


def _numbers(values: np.ndarray) -> list[float]:
    """With the fewest digits that give each float32 back: 0.1, where `tolist` gives 0.10000000149011612."""
    return [float(str(value)) for value in values]
