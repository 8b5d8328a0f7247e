"""From real numbers to levels, and from levels to stored bytes."""

from zoo_neon import cpu
from zoo_neon.cpu import LANES
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import ROUNDER, ROUNDER_BITS
from zoo_neon.vectors.simd import at_most, clamp, constant, where
from zoo_neon.vectors.values import I8, I16, I32, Value, call, shaped

_PACKS = {cpu.AVX512: "llvm.x86.avx512.{}.512", cpu.AVX2: "llvm.x86.avx2.{}"}
_FARTHEST_LEVEL = 255.0


def nearest_level(x: Value) -> Value:
    """Ties go to even. What is out of every range stays so, and NaN goes below them."""
    x = at_most(x, _FARTHEST_LEVEL)
    if cpu.VECTORS in _PACKS:
        return simd.joined(list(map(x86_nearest, simd.in_registers(x))))
    return (where(x > -_FARTHEST_LEVEL, x, -_FARTHEST_LEVEL) + ROUNDER).view(I32) - ROUNDER_BITS


def x86_nearest(x: Value) -> Value:
    """The nearest int32, or the lowest if there is none."""
    result = shaped(I32, x.lanes)
    if x.lanes == 16:
        every_lane, current_rounding = constant(I16, -1), constant(I32, 4)
        return call("llvm.x86.avx512.mask.cvtps2dq.512", result, x, x.view(I32), every_lane, current_rounding)
    return call("llvm.x86.avx.cvt.ps2dq.256" if x.lanes == 8 else "llvm.x86.sse2.cvtps2dq", result, x)


def stored_bytes(levels: Value, zero_points: Value) -> Value:
    """Of up to four vectors of levels, which saturate. `zero_points` is a word that has it twice."""
    if cpu.VECTORS in _PACKS and levels.lanes >= LANES:
        return _packed(simd.in_registers(levels), zero_points.splat(LANES).view(I16, 2 * LANES))
    shorts = clamp(levels, -(2**15), 2**15 - 1).convert("trunc", I16)
    shorts = simd.lanewise("sadd.sat", shorts, zero_points.convert("trunc", I16))
    return clamp(shorts, 0, 255).convert("trunc", I8)


def clipped_bytes(stored: Value, lowest: Value, highest: Value) -> Value:
    """Each bound is a word that has it four times."""
    low, high = (word.splat(stored.lanes // 4).view(I8, stored.lanes) for word in (lowest, highest))
    return simd.lanewise("umin", simd.lanewise("umax", stored, low), high)


def _packed(vectors: list[Value], zero_points: Value) -> Value:
    """x86 narrows two vectors at a time, with saturation, and leaves their 128-bit parts interleaved."""
    a, b, c, d = vectors * (4 // len(vectors))
    name = _PACKS[cpu.VECTORS].format
    shorts = [call(name("packssdw"), zero_points.type, *pair) for pair in ((a, b), (c, d))]
    shorts = [simd.lanewise("sadd.sat", vector, zero_points) for vector in shorts]
    words = call(name("packuswb"), shaped(I8, 4 * LANES), *shorts).view(I32, LANES)
    order = [4 * part + vector for vector in range(4) for part in range(LANES // 4)]
    return words.shuffle(order).view(I8, 4 * LANES)
