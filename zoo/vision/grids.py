"""The cells from which a YOLO predicts: a grid for each of several strides, finest first."""

import math
from functools import lru_cache

import numpy as np

from zoo.vision.placement import Pair

_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16, 32, 64, 128))


def strides_for(cells: int, size: Pair) -> tuple[int, ...] | None:
    """The strides whose grids have this many cells in all, on an input of this width and height."""
    for strides in _PYRAMIDS:
        if cells == sum(math.prod(_grid(size, stride)) for stride in strides):
            return strides
    return None


def is_cell_count(cells: int, size: Pair) -> bool:
    return strides_for(cells, size) is not None


@lru_cache(maxsize=4)
def cell_table(strides: tuple[int, ...], size: Pair) -> np.ndarray:
    """A row for each cell: its column, its row and its stride."""
    levels = []
    for stride in strides:
        columns, rows = np.meshgrid(*map(np.arange, _grid(size, stride)))
        levels.append(np.stack([columns.ravel(), rows.ravel(), np.full(columns.size, stride)], axis=1))
    return np.concatenate(levels).astype(np.float32)


def _grid(size: Pair, stride: int) -> Pair:
    return math.ceil(size[0] / stride), math.ceil(size[1] / stride)
