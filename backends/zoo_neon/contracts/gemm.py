"""The matrix product, dense or over non-zero inputs alone."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments
from zoo_neon.contracts.indirection import Source
from zoo_neon.instructions import Instruction, Lanewise

MASK_WORDS = 64  # for each bit mask, and so rows of weights in the first-level cache at a time
MASK_ENTRY_BYTES = 16  # a mask, and the address of its words

Reads = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Gemm(Spec):
    """Columns are panels of weights, each (taps, words, slides, vectors * lanes).

    Rows are pixels, unless there are `reads`. Then a row is a tile of neighbours and a tap is a line of their windows,
    along which they slide: `reads[pixel][slide]` is one of the line's sources, each of which is loaded once.
    """

    source = "gemm:gemm"
    instruction: Instruction
    epilogue: Epilogue
    rows: int
    vectors: int
    tail: int = 0  # the inputs in a tap's last word, if it is a partial word of floats
    row_sums: bool = False  # the weights have an offset
    scatters: bool = False  # pixels are stored where `targets` says
    reads: Reads = ()
    grouped: bool = False
    pointwise: bool = False  # each row reads its own pixel, so no table is needed


class GemmArguments(NamedTuple):
    source: Source
    epilogue: EpilogueArguments
    words: int  # per tap
    weights: Pointer
    panel_bytes: int
    panels_per_group: int
    group_stride: int
    group_outputs: int
    weight_offset: int
    targets: Pointer
    output_scales: Pointer = 0  # for the `Paired` instruction, whose rows `Balance` makes
    output_terms: Pointer = 0


@dataclass(frozen=True)
class WidenBytes(Spec):
    """To 16 bits, for an instruction that `reads_shorts`. Rows are pixels, and columns are channels."""

    source = "gemm:widen_bytes"


class WidenBytesArguments(NamedTuple):
    x: Pointer
    pitch: int
    out: Pointer  # with room for whole vectors
    out_pitch: int


@dataclass(frozen=True)
class NonzeroMask(Spec):
    """Marks the non-zero words of each row."""

    source = "skipping:nonzero_mask"
    word_bytes: int


@dataclass(frozen=True)
class Skipping(Spec):
    """A `Gemm` that leaves out zero inputs, or calls the dense one where too few are zero."""

    source = "skipping:skipping"
    instruction: Lanewise
    epilogue: Epilogue
    vectors: int
    span: int  # panels that are read together


class SkippingArguments(NamedTuple):
    gemm: GemmArguments
    dense: Pointer  # the kernel
    masks: Pointer  # (taps, blocks of words, the call's rows)
    partial_sums: Pointer
