"""What every layer with weights packs: its bias, and in 8 bits how its sums are requantized."""

from typing import NamedTuple

import numpy as np

from zoo.graph import DType, Quantization, Tensor, TensorType, decode, fixed_point
from zoo_neon.contracts import SLACK
from zoo_neon.contracts.epilogue import ESTIMATE_BITS, MARGIN
from zoo_neon.packing.block import Packed

_LARGEST_PLAIN_SUM = 1 << 30  # up to here, requantizing cannot overflow 32 bits


class Weights(NamedTuple):
    """All that packing may know of a convolution or a matrix product."""

    filters: Tensor
    bias: Tensor
    input: Quantization | None
    output: Quantization | None

    @classmethod
    def of(cls, node: Tensor) -> "Weights":
        x, filters, bias = node.inputs
        return cls(filters, bias, x.type.quantization, node.type.quantization)


class Bias(NamedTuple):
    """As in `EpilogueArguments`."""

    values: Packed = 0
    multipliers: Packed = 0
    shifts: Packed = 0
    late: Packed = 0
    slopes: Packed = 0
    intercepts: Packed = 0
    intercepts_if_negative: Packed = 0
    amplifies: bool = False


class Values(NamedTuple):
    values: Packed


def pack_as_stored(constant: Tensor) -> Values:
    return Values(constant.read())


def pack_wide(constant: Tensor) -> Values:
    return Values(wide_values(constant))


class TailRows(NamedTuple):
    """As in `EpilogueArguments`."""

    values: Packed = 0
    pitch: int = 0


def pack_tail(constants: tuple[Tensor, ...]) -> TailRows:
    rows = [decode(x.read(), x.type).ravel() for x in constants]
    length = max(map(len, rows))
    return TailRows(np.stack([np.pad(row, (0, length - len(row))) for row in rows]), 4 * length)


def wide_values(constant: Tensor) -> np.ndarray:
    """As kernels sum it: float32, or int32 from the zero point."""
    if quantization := constant.type.quantization:
        return constant.read().astype(np.int32) - quantization.offset
    return decode(constant.read(), constant.type)


def pack_bias(weights: Weights, filters: np.ndarray, input_shift: int = 0) -> Bias:
    """For a kernel that multiplies `filters`, which are `wide_values`, by stored inputs less `input_shift`."""
    bias = wide_values(weights.bias)
    if not weights.input:
        return Bias(bias)
    x, output = TensorType((), DType.U8, weights.input), TensorType((), DType.U8, weights.output)
    multipliers, shifts = fixed_point(x, weights.filters.type, output)
    within_filter, zero_point = tuple(range(1, filters.ndim)), weights.input.offset
    correction = (input_shift - zero_point) * filters.sum(within_filter, np.int64)
    largest_sums = max(zero_point, 255 - zero_point) * np.abs(filters).sum(within_filter, np.int64)
    if (largest_sums + np.abs(bias.astype(np.int64))).max() >= _LARGEST_PLAIN_SUM:
        return Bias(correction.astype(np.int32), multipliers, shifts, late=bias)
    values, amplifies = (correction + bias).astype(np.int32), bool(shifts.min() <= 0)
    slopes, intercepts, if_negative = _lines(multipliers, shifts)
    return Bias(values, multipliers, shifts, 0, slopes, intercepts, if_negative, amplifies)


def _lines(multipliers: np.ndarray, shifts: np.ndarray) -> list[np.ndarray]:
    """Requantizing rounds twice, which comes to rounding once after a small step away from zero.

    The lanes past the last channel get a flat line, whose estimates are never in doubt.
    """
    slopes = np.pad(np.ldexp(multipliers.astype(np.float64), -31 - shifts), (0, SLACK // 4))
    steps = np.pad(np.where(shifts > 0, np.ldexp(0.5, -shifts), 0), (0, SLACK // 4))
    one = 1 << ESTIMATE_BITS
    lines = slopes * one, (0.5 + steps) * one + MARGIN, (0.5 - steps) * one + MARGIN
    return [values.astype(np.float32) for values in lines]
