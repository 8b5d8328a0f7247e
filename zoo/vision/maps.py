"""Maps that lie over a network's input, such as class logits or a mask, brought to the photo's own pixels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zoo.graph import Shape
from zoo.vision.placement import Pair, Placement

_STRIP_PIXELS = 2**16  # few enough that NumPy's temporaries stay in cache


def aspect_error(sides: Shape, size: Pair) -> float:
    """How unlike the input's is the shape of a map of this height and width: 0 if it is the same."""
    return abs(math.log(sides[1] / sides[0] * size[1] / size[0]))


def is_channels_last(shape: Shape, size: Pair, nhwc: bool) -> bool:
    """A file's outputs need not be in its input's layout, but its maps have the input's shape."""
    if_last, if_first = aspect_error(shape[:2], size), aspect_error(shape[1:], size)
    return nhwc if abs(if_last - if_first) < 0.05 else if_last < if_first


class Samples(NamedTuple):
    """Where the photo's pixels lie in a map, in its cells."""

    rows: np.ndarray
    columns: np.ndarray

    def nearest(self, values: np.ndarray) -> np.ndarray:
        rows, columns = (np.floor(positions + 0.5).astype(np.intp) for positions in self)
        return values.take(columns, axis=1).take(rows, axis=0)

    def bilinear(self, values: np.ndarray) -> np.ndarray:
        """`values` is (..., height, width)."""
        window, inside = self.window()
        return _interpolated(_interpolated(values[..., *window], inside.columns, axis=-1), inside.rows, axis=-2)

    def window(self) -> tuple[tuple[slice, slice], "Samples"]:
        """The part of the map that these read, and their places in that part."""
        rows, columns = (slice(math.floor(positions[0]), math.ceil(positions[-1]) + 1) for positions in self)
        return (rows, columns), Samples(self.rows - rows.start, self.columns - columns.start)


@dataclass(frozen=True)
class Overlay:
    """A map of `sides`, its height and width, that covers an input of `size`."""

    sides: Shape
    size: Pair
    placement: Placement

    def samples(self, rows: range | None = None, columns: range | None = None) -> Samples:
        width, height = self.placement.photo
        return Samples(self._positions(rows or range(height), 1), self._positions(columns or range(width), 0))

    def _positions(self, pixels: range, axis: int) -> np.ndarray:
        cells, in_input = self.sides[1 - axis], self.placement.to_input(np.arange(pixels.start, pixels.stop), axis)
        return np.clip(in_input * cells / self.size[axis] - 0.5, 0, cells - 1)


def best_classes(logits: np.ndarray, samples: Samples) -> np.ndarray:
    """The best class of (classes, height, width) at each sample. Interpolating first gives smooth outlines."""
    ids = np.empty((len(samples.rows), len(samples.columns)), np.int16)
    strip_rows = max(1, _STRIP_PIXELS // len(samples.columns))
    for top in range(0, len(ids), strip_rows):
        window, inside = Samples(samples.rows[top : top + strip_rows], samples.columns).window()
        nearby, strip = np.ascontiguousarray(logits[:, *window]), ids[top : top + strip_rows]
        first, *others = _contenders(nearby)
        strip[:] = first
        if others:
            best = inside.bilinear(nearby[first])
            for id in others:
                values = inside.bilinear(nearby[id])
                strip[values > best] = id
                np.maximum(best, values, out=best)
    return ids


def _contenders(logits: np.ndarray) -> list[int]:
    """The few classes that could win somewhere. Between four cells, a class lies between its lowest and its highest."""
    lowest = highest = logits
    if logits.shape[1] > 1:
        lowest, highest = np.minimum(lowest[:, 1:], lowest[:, :-1]), np.maximum(highest[:, 1:], highest[:, :-1])
    if logits.shape[2] > 1:
        lowest, highest = np.minimum(lowest[..., 1:], lowest[..., :-1]), np.maximum(highest[..., 1:], highest[..., :-1])
    return np.flatnonzero((highest >= lowest.max(axis=0)).any(axis=(1, 2))).tolist()


def _interpolated(values: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    before, after = (values.take(edge(positions).astype(np.intp), axis=axis) for edge in (np.floor, np.ceil))
    share = (positions % 1).astype(np.float32)
    after -= before
    after *= share if axis == -1 else share[:, None]
    after += before
    return after
