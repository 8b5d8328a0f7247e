"""How each family of detectors lays out its boxes. A layout that the numbers contradict is an error, never a guess.

Every shape and array here is one photo's, without a batch axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.errors import Error
from zoo.graph import Shape
from zoo.vision.checks import as_scores, contradiction, require_numbers
from zoo.vision.grids import cell_table, is_cell_count, strides_for
from zoo.vision.maps import is_channels_last
from zoo.vision.placement import Pair
from zoo.vision.recipe import Recipe

_MANY_ROWS = 100  # so many boxes lie all over the input, whatever the photo shows
_LARGEST_FRACTION = 8  # of the input's side, or YOLOX's raw value: no set of many boxes in pixels stays below this


class Candidates(NamedTuple):
    """The boxes that pass a threshold."""

    boxes: np.ndarray  # x1, y1, x2, y2, in the input's pixels
    ids: np.ndarray
    scores: np.ndarray
    coefficients: np.ndarray  # of the mask prototypes, if there are any

    def take(self, rows: np.ndarray) -> "Candidates":
        return Candidates(*(column[rows] for column in self))


class Layout(ABC):
    expected: str  # for messages
    needs_nms = True
    class_count: int | None = None  # unknown where rows hold a class's number

    def __init__(self, recipe: Recipe, shapes: Sequence[Shape], size: Pair, nhwc: bool) -> None:
        self.recipe, self.shapes, self.size, self.nhwc = recipe, shapes, size, nhwc

    @abstractmethod
    def candidates(self, outputs: Sequence[np.ndarray], threshold: float) -> Candidates: ...

    def prototypes(self, outputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """(count, height, width): maps over the input, of which each object's mask is a weighted sum."""
        return None

    def _refusal(self, found: str | None = None) -> Error:
        shapes = " and ".join(map(str, self.shapes))
        return contradiction(self.recipe, self.expected, found or f"a photo gives {shapes}")

    def _scores(self, values: np.ndarray) -> np.ndarray:
        return as_scores(values, self.recipe, self.expected)

    def _class_numbers(self, values: np.ndarray) -> np.ndarray:
        require_numbers(np.isfinite(values).all())
        if not _are_whole(values) or values.min(initial=0) < 0:
            raise self._refusal("its classes are not whole numbers from 0")
        return np.rint(values).astype(np.intp) - self.recipe.label_offset

    def _check_units(self, coordinates: np.ndarray) -> None:
        """Judged on every row, so that the wrong units are not taken for an empty scene."""
        reach = coordinates.max(initial=0)
        if self.recipe.units == "fractions":
            if reach > _LARGEST_FRACTION:
                raise self._wrong_units(f"reach {reach:.0f}", "pixels")
        elif 0 < reach < (_LARGEST_FRACTION if len(coordinates) >= _MANY_ROWS else 1) and max(self.size) > 32:
            raise self._wrong_units(f"reach only {reach:.2g}", "fractions")

    def _wrong_units(self, found: str, other: str) -> Error:
        return Error(
            f"The recipe expects {self.recipe.output} in {self.recipe.units or 'pixels'}, but the coordinates {found}. "
            f"Set the recipe's units to {other!r} or, if the model is of another family, choose that family's recipe."
        )

    def _check_sides(self, sides: np.ndarray) -> None:
        """A few poor boxes may be inside out. Most are if centres are read as corners, or logarithms as sizes."""
        inside_out = (sides[0] < 0) | (sides[1] < 0)
        if np.count_nonzero(inside_out) > len(inside_out) / 4:
            raise self._refusal("its boxes would have negative sides")

    def _in_pixels(self, corners: np.ndarray) -> np.ndarray:
        require_numbers(not np.isnan(corners).any())
        return corners * np.array(self.size * 2, np.float32) if self.recipe.units == "fractions" else corners


class _Table(Layout):
    """One table of boxes, and perhaps prototypes for masks, whose coefficients end each box's numbers."""

    def __init__(self, recipe: Recipe, shapes: Sequence[Shape], size: Pair, nhwc: bool) -> None:
        super().__init__(recipe, shapes, size, nhwc)
        tables, maps = ([index for index, shape in enumerate(shapes) if len(shape) == rank] for rank in (2, 3))
        if len(tables) != 1 or len(maps) > 1:  # older YOLOv5 files also give their raw heads, which have rank 4
            raise self._refusal()
        self._table, self._maps = tables[0], next(iter(maps), None)
        self._maps_last = bool(maps) and is_channels_last(shapes[maps[0]], size, nhwc)
        self.mask_count = shapes[maps[0]][-1 if self._maps_last else 0] if maps else 0
        self._read_shape(*shapes[self._table])

    @abstractmethod
    def _read_shape(self, rows: int, columns: int) -> None: ...

    def prototypes(self, outputs: Sequence[np.ndarray]) -> np.ndarray | None:
        if self._maps is None:
            return None
        return outputs[self._maps].transpose(2, 0, 1) if self._maps_last else outputs[self._maps]

    def _set_class_count(self, count: int) -> None:
        if count < 1:
            raise self._refusal()
        self.class_count = count


class Corners(_Table):
    """Darknet's, as our graphs decode it. A box's score is its objectness times its best class's probability."""

    expected = "(rows, 5 + classes) of x1, y1, x2, y2, objectness and class scores"

    def _read_shape(self, rows: int, columns: int) -> None:
        self._set_class_count(columns - 5 - self.mask_count)

    def candidates(self, outputs: Sequence[np.ndarray], threshold: float) -> Candidates:
        table = outputs[self._table]
        front = np.ascontiguousarray(table[:, :6].T)  # one pass over the table serves every check
        objectness = self._scores(front[4])
        self._check_boxes(front[:4], table)
        if self.class_count == 1 and _are_whole(front[5]) and (front[5][objectness > 0] != 1).any():
            raise self._refusal("its rows end in a class's number, as yolo-end2end's do")
        rows = np.flatnonzero(objectness > threshold)  # no score is above its objectness, and this leaves few rows
        stop = table.shape[1] - self.mask_count
        classes = self._scores(table[rows, 5 + self.recipe.label_offset : stop])
        ids, scores = classes.argmax(axis=1), objectness[rows] * classes.max(axis=1)
        boxes = self._in_pixels(self._corners(front[:4], rows))
        return Candidates(boxes, ids, scores, table[rows, stop:]).take(scores > threshold)

    def _check_boxes(self, boxes: np.ndarray, table: np.ndarray) -> None:
        self._check_sides(boxes[2:] - boxes[:2])
        self._check_units(boxes.T)

    def _corners(self, boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return boxes[:, rows].T


class YoloV5(Corners):
    expected = "(rows, 5 + classes) of centre, size, objectness and class scores"

    def _check_boxes(self, boxes: np.ndarray, table: np.ndarray) -> None:
        self._check_sides(boxes[2:])
        self._check_units(boxes.T)
        # YOLOv5 has three rows for each cell. A table with one may be a YOLOv8's with its axes swapped.
        is_doubtful = is_cell_count(len(table), self.size) and not self.recipe.labels
        if is_doubtful and not _has_objectness(table, self.mask_count):
            raise self._refusal("it has no objectness, like yolov8")

    def _corners(self, boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return _from_centres(boxes[:, rows].T)


class YoloX(Corners):
    """Its usual export leaves each box relative to its cell. With --decode_in_inference, boxes are in pixels."""

    expected = "(cells, 5 + classes) of offset, log size, objectness and class scores"

    def _read_shape(self, rows: int, columns: int) -> None:
        super()._read_shape(rows, columns)
        if not (strides := strides_for(rows, self.size)):
            raise self._refusal()
        self._cells = cell_table(strides, self.size)

    def _check_boxes(self, boxes: np.ndarray, table: np.ndarray) -> None:
        if self._is_decoded(boxes):
            self._check_sides(boxes[2:])

    def _corners(self, boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chosen, cells = boxes[:, rows].T, self._cells[rows]
        if not self._is_decoded(boxes):
            sizes = np.exp(np.minimum(chosen[:, 2:], 20))
            chosen = np.hstack([chosen[:, :2] + cells[:, :2], sizes]) * cells[:, 2:]
        return _from_centres(chosen)

    def _is_decoded(self, boxes: np.ndarray) -> bool:
        """Centres average half the input's side, and offsets half a cell."""
        return bool(boxes[:2].mean() > sum(self.size) / 8)


class YoloV8(_Table):
    """YOLO11's too. There is no objectness, and each box is a column."""

    expected = "(4 + classes, cells) of centre, size and class scores"

    def _read_shape(self, rows: int, columns: int) -> None:
        self._swapped = is_cell_count(rows, self.size) and not is_cell_count(columns, self.size)
        self._set_class_count((columns if self._swapped else rows) - 4 - self.mask_count)

    def candidates(self, outputs: Sequence[np.ndarray], threshold: float) -> Candidates:
        table = outputs[self._table]
        if self._swapped:
            if not self.recipe.labels and _has_objectness(table, self.mask_count):
                raise self._refusal("it has objectness, like yolov5 and yolox")
            table = np.ascontiguousarray(table.T)
        stop = len(table) - self.mask_count
        classes = self._scores(table[4 + self.recipe.label_offset : stop])
        self._check_sides(table[2:4])
        self._check_units(table[:4].T)
        scores = classes.max(axis=0)
        cells = np.flatnonzero(scores > threshold)
        boxes = self._in_pixels(_from_centres(table[:4, cells].T))
        return Candidates(boxes, classes[:, cells].argmax(axis=0), scores[cells], table[stop:, cells].T)


class EndToEnd(_Table):
    """YOLOv10, YOLO26, and exports that have NMS built in."""

    expected = "(rows, 6) of x1, y1, x2, y2, score and class"
    needs_nms = False

    def _read_shape(self, rows: int, columns: int) -> None:
        if columns != 6 + self.mask_count:
            raise self._refusal()

    def candidates(self, outputs: Sequence[np.ndarray], threshold: float) -> Candidates:
        table = outputs[self._table]
        scores, ids = self._scores(table[:, 4]), self._class_numbers(table[:, 5])
        self._check_sides((table[:, 2:4] - table[:, :2]).T)
        self._check_units(table[:, :4])
        found = Candidates(self._in_pixels(table[:, :4]), ids, scores, table[:, 6:])
        return found.take((scores > threshold) & (ids >= 0))


class Ssd(Layout):
    """TensorFlow's detection post-processing, which has done NMS. Rows past the count are unset."""

    expected = "four outputs: boxes (rows, 4) of y1, x1, y2, x2, classes, scores and their count"
    needs_nms = False

    def __init__(self, recipe: Recipe, shapes: Sequence[Shape], size: Pair, nhwc: bool) -> None:
        super().__init__(recipe, shapes, size, nhwc)
        if len(shapes) != 4:
            raise self._refusal()
        # TensorFlow 1 gives boxes, classes, scores and count. TensorFlow 2 gives scores, boxes, count and classes.
        self._order = (0, 1, 2, 3) if len(shapes[0]) == 2 else (1, 3, 0, 2)
        boxes, classes, scores, count = (shapes[index] for index in self._order)
        if len(classes) != 1 or boxes != (*classes, 4) or scores != classes or count not in ((), (1,)):
            raise self._refusal()

    def candidates(self, outputs: Sequence[np.ndarray], threshold: float) -> Candidates:
        *columns, count = (outputs[index] for index in self._order)
        require_numbers(np.isfinite(count).all())
        boxes, classes, scores = (column[: max(0, int(count.item()))] for column in columns)
        if not _are_whole(classes):  # a converter has changed the order
            classes, scores = scores, classes
        scores, ids = self._scores(scores), self._class_numbers(classes)
        self._check_units(boxes)
        found = Candidates(self._in_pixels(boxes[:, [1, 0, 3, 2]]), ids, scores, boxes[:, :0])
        return found.take((scores > threshold) & (ids >= 0))


LAYOUTS: dict[str, type[Layout]] = {
    "boxes": Corners,
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolo-end2end": EndToEnd,
    "yolox": YoloX,
    "ssd": Ssd,
}


def _from_centres(boxes: np.ndarray) -> np.ndarray:
    centres, half_sizes = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _has_objectness(table: np.ndarray, mask_count: int) -> bool:
    """Most cells are background. Beside an objectness they still favour some class, and without one they score 0."""
    classes = table[::16, 5 : table.shape[1] - mask_count]
    return bool(np.median(classes.max(axis=1, initial=0)) > 0.02)
