"""The multiply instructions. Each is one object that owns its packing, its tiles and its inner step."""

from functools import cache

from zoo.graph import DType
from zoo_neon.instructions.base import Instruction
from zoo_neon.instructions.bfdot import Bfdot
from zoo_neon.instructions.fma import Fma
from zoo_neon.instructions.lanewise import Lanewise
from zoo_neon.instructions.mla import Mla
from zoo_neon.instructions.sdot import Sdot
from zoo_neon.instructions.vdpbf16ps import Vdpbf16ps
from zoo_neon.instructions.vpdpbusd import Vpdpbusd
from zoo_neon.instructions.vpmaddwd import Vpmaddwd

QUICKEST_FIRST: list[type[Instruction]] = [Vpdpbusd, Sdot, Vpmaddwd, Mla, Vdpbf16ps, Bfdot, Fma]


@cache
def available(dtype: DType) -> tuple[Instruction, ...]:
    """Those that this CPU has for maps of `dtype`, quickest first. The last suits every layer."""
    return tuple(kind(dtype) for kind in QUICKEST_FIRST if kind.runs(dtype))


def for_gemm(dtype: DType, inputs: int, outputs: int) -> Instruction:
    """The quickest for groups of this many channels."""
    return next(instruction for instruction in available(dtype) if instruction.suits(inputs, outputs))


@cache
def for_words(dtype: DType) -> Lanewise:
    """The quickest that multiplies each lane by its own word of inputs."""
    return next(instruction for instruction in available(dtype) if isinstance(instruction, Lanewise))


@cache
def for_widened(dtype: DType) -> Lanewise:
    """The quickest that multiplies one input and one weight in each lane, both widened to 32 bits."""
    return next(x for x in available(dtype) if isinstance(x, Lanewise) and x.takes_widened)
