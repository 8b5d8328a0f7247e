"""How each number type is loaded into 32-bit lanes, and stored from them."""

import math

from llvmlite import ir

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.cpu import LANES
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import load, where
from zoo_neon.vectors.values import BF16, F16, F32, I8, I16, I32, Value

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
ROUNDER_BITS = 0x4B400000

_STORED = {DType.F32: F32, DType.BF16: I16, DType.F16: I16, DType.U8: I8}
_CONVERTS_F16 = cpu.ARM or cpu.has("f16c")
_CONVERTS_BF16 = cpu.has("bf16") if cpu.ARM else cpu.has("avx512bf16")

_BF16_NAN = 0x7FC0
_F16_SIGN, _F16_INFINITY, _F16_NAN, _F16_SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x400
_F16_OVERFLOW = 65520.0  # a finite value from here on is stored as NaN, which no later layer can hide
_EXTRA_FRACTION_BITS = 13  # that f32 has over f16
_EXTRA_EXPONENT_BIAS = 112 << 23  # the same, in place in an f32
_HALF_BITS = 0x3F000000  # 0.5 as an f32


def sums_of(dtype: DType) -> ir.Type:
    return I32 if dtype == DType.U8 else F32


def load_wide(address: Value | list[Value], dtype: DType, lanes: int = LANES) -> Value:
    """Stored values in 32-bit lanes: floats as float32, and bytes as int32. A list has an address for each lane."""
    element = _STORED[dtype]
    stored = load(address, element, lanes) if isinstance(address, Value) else simd.collect(address, element)
    return widen(stored, dtype)


def widen(stored: Value, dtype: DType) -> Value:
    if dtype == DType.F32:
        return stored
    if dtype == DType.F16 and _CONVERTS_F16:
        return stored.view(F16).convert("fpext", F32)
    bits = stored.convert("zext", I32)
    if dtype == DType.F16:
        return _widen_f16(bits)
    return (bits << 16).view(F32) if dtype == DType.BF16 else bits


def narrow(wide: Value, dtype: DType) -> Value:
    """The reverse of `widen` for floats, as `zoo.graph.encode` rounds."""
    if dtype == DType.F32:
        return wide
    if wide.lanes > LANES:
        return simd.joined([narrow(vector, dtype) for vector in simd.in_registers(wide)])
    if dtype == DType.F16:
        size = simd.lanewise("fabs", wide)
        wide = where((size >= _F16_OVERFLOW) & (size < math.inf), math.nan, wide)
        return wide.convert("fptrunc", F16).view(I16) if _CONVERTS_F16 else _narrow_f16(wide)
    if _CONVERTS_BF16 and wide.lanes == LANES:
        return wide.convert("fptrunc", BF16).view(I16)
    bits = wide.view(I32)
    is_nan = simd.is_nan(wide)
    return where(is_nan, _BF16_NAN, _drop_bits(bits, 16)).convert("trunc", I16)


def _drop_bits(bits: Value, count: int) -> Value:
    """Rounds to the nearest, and ties to even."""
    just_under_half = (1 << (count - 1)) - 1
    return (bits + just_under_half + ((bits >> count) & 1)) >> count


def _widen_f16(bits: Value) -> Value:
    size = bits & (_F16_SIGN - 1)
    bias = where(size >= _F16_INFINITY, size.like(2 * _EXTRA_EXPONENT_BIAS), _EXTRA_EXPONENT_BIAS)
    normal = (size << _EXTRA_FRACTION_BITS) + bias
    subnormal = (size.convert("sitofp", F32) * 2.0**-24).view(I32)
    magnitude = where(size < _F16_SMALLEST_NORMAL, subnormal, normal)
    return (magnitude | ((bits & _F16_SIGN) << 16)).view(F32)


def _narrow_f16(wide: Value) -> Value:
    size = wide.view(I32) & 0x7FFFFFFF
    normal = simd.at_most(_drop_bits(size - _EXTRA_EXPONENT_BIAS, _EXTRA_FRACTION_BITS), _F16_INFINITY)
    subnormal = (size.view(F32) + 0.5).view(I32) - _HALF_BITS  # the add rounds to a multiple of 2^-24
    is_subnormal = size < _EXTRA_EXPONENT_BIAS + (_F16_SMALLEST_NORMAL << _EXTRA_FRACTION_BITS)
    magnitude = where(simd.is_nan(wide), _F16_NAN, where(is_subnormal, subnormal, normal))
    return (magnitude | ((wide.view(I32) >> 16) & _F16_SIGN)).convert("trunc", I16)
