"""What each kernel is told: a spec when it is compiled, and arguments, all 64-bit integers, when it runs.

A kernel computes a range of rows (pixels or tiles) by a range of columns (channels or panels). It finds its inputs
through tables of int32 pixel numbers, in which -1 is padding. Pitches and strides are in bytes. A load may run up to
`SLACK` bytes past the data, into lanes that are never stored.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from zoo.graph import DType
from zoo_neon.kernels import cpu

SLACK = 640
LOCAL = 1 << 62  # added to an argument that is an offset in the running thread's own memory
SKIP_WORDS = 64  # inputs per bit mask, and so rows of weights in the first-level cache at a time
ENTRY_BYTES = 16  # a block's bit mask, and its address
IDENTITY = {"max": -math.inf, "min": math.inf}  # of other reductions, zero

Pointer = Any  # an `Address` while a schedule is laid out, and an integer in the kernel
Spacing = Literal["adjacent", "repeated", "strided"]
Reads = tuple[tuple[int, ...], ...]
Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Spec:
    """Names one compiled kernel. `build.KERNELS` has the source for each kind."""


class Product(NamedTuple):
    """How a 32-bit lane multiplies and adds `depth` neighbouring inputs at once."""

    instruction: str
    depth: int
    weights: str  # their NumPy type when packed


def product_for(dtype: DType) -> Product:
    if dtype == DType.BF16 and (cpu.has("avx512bf16") or (cpu.ARM and cpu.has("bf16"))):
        return Product("bfdot" if cpu.ARM else "vdpbf16ps", 2, "u2")
    if dtype != DType.U8:
        return Product("fma", 1, dtype.storage.str)
    if cpu.has("avx512vnni") or (cpu.VECTORS is cpu.AVX2 and cpu.has("avxvnni")):
        return Product("vpdpbusd", 4, "i1")
    if cpu.ARM and cpu.has("dotprod"):
        return Product("sdot", 4, "i1")
    # vpmaddubsw would be quicker, but it saturates.
    return Product("vpmaddwd", 2, "i2") if cpu.LANES > 4 else Product("mla", 1, "i2")


class Edge(NamedTuple):
    """The float32 constants of one tensor that a kernel reads or computes."""

    a: float = 0
    b: float = 0
    scale: float = 1
    inverse_scale: float = 1
    offset: float = 0
    low: float = 0  # the range of a quantized result, in steps from the offset
    high: float = 0


EDGES = ("x", "y", "residual", "head", "before", "add", "after")


@dataclass(frozen=True)
class Finish:
    """The end of every kernel: after(before(value) + residual), rounded and stored."""

    dtype: DType
    before: str | None = None
    residual: bool = False
    after: str | None = None
    ragged: bool = False  # the last vector of a row may be partly outside it
    amplifies: bool = False  # some channel's integer sums are scaled by a half or more
    signed: bool = False  # requantized sums may be negative


class FinishArguments(NamedTuple):
    out: Pointer
    out_pitch: int
    residual: Pointer
    residual_pitch: int
    spill: Pointer  # where a tile's rows outside the map are stored
    edges: Pointer  # an `Edge` for each of `EDGES`
    bias: Pointer
    multipliers: Pointer
    shifts: Pointer


class Source(NamedTuple):
    x: Pointer
    pitch: int
    table: Pointer  # (rows, taps)
    taps: int
    padding: Pointer  # one pixel


@dataclass(frozen=True)
class Gemm(Spec):
    """Columns are panels of weights, each (taps, words, slides, vectors * lanes).

    Rows are pixels, unless there are `reads`. Then a row is a tile of neighbours and a tap is a line of their windows,
    along which they slide: `reads[pixel][slide]` is one of the line's sources, each of which is loaded once.
    """

    dtype: DType
    finish: Finish
    rows: int
    vectors: int
    odd: bool = False  # a tap's last bf16 word is half outside it
    row_sums: bool = False  # the weights have an offset
    scatters: bool = False  # pixels are stored where `targets` says
    reads: Reads = ()
    grouped: bool = False


class GemmArguments(NamedTuple):
    source: Source
    finish: FinishArguments
    words: int  # per tap
    weights: Pointer
    panel_bytes: int
    panels_per_group: int
    group_stride: int
    group_outputs: int
    weight_offset: int
    targets: Pointer


@dataclass(frozen=True)
class Census(Spec):
    """Marks the non-zero words of each row."""

    word_bytes: int


@dataclass(frozen=True)
class Skipping(Spec):
    """A `Gemm` that leaves out zero inputs, or calls the dense one where too few are zero."""

    dtype: DType
    finish: Finish
    vectors: int
    span: int  # panels that are read together


class SkippingArguments(NamedTuple):
    gemm: GemmArguments
    dense: Pointer  # the kernel
    entries: Pointer  # (taps, blocks of words, rows)
    entries_pitch: int
    partial_sums: Pointer


@dataclass(frozen=True)
class Direct(Spec):
    """Depthwise and narrow groups. Rows are one image's lines, of which a tile has `lines`."""

    dtype: DType
    finish: Finish
    size: tuple[int, ...]
    stride: tuple[int, ...]
    group: int  # in words
    lines: int
    holds_weights: bool
    dots: bool  # each line of the window is one word of bytes, which takes a single dot product
    depth: int = 1  # channels in a word
    chains: int = 1  # partial sums for each pixel, since one long sum would wait on itself


class DirectArguments(NamedTuple):
    x: Pointer
    pitch: int
    padding: Pointer  # one line
    height: int
    width: int
    channels: int
    top: int
    left: int
    out_width: int
    finish: FinishArguments
    weights: Pointer  # (vectors, taps, group, lanes)


@dataclass(frozen=True)
class WinogradInput(Spec):
    dtype: DType
    transform: Matrix


@dataclass(frozen=True)
class WinogradOutput(Spec):
    finish: Finish
    transform: Matrix


class WinogradInputArguments(NamedTuple):
    source: Source
    out: Pointer  # (positions, tiles, channels)
    position_stride: int
    tile_pitch: int


class WinogradOutputArguments(NamedTuple):
    finish: FinishArguments
    targets: Pointer
    products: Pointer  # (tiles, positions, a block of channels)
    position_stride: int
    tile_pitch: int


@dataclass(frozen=True)
class Gather(Spec):
    """Combines each pixel's taps: by a pool's or a reduction's function, "blend" or "depthwise". Rows are lines."""

    dtype: DType
    finish: Finish
    function: str
    vectors: int


class Axis(NamedTuple):
    sources: Pointer  # (outputs, taps) int32, in pixels
    weights: Pointer  # (outputs, taps) float32: a blend's or, for a mean, how many taps count
    taps: int


class GatherArguments(NamedTuple):
    x: Pointer
    pitch: int
    padding: Pointer
    down: Axis
    across: Axis
    out_width: int
    finish: FinishArguments
    filters: Pointer  # for depthwise: (taps, channels)
    filters_pitch: int


@dataclass(frozen=True)
class Rowwise(Spec):
    """Softmax, or a reduction, along each row."""

    dtype: DType
    finish: Finish
    function: str


class RowwiseArguments(NamedTuple):
    x: Pointer
    pitch: int
    finish: FinishArguments


@dataclass(frozen=True)
class Elementwise(Spec):
    """Also the strided copy. Rows index a table of offsets, columns a second axis, and the third is run whole."""

    dtypes: tuple[DType, ...]
    finish: Finish
    function: str | None
    spacings: tuple[Spacing, ...]  # of each operand's values along a run
    lanes: int


class Strided(NamedTuple):
    start: Pointer
    column_stride: int
    stride: int


class ElementwiseArguments(NamedTuple):
    x: Strided
    y: Strided
    residual: Strided
    out: Strided
    offsets: Pointer  # (rows, 4) int64, in the order above
    length: int
    finish: FinishArguments


@dataclass(frozen=True)
class Resample(Spec):
    """Resizes and normalises a whole photo in one call."""

    fraction_bits: int
    rows_at_once: int


class Filter(NamedTuple):
    starts: Pointer  # (length,) int32
    weights: Pointer  # (length, taps) int32
    length: int
    taps: int


class ResampleArguments(NamedTuple):
    across: Filter
    down: Filter
    pixels: Pointer  # of four bytes each, with no slack
    pixels_pitch: int
    first_row: int  # of those that `down` reads
    stop_row: int
    between: Pointer  # those rows after `across`, at three bytes a pixel and one to spare
    between_pitch: int
    scale: Pointer
    shift: Pointer
    out: Pointer
    out_pitch: int


@dataclass(frozen=True)
class Driver(Spec):
    """Takes a mailbox, a `Job`, a thread's number and a range of stages. Thread 0 posts the job; the others help."""


class Job(NamedTuple):
    stages: Pointer  # each stage's first task, and then the number of tasks
    tasks: Pointer  # the index and the identity of each task's first call, and then the number of calls
    calls: Pointer  # kernel, arguments, rows' start and stop, columns' start and stop
    threads: int
    counters: Pointer  # (threads + 1, stages): tasks taken from each thread's share, and then tasks done
    counters_pitch: int
    local: Pointer
    local_bytes: int
