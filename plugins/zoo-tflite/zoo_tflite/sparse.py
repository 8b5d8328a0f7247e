"""TFLite's sparse tensors: a tree with a level for each axis, and one more for each axis that is cut into blocks."""

import math
from collections.abc import Callable, Sequence

import numpy as np

import zoo
from zoo.graph import Shape

Read = Callable[[], np.ndarray]
Level = int | tuple[Read, Read]  # a dense level's size, or a compressed one's segments and indices, as in CSR


def densify(
    name: str, values: Read, shape: Shape, order: Sequence[int], blocked: Sequence[int], levels: Sequence[Level]
) -> np.ndarray:
    """`order` gives each level's axis. Those past the tensor's own lie within a block of the axes in `blocked`."""
    try:
        positions: dict[int, np.ndarray] = {}
        for axis, level, steps in zip(order, levels, _paths(levels, math.prod(shape)), strict=True):
            if axis < len(shape):
                positions[axis] = steps
            else:
                outer = blocked[axis - len(shape)]
                positions[outer] = positions[outer] * level + steps
        stored = values()
        dense = np.zeros(shape, stored.dtype)
        dense[tuple(positions[axis] for axis in range(len(shape)))] = stored
    except zoo.Refusals.MALFORMED:
        raise zoo.Error(f"The sparse weights {name!r} are damaged. Download or convert the model again.") from None
    return dense


def _paths(levels: Sequence[Level], most: int) -> list[np.ndarray]:
    """For each level, the branch that leads to each stored value."""
    paths: list[np.ndarray] = []
    count = 1
    for level in levels:
        if isinstance(level, int):
            if count * level > most:
                raise ValueError("more values than places")
            children, branches = np.full(count, level), np.tile(np.arange(level), count)
        else:
            segments, branches = (read().astype(np.int64) for read in level)
            children = np.diff(segments)
            if children.sum() != len(branches):
                raise ValueError("the segments do not cover the indices")
        paths = [*(np.repeat(path, children) for path in paths), branches]
        count = len(branches)
    return paths
