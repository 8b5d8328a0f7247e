"""Attention, and the product of two activations."""

import math

import numpy as np

from zoo.backend import Group, ceil_div, round_up
from zoo.graph import DType, Tensor, ops
from zoo_neon import cpu
from zoo_neon.contracts.amx import SCRATCH_BYTES
from zoo_neon.contracts.products import (
    QUERY_BLOCK,
    TILE_ROWS,
    TILE_VECTORS,
    Attention,
    AttentionArguments,
    AttentionScratch,
    BatchMatMul,
    BatchMatMulArguments,
    Matrix,
    ScoreBias,
)
from zoo_neon.cpu import LANES
from zoo_neon.instructions.amx import SIDE, Amx
from zoo_neon.packing.weights import Values, wide_values
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.gemm import MULTIPLIES_PER_CYCLE
from zoo_neon.planning.layers.base import Layer, Places
from zoo_neon.planning.tasks import Call, Stage, split

# The most in a block. A tile's width of the right operand stays in the nearest cache, and the rest in the next.
KEY_BLOCK, AMX_KEY_BLOCK = 72, 128
ROW_BLOCK, DEPTH_BLOCK, COLUMN_BLOCK = 96, 96, 256


class Products(Layer):
    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        self.epilogue = EpiloguePlan.of(group, context)
        self.matrices = context.batch * math.prod(self.node.shape[:-2])
        self.task_count = context.tasks_for(context.batch * self.node.multiplies / LANES / MULTIPLIES_PER_CYCLE)

    def scratch(self, name: str, rows: int, columns: int) -> Matrix:
        pitch = 4 * round_up(columns, LANES)
        return Matrix(self.context.space.local(name, round_up(rows, TILE_ROWS) * pitch), pitch)


class BlockedAttention(Products):
    method = "attention"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        assert isinstance(self.node.op, ops.Attention)
        self.heads = self.node.op.heads
        self.bias = self._bias(self.node.inputs[3]) if self.node.inputs[3:] else ScoreBias()
        self.amx = Amx(DType.BF16, emulated=cpu.AMX == "emulated") if cpu.AMX and self.x.dtype == DType.BF16 else None
        self.detail = self.amx.name if self.amx else ""
        spec = Attention(self.x.dtype, self.epilogue.spec(None, LANES), bool(self.bias.start), self.amx)
        self.kernel = context.space.kernel(spec)

    def _bias(self, bias: Tensor) -> ScoreBias:
        *leading, queries, keys = (1, 1, *bias.shape)[-max(2, len(bias.shape)) :]
        pitch = 4 * (queries if queries > 1 else LANES)
        offsets = np.arange(math.prod(leading), dtype=np.int64).reshape(leading) * keys * pitch
        offsets = np.broadcast_to(offsets, (*self.node.shape[:-2], self.heads))
        return ScoreBias(
            self.context.packed(pack_score_bias, bias).values,
            self.context.space.constant(offsets.tobytes()),
            offsets.size,
            key_stride=pitch if keys > 1 else 0,
            query_stride=4 if queries > 1 else 0,
        )

    def stages(self, places: Places) -> list[Stage]:
        queries, keys, values = inputs = self.node.inputs[:3]
        width, value_width = keys.shape[-1] // self.heads, values.shape[-1] // self.heads
        key_block = _even_block(keys.shape[-2], *((AMX_KEY_BLOCK, SIDE) if self.amx else (KEY_BLOCK, TILE_ROWS)))
        query_rows, key_rows, value_rows = (Matrix(places[x].start, places[x].pitch) for x in inputs)
        arguments = AttentionArguments(
            query_rows,
            key_rows,
            value_rows,
            self.bias,
            self.heads,
            queries.shape[-2],
            keys.shape[-2],
            width,
            value_width,
            key_block,
            self._scratch(key_block, width, value_width),
            self.epilogue.arguments(places[self.output], self.residual_place(places)),
        )
        blocks = range(self.matrices * self.heads * ceil_div(queries.shape[-2], QUERY_BLOCK))
        return [[[Call(self.kernel, arguments, part, range(1))] for part in split(blocks, self.task_count)]]

    def _scratch(self, key_block: int, width: int, value_width: int) -> AttentionScratch:
        width, value_width = (round_up(size, SIDE if self.amx else LANES) for size in (width, value_width))
        scratch = AttentionScratch(
            self.scratch("queries", width, QUERY_BLOCK).start,
            self.scratch("keys", key_block, width),
            self.scratch("values", key_block, value_width),
            self.scratch("scores", key_block, QUERY_BLOCK).start,
            self.scratch("sums", QUERY_BLOCK, value_width),
            *(self.scratch(name, 1, QUERY_BLOCK).start for name in ("peaks", "totals", "decays")),
        )
        if not self.amx:
            return scratch
        tiles = self.context.space.local("tiles", SCRATCH_BYTES)
        return scratch._replace(tiles=tiles, probabilities=self.scratch("probabilities", SIDE, key_block + LANES))


def pack_score_bias(bias: Tensor) -> Values:
    """Keys by queries. One that is the same for all queries fills a vector."""
    values = np.atleast_2d(wide_values(bias)).swapaxes(-1, -2)
    return Values(np.ascontiguousarray(values if values.shape[-1] > 1 else values.repeat(LANES, axis=-1)))


class BatchedProduct(Products):
    method = "gemm"
    detail = "of two activations"

    def stages(self, places: Places) -> list[Stage]:
        (rows, depth), columns = self.x.shape[-2:], self.node.shape[-1]
        row_block, depth_block = _even_block(rows, ROW_BLOCK, TILE_ROWS), _even_block(depth, DEPTH_BLOCK, LANES)
        column_block = _even_block(columns, COLUMN_BLOCK, TILE_VECTORS * LANES)
        x, y = (Matrix(places[x].start, places[x].pitch) for x in self.node.inputs)
        arguments = BatchMatMulArguments(
            x,
            y,
            rows,
            depth,
            row_block,
            depth_block,
            column_block,
            self.scratch("x", row_block, depth_block),
            self.scratch("y", depth_block, column_block + LANES),  # so that its rows do not crowd the cache's sets
            self.scratch("sums", row_block, min(column_block, columns)),
            self.epilogue.arguments(places[self.output], self.residual_place(places)),
        )
        kernel = self.context.space.kernel(BatchMatMul(self.x.dtype, self.epilogue.spec(None, LANES)))
        row_parts = split(range(self.matrices * ceil_div(rows, row_block)), self.task_count)
        column_parts = split(range(columns), self.task_count // len(row_parts), TILE_VECTORS * LANES)
        return [[[Call(kernel, arguments, some, part)] for some in row_parts for part in column_parts]]


def _even_block(length: int, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts `length` into nearly equal blocks."""
    return round_up(ceil_div(length, ceil_div(length, most)), unit)
