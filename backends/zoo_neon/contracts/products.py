"""Products of two activations: attention, and the batched matrix product.

Both widen blocks of their operands into float32 matrices in the thread's own memory, and multiply those.
"""

from dataclasses import dataclass
from typing import NamedTuple

from zoo.graph import DType
from zoo_neon import instructions
from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.epilogue import Epilogue, EpilogueArguments
from zoo_neon.instructions.amx import Amx

FLOAT_MULTIPLY = instructions.for_widened(DType.F32)
TILE_VECTORS, TILE_ROWS = len(FLOAT_MULTIPLY.tile_rows), FLOAT_MULTIPLY.tile_rows[-1]  # of the widest tile
QUERY_BLOCK = 64
SCORES_PITCH = 4 * QUERY_BLOCK  # and that of transposed queries


class Matrix(NamedTuple):
    """One in the thread's own memory has room for whole tiles, whose spare rows and columns hold anything."""

    start: Pointer
    pitch: int


@dataclass(frozen=True)
class Attention(Spec):
    """Rows are blocks of queries, numbered on through the heads and then through the leading axes."""

    source = "attention:attention"
    dtype: DType
    epilogue: Epilogue
    biased: bool
    amx: Amx | None = None


class ScoreBias(NamedTuple):
    """Float32 matrices of keys by queries. A stride of 0 repeats."""

    start: Pointer = 0
    offsets: Pointer = 0  # int64, for each of `heads`
    heads: int = 1  # of one image, through all of its leading axes
    key_stride: int = 0
    query_stride: int = 0


class AttentionScratch(NamedTuple):
    queries: Pointer  # (width, QUERY_BLOCK), scaled
    keys: Matrix
    values: Matrix
    scores: Pointer  # (key_block, QUERY_BLOCK)
    sums: Matrix  # of weighted values, for each query
    peaks: Pointer  # each query's highest score so far
    totals: Pointer  # its sum of exp(score - peak)
    decays: Pointer  # what the last rise of its peak scales its earlier sums by
    tiles: Pointer = 0  # AMX's own scratch. It keeps the queries, keys and values in bf16, as its tiles need them.
    probabilities: Matrix = Matrix(0, 0)  # for AMX: the scores of a square's queries, transposed and in pieces


class AttentionArguments(NamedTuple):
    queries: Matrix
    keys: Matrix
    values: Matrix
    bias: ScoreBias
    heads: int
    query_count: int
    key_count: int
    width: int  # of a head's queries and keys
    value_width: int
    key_block: int
    scratch: AttentionScratch
    epilogue: EpilogueArguments


@dataclass(frozen=True)
class BatchMatMul(Spec):
    """Rows are blocks of the output's rows, numbered on through the matrices, and columns are the output's."""

    source = "products:batch_matmul"
    dtype: DType
    epilogue: Epilogue


class BatchMatMulArguments(NamedTuple):
    x: Matrix
    y: Matrix
    rows: int
    depth: int
    row_block: int
    depth_block: int
    column_block: int
    x_block: Matrix
    y_block: Matrix
    sums: Matrix
    epilogue: EpilogueArguments
