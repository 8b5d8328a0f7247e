"""The multiply instructions. Each is one object that owns its packing, its tiles and its inner step."""

from functools import cache

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.instructions.base import Instruction
from zoo_neon.instructions.bfdot import Bfdot
from zoo_neon.instructions.bfmmla import Bfmmla
from zoo_neon.instructions.fma import Fma, FmaOnBytes
from zoo_neon.instructions.lanewise import Lanewise
from zoo_neon.instructions.mla import Mla
from zoo_neon.instructions.sdot import Sdot
from zoo_neon.instructions.smlal import Smlal
from zoo_neon.instructions.usmmla import Usmmla
from zoo_neon.instructions.vdpbf16ps import Vdpbf16ps
from zoo_neon.instructions.vpdpbusd import Vpdpbusd
from zoo_neon.instructions.vpdpwssd import Vpdpwssd
from zoo_neon.instructions.vpmaddwd import Vpmaddwd, VpmaddwdOnShorts

QUICKEST_FIRST: list[type[Instruction]] = [
    *(Vpdpbusd, Usmmla, Sdot, Vpmaddwd, Smlal, Mla),
    *(Vdpbf16ps, Bfmmla, Bfdot, Fma),
]


@cache
def available(dtype: DType) -> tuple[Instruction, ...]:
    """Those that this CPU has for maps of `dtype`, quickest first. The last suits every layer."""
    return tuple(kind(dtype) for kind in QUICKEST_FIRST if kind.runs(dtype))


@cache
def for_shorts() -> Lanewise | None:
    """The quickest that multiplies 16-bit integers."""
    return next((kind(DType.U8) for kind in (Vpdpwssd, VpmaddwdOnShorts) if kind.runs(DType.U8)), None)


def is_widened(dtype: DType) -> bool:
    """Whether it is a 16-bit type that this CPU can only multiply in f32."""
    if dtype == DType.BF16:
        return not cpu.AMX and isinstance(available(dtype)[0], Fma)
    return dtype == DType.F16


def for_gemm(dtype: DType, inputs: int, outputs: int) -> Instruction:
    """The quickest for groups of this many channels."""
    return next(instruction for instruction in available(dtype) if instruction.suits(inputs, outputs))


@cache
def for_words(dtype: DType) -> Lanewise:
    """The quickest that multiplies each lane by its own word of inputs."""
    return next(instruction for instruction in available(dtype) if isinstance(instruction, Lanewise))


@cache
def for_depthwise(dtype: DType) -> Lanewise:
    """The quickest for a window of up to 256 taps, with one input and one weight in each lane."""
    return FmaOnBytes(dtype) if dtype == DType.U8 else Fma(dtype)


@cache
def for_widened(dtype: DType) -> Lanewise:
    """The quickest that multiplies one input and one weight in each lane, both widened to 32 bits."""
    return next(x for x in available(dtype) if isinstance(x, Lanewise) and x.takes_widened)
