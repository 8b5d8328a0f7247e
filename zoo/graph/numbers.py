"""The arithmetic that defines each number type. A backend's integer results match these bit for bit."""

import numpy as np

from zoo.graph.types import DType, TensorType


def encode(values: np.ndarray, type: TensorType) -> np.ndarray:
    """Real values as `type` stores them. Ties round to even; integers saturate, and take NaN to their minimum.

    A finite value that is too large for f16 becomes NaN. As infinity, a later division, sigmoid or clip could turn it
    into a finite wrong answer.
    """
    values = np.asarray(values, np.float32)
    if type.quantization:
        limits = np.iinfo(type.dtype.storage)
        steps = np.rint(values * (np.float32(1) / _scales(type, values.ndim))).astype(np.float64)
        return np.fmin(np.fmax(steps + type.quantization.offset, limits.min), limits.max).astype(type.dtype.storage)
    if type.dtype == DType.BF16:
        bits = values.view(np.uint32)
        rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
        return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)
    if type.dtype == DType.F16:
        with np.errstate(over="ignore"):
            halves = values.astype(np.float16)
        halves[np.isinf(halves) & np.isfinite(values)] = np.nan
        return halves
    return values.astype(type.dtype.storage, copy=False)


def decode(stored: np.ndarray, type: TensorType) -> np.ndarray:
    """The real values of an array of `type`, as float32."""
    if type.quantization:
        return (stored.astype(np.float32) - np.float32(type.quantization.offset)) * _scales(type, stored.ndim)
    if type.dtype == DType.BF16:
        return np.asarray(stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32, copy=False)


def fixed_point(x: TensorType, weights: TensorType, output: TensorType) -> tuple[np.ndarray, np.ndarray]:
    """Each output's `multiplier` and `shift`: x scale * weight scale / output scale = multiplier / 2^(31+shift)."""
    ratio = _scales(x, 1).astype(np.float64) * _scales(weights, 1) / _scales(output, 1)
    fraction, exponent = np.frexp(np.broadcast_to(ratio, weights.shape[:1]))
    multiplier = np.minimum(np.rint(fraction * 2**31), 2**31 - 1)
    # A ratio under 2^-32 takes every sum to zero, and one over 2^8 saturates every sum but zero.
    return np.where(exponent < -31, 0, multiplier).astype(np.int32), np.clip(-exponent, -9, 31).astype(np.int32)


def requantize(sums: np.ndarray, multiplier: np.ndarray, shift: np.ndarray, offset: int) -> np.ndarray:
    """A convolution's int32 sums, channels last, as uint8."""
    left, right = np.maximum(-shift, 0).astype(np.int64), np.maximum(shift, 0).astype(np.int64)
    high = (sums.astype(np.int64) * multiplier + (1 << 30 - left)) >> (31 - left)
    rounded = np.sign(high) * ((np.abs(high) + (1 << right >> 1)) >> right)
    return np.clip(rounded + offset, 0, 255).astype(np.uint8)


def _scales(type: TensorType, rank: int) -> np.ndarray:
    assert type.quantization
    scales = np.asarray(type.quantization.scale, np.float32)
    return scales.reshape(-1, *[1] * (rank - 1)) if scales.ndim else scales
