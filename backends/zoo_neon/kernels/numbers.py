"""All that differs between number types: how values are loaded, multiplied and stored."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from zoo.graph import DType
from zoo_neon.kernels import cpu, simd
from zoo_neon.kernels.contracts import EDGES, Edge, Source, product_for
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.simd import fma, load, where
from zoo_neon.kernels.staging import F32, I1, I8, I16, I32, I64, Value, builder, call, shaped

_STORED = {DType.F32: F32, DType.BF16: I16, DType.F16: I16, DType.U8: I8}
_CONVERTS_HALVES = cpu.ARM or cpu.has("f16c")


class _BFloat(ir.Type):
    """LLVM's bfloat, which llvmlite has no class for."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def edge(edges: Value, name: str, lanes: int = LANES) -> Any:
    """The `Edge` of one of `EDGES`, with each constant in every lane. Those that go unused cost nothing."""
    count = len(Edge._fields)
    start = edges + EDGES.index(name) * count * 4
    return Edge._make(load(start + index * 4, F32).splat(lanes) for index in range(count))


def sums_of(dtype: DType) -> ir.Type:
    return I32 if dtype == DType.U8 else F32


def locate(source: Source, row: Value, tap: Value | int) -> Value:
    """The address of the pixel that a row reads at a tap."""
    pixel = simd.table_entry(source.table, row * source.taps + tap)
    return where(pixel < 0, source.padding, source.x + pixel * source.pitch)


def load_wide(address: Value | list[Value], dtype: DType, lanes: int = LANES) -> Value:
    """Stored values in 32-bit lanes: floats as float32, and bytes as int32. A list has an address for each lane."""
    stored = (
        load(address, _STORED[dtype], lanes) if isinstance(address, Value) else simd.collect(address, _STORED[dtype])
    )
    if dtype == DType.F32:
        return stored
    if dtype == DType.F16 and _CONVERTS_HALVES:
        return stored.view(ir.HalfType()).convert("fpext", F32)
    bits = stored.convert("zext", I32)
    if dtype == DType.F16:
        return _widen_half(bits)
    return (bits << 16).view(F32) if dtype == DType.BF16 else bits


def load_steps(address: Value | list[Value], dtype: DType, constants: Edge, lanes: int = LANES) -> Value:
    """As float32, with a quantized value's offset taken off but its scale not yet applied."""
    wide = load_wide(address, dtype, lanes)
    return wide.convert("sitofp", F32) - constants.offset if dtype == DType.U8 else wide


def scaled(steps: Value, dtype: DType, constants: Edge) -> Value:
    return steps * constants.scale if dtype == DType.U8 else steps


def load_real(address: Value | list[Value], dtype: DType, constants: Edge, lanes: int = LANES) -> Value:
    return scaled(load_steps(address, dtype, constants, lanes), dtype, constants)


def narrow(wide: Value, dtype: DType) -> Value:
    """The reverse of `load_wide`, rounding ties to even."""
    if dtype == DType.F32:
        return wide
    if dtype == DType.U8:
        return wide.convert("trunc", I8)
    if dtype == DType.F16:
        return wide.convert("fptrunc", ir.HalfType()).view(I16) if _CONVERTS_HALVES else _narrow_half(wide)
    if product_for(dtype).depth == 2 and wide.lanes == LANES:
        return wide.convert("fptrunc", _BFLOAT).view(I16)
    bits = wide.view(I32)
    return where(simd.is_nan(wide), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).convert("trunc", I16)


def _widen_half(bits: Value) -> Value:
    size = bits & 0x7FFF
    normal = (size << 13) + where(size >= 0x7C00, size.like(224 << 23), 112 << 23)
    magnitude = where(size < 0x400, (size.convert("sitofp", F32) * 2.0**-24).view(I32), normal)
    return (magnitude | ((bits & 0x8000) << 16)).view(F32)


def _narrow_half(wide: Value) -> Value:
    size = wide.view(I32) & 0x7FFFFFFF
    normal = simd.at_most((size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13, 0x7C00)
    subnormal = (size.view(F32) + 0.5).view(I32) - 0x3F000000  # the add rounds to a multiple of 2^-24
    magnitude = where(simd.is_nan(wide), 0x7E00, where(size < 113 << 23, subnormal, normal))
    return (magnitude | ((wide.view(I32) >> 16) & 0x8000)).convert("trunc", I16)


def multiply_add(total: Value, x: Value, weights: Value) -> Value:
    """On `load_wide`'s lanes. Integer weights must fit 16 bits."""
    if total.is_float or LANES == 4:
        return fma(x, weights, total)
    return total + _pairs_product(x, weights)  # the high half of each x is zero


def high_product(x: Value, multiplier: Value) -> Value:
    """(x * multiplier + 2^30) >> 31, on int32 lanes."""
    if cpu.ARM:
        return call("llvm.aarch64.neon.sqrdmulh.v4i32", x.type, x, multiplier)

    def product(lanes: Sequence[int]) -> Value:
        """Spelt so that it is x86's multiply of the even lanes into 64 bits."""
        first, second = ((value.shuffle(lanes).view(I64, LANES // 2) << 32) >> 32 for value in (x, multiplier))
        return first * second + (1 << 30)

    even, odd = product(range(LANES)) >> 31, product([lane | 1 for lane in range(LANES)]) << 1
    return where(Value(shaped(I1, LANES)([1, 0] * (LANES // 2))), even.view(I32, LANES), odd.view(I32, LANES))


def _pairs_product(x: Value, weights: Value) -> Value:
    name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    return call(name, ir.VectorType(I32, LANES), x.view(I16, 2 * LANES), weights.view(I16, 2 * LANES))


class Multiplier:
    """A number type's `Product`. A word is the inputs that one lane takes at once."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.instruction, depth, weights = product_for(dtype)
        self.word_bytes = depth * dtype.storage.itemsize
        self.vector_bytes = LANES * depth * int(weights[-1])

    def word(self, address: Value) -> Value:
        """In every lane."""
        if self.instruction in ("fma", "mla"):
            return load_wide([address] * LANES, self.dtype)
        if self.instruction == "vpmaddwd":
            return load(address, I16).splat(LANES).view(I8, 2 * LANES).convert("zext", I16).view(I32, LANES)
        return self.shifted(load(address, I32).splat(LANES))

    def shifted(self, word: Value) -> Value:
        """sdot takes signed bytes, so each is less 128, which the bias makes good."""
        return word ^ -0x7F7F7F80 if self.instruction == "sdot" else word

    def weights(self, address: Value) -> Value:
        if self.instruction == "fma":
            return load_wide(address, self.dtype)
        if self.instruction == "mla":
            return load(address, I16, LANES).convert("sext", I32)
        return load(address, I32, LANES)

    def add(self, total: Value, word: Value, weights: Value) -> Value:
        if self.instruction in ("fma", "mla"):
            return fma(word, weights, total)
        if self.instruction == "vpmaddwd":
            return total + _pairs_product(word, weights)
        if cpu.ARM:  # numba compiles this function too, for the CPU that LLVM sees, which may lack the instruction
            set.add(builder().function.attributes, f'"target-features"="{cpu.FEATURES}"')
        name, element, depth = {
            "vdpbf16ps": ("llvm.x86.avx512bf16.dpbf16ps.512", _BFLOAT, 2),
            "vpdpbusd": (f"llvm.x86.avx512.vpdpbusd.{LANES * 32}", I8, 4),
            "bfdot": ("llvm.aarch64.neon.bfdot.v4f32.v8bf16", _BFLOAT, 2),
            "sdot": ("llvm.aarch64.neon.sdot.v4i32.v16i8", I8, 4),
        }[self.instruction]
        return call(name, total.type, total, word.view(element, depth * LANES), weights.view(element, depth * LANES))
