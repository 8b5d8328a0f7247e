"""The `Resampler` that `predict` uses in place of Pillow's resize."""

import ctypes
from functools import partial

import numpy as np

from zoo.backend import FRACTION_BITS, Resampler, Taps
from zoo_neon import native
from zoo_neon.kernels.contracts import SLACK, Filter, Resample, ResampleArguments
from zoo_neon.schedule import flatten

SPEC = Resample(FRACTION_BITS, rows_at_once=4)


def resampler() -> Resampler:
    (address,) = native.addresses([SPEC]).values()
    return partial(_resample, ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(address))  # releases the GIL


def _resample(
    kernel: "ctypes._CFunctionType",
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
    across, down = (Filter(t.starts.ctypes.data, t.weights.ctypes.data, *t.weights.shape) for t in (columns, rows))
    fields = ResampleArguments(
        across,
        down,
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
    arguments = np.fromiter(flatten(fields), np.int64)
    kernel(arguments.ctypes.data, 0)
