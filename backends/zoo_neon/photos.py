"""The `Resampler` that `predict` uses in place of Pillow's resize."""

from collections.abc import Callable
from functools import partial

import numpy as np

from zoo.backend import FRACTION_BITS, Resampler, Taps
from zoo_neon.contracts import SLACK, flatten
from zoo_neon.contracts.resample import Resample, ResampleArguments, ResampleAxis
from zoo_neon.runtime import native

SPEC = Resample(FRACTION_BITS, rows_at_once=4)


def resampler() -> Resampler:
    return partial(_resample, native.function(SPEC, arguments=2))


def _resample(
    kernel: Callable[..., None],
    pixels: np.ndarray,
    columns: Taps,
    rows: Taps,
    scale: np.ndarray,
    shift: np.ndarray,
    out: np.ndarray,
) -> None:
    first_row, stop_row, length = int(rows.starts[0]), int(rows.starts[-1]) + rows.weights.shape[1], out.shape[1]
    between = np.empty((stop_row - first_row + SPEC.rows_at_once) * (length + 1) + SLACK, np.uint8)
    constants = np.zeros((2, length + SLACK // 4), np.float32)
    constants[:, :length] = scale, shift
    arguments = ResampleArguments(
        _axis(columns),
        _axis(rows),
        pixels.ctypes.data,
        pixels.strides[0],
        first_row,
        stop_row,
        between.ctypes.data,
        length + 1,
        constants[0].ctypes.data,
        constants[1].ctypes.data,
        out.ctypes.data,
        out.strides[0],
    )
    fields: list[int] = []
    flatten(arguments, fields)
    integers = np.array(fields, np.int64)
    kernel(integers.ctypes.data, 0)


def _axis(taps: Taps) -> ResampleAxis:
    return ResampleAxis(taps.starts.ctypes.data, taps.weights.ctypes.data, *taps.weights.shape)
