"""Which source pixels a resize reads, so that every backend need only gather and weigh them."""

from collections.abc import Callable

import numpy as np

from zoo.graph.ops import Resize

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize_taps(op: Resize, axis: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Source indices (int32) and weights (float32), each (outputs, taps), for `side` rows (axis 0) or columns (1)."""
    count = op.size[axis]
    if op.mode == "area":
        first, stop = np.arange(count) * side // count, -(-np.arange(1, count + 1) * side // count)
        indices = first[:, None] + np.arange((stop - first).max())
        weights = (indices < stop[:, None]) / (stop - first)[:, None]
        indices = np.minimum(indices, stop[:, None] - 1)
    elif op.mode == "nearest":
        indices, weights = _ROUNDINGS[op.rounding](_positions(op, axis, side))[:, None], np.ones((count, 1))
    else:
        positions = np.clip(_positions(op, axis, side), 0, side - 1)
        indices = np.stack([np.floor(positions), np.ceil(positions)], axis=1)
        weights = np.stack([1 - positions % 1, positions % 1], axis=1)
    return np.clip(indices, 0, side - 1).astype(np.int32), weights.astype(np.float32)


def _positions(op: Resize, axis: int, side: int) -> np.ndarray:
    outputs = np.arange(op.size[axis])
    length = side * op.scales[axis] if op.scales else len(outputs)
    if op.coordinates == "asymmetric":
        return outputs * side / length
    if len(outputs) == 1 and op.coordinates != "half_pixel":
        return np.zeros(1)
    if op.coordinates == "align_corners":
        return outputs * (side - 1) / (len(outputs) - 1)
    return (outputs + 0.5) * side / length - 0.5
