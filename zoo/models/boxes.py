"""Turns YOLO's raw heads into rows of x1, y1, x2, y2, objectness and class scores, in the input's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo.graph import (
    Graph,
    Tensor,
    add,
    concat,
    constant,
    exp,
    multiply,
    ops,
    reshape,
    sigmoid,
    split,
    square,
    subtract,
)
from zoo.vision.recipe import Recipe

DARKNET = Recipe("boxes", "stretch", "linear", mean=(0, 0, 0), std=(1, 1, 1))
GREEDY_NMS_BETA = 0.6  # what nms_kind=greedynms means: it is fixed in Darknet's `box_diou`

Anchors = Sequence[tuple[float, float]]  # width and height, in the input's pixels


@dataclass(frozen=True)
class Head:
    """A raw map with a row of 5 + classes for each cell and anchor, and the constants that place those rows."""

    raw: Tensor
    cells: Tensor  # (1, rows, 2): column and row
    stride: Tensor  # (2,): a cell's width and height
    anchors: Tensor  # (1, rows, 2)
    overshoot: float = 1.0  # how many cells a centre's range spans: Darknet's scale_x_y
    bounded: bool = False  # a size is (2 * sigmoid(t))^2 anchors, in place of exp(t): Darknet's new_coords

    @property
    def classes(self) -> int:
        return self.raw.type.size // self.cells.shape[1] - 5


def head(pixels: Tensor, raw: Tensor, anchors: Anchors, overshoot: float = 1.0, bounded: bool = False) -> Head:
    rows, columns = raw.shape[1:3]
    stride = pixels.shape[2] / columns, pixels.shape[1] / rows
    cells, sizes = (constant(values[None]) for values in grid(rows, columns, anchors))
    return Head(raw, cells, constant(stride), sizes, overshoot, bounded)


def grid(rows: int, columns: int, anchors: Anchors) -> tuple[np.ndarray, np.ndarray]:
    """The cell and the anchor of each row of a head."""
    row, column, anchor = np.indices((rows, columns, len(anchors))).reshape(3, -1)
    return np.stack([column, row], axis=1).astype(np.float32), np.asarray(anchors, np.float32)[anchor]


def replace_anchors(graph: Graph, old: Anchors, new: Anchors) -> Graph:
    """In each head that has just the `old` ones."""

    def replacement(x: Tensor, _: tuple[Tensor, ...]) -> Tensor | None:
        if not isinstance(x.op, ops.Constant) or len(x.shape) != 3:
            return None
        repeats = 1, x.shape[1] // len(old), 1
        return constant(np.tile(new, repeats)) if np.array_equal(x.read(), np.tile(old, repeats)) else None

    return graph.rewrite(replacement)


def decode(heads: Sequence[Head], half: Tensor | float = 0.5) -> Tensor:
    """The heads are stacked first, so that each step runs once, and all arithmetic on constants folds away."""
    gain = concat([np.full(h.cells.shape, h.overshoot) * h.stride for h in heads], axis=1)
    origin = concat([(h.cells - (h.overshoot - 1) / 2) * h.stride for h in heads], axis=1)
    reach = concat([h.anchors for h in heads], axis=1) * half

    rows = concat([reshape(h.raw, (h.cells.shape[1], -1), f"{h.raw.name}/rows") for h in heads], "boxes/rows", axis=1)
    xy, wh, scores = split(rows, (2, 2, rows.shape[-1] - 4), "boxes/field")
    centre = add(multiply(sigmoid(xy, "boxes/xy"), gain), origin, "boxes/centre")
    if heads[0].bounded:
        extent = multiply(square(sigmoid(wh), "boxes/wh"), 4 * reach, "boxes/extent")
    else:
        extent = multiply(exp(wh, "boxes/wh"), reach, "boxes/extent")
    corners = subtract(centre, extent, "boxes/near"), add(centre, extent, "boxes/far")
    return concat([*corners, sigmoid(scores, "boxes/scores")], "output_boxes")
