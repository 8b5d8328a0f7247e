"""Winograd's F(m, 3): a tile of m x m outputs for (m + 2)^2 multiplies a channel pair, in place of 9 m^2."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from zoo.backend import Group
from zoo.graph import DType, Tensor, ops
from zoo_neon.kernels.contracts import (
    Finish,
    Gemm,
    GemmArguments,
    Matrix,
    Source,
    WinogradInput,
    WinogradInputArguments,
    WinogradOutput,
    WinogradOutputArguments,
    product_for,
)
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.layers.base import Context, Layer, Places, pixels_of, split, wide_values
from zoo_neon.layers.convolution import may_be_sparse
from zoo_neon.layers.ending import Ending
from zoo_neon.layers.product import tile_rows, tile_vectors
from zoo_neon.layers.windows import Reader, Windows
from zoo_neon.memory import Buffer, round_up
from zoo_neon.schedule import Call, Stage, Task

_ROOT = math.sqrt(2)
POINTS = {
    2: (0, 1, -1),
    3: (0, 1, -1, 2),
    4: (0, _ROOT, -_ROOT, 1 / _ROOT, -1 / _ROOT),
    6: (0, 1, -1, 2, -2, 0.5, -0.5),
}
LARGEST_ACCURATE_TILE = 4
MOST_BYTES = 40 << 20  # of one layer's weights; past this, a larger tile saves little time for its memory
BLOCK_CHANNELS = 64  # outputs whose products are made and transformed back together
STREAMING_TILES = 50  # that share one pass over weights too large to stay in cache
# The cost model's units are multiply-adds.
_TRANSFORM_COST = 60  # for each value that goes in or comes out
_WEIGHT_COST = 12  # for each weight that is fetched from memory
_SKIPPING_COST = 0.55  # for each of a direct convolution's, where it can skip zeros


def choose_tile(node: Tensor, fast_math: bool) -> int | None:
    """The cheapest tile for this convolution, or None where Winograd cannot run or does not pay."""
    op, (x, weights, _) = node.op, node.inputs
    if op != ops.Conv(padding=getattr(op, "padding", ops.NO_PADDING)) or weights.shape[2:] != (3, 3):
        return None
    if x.dtype == DType.U8 or node.method_hint not in (None, "winograd"):
        return None
    outputs, inputs = weights.shape[:2]

    def cost(tile: int) -> float:
        tiles, padded = Windows.tiling(node.shape, (tile, tile)).count, round_up(outputs, LANES)
        transforms = tiles * (round_up(inputs, LANES) + padded) * _TRANSFORM_COST
        return (tile + 2) ** 2 * (inputs * padded * (tiles + _WEIGHT_COST) + transforms)

    allowed = (tile for tile in POINTS if fast_math or tile <= LARGEST_ACCURATE_TILE)
    best = min((tile for tile in allowed if (tile + 2) ** 2 * 4 * inputs * outputs <= MOST_BYTES), key=cost, default=2)
    share = _SKIPPING_COST if may_be_sparse(x) and outputs >= 128 else 1
    direct = weights.type.size * (pixels_of(node) * share + _WEIGHT_COST)
    return best if node.method_hint or cost(best) < direct / product_for(x.dtype).depth else None


@cache
def transforms(tile: int) -> tuple[Matrix, ...]:
    """The input's, the weights' and the output's, by Toom and Cook's interpolation at `POINTS` and infinity."""
    points = np.array(POINTS[tile], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = np.array([*(np.append(polyfromroots(rest), 0) for rest in others), polyfromroots(points)])
    divisors = np.array([np.prod(point - rest) for point, rest in zip(points, others, strict=True)])
    weights = np.vstack([np.vander(points, 3, increasing=True) / divisors[:, None], [0, 0, 1]])
    outputs = np.column_stack([np.vander(points, tile, increasing=True).T, np.eye(tile)[-1]])
    return tuple(tuple(map(tuple, matrix.round(12).tolist())) for matrix in (inputs, weights, outputs))


class Winograd(Layer):
    """Computes in f32, whichever float type the maps are stored in."""

    method = "winograd"

    def __init__(self, group: Group, context: Context, tile: int) -> None:
        super().__init__(group, context)
        assert isinstance(self.node.op, ops.Conv)
        weights = wide_values(self.node.inputs[1])
        self.outputs, self.inputs = weights.shape[:2]
        self.positions, self.detail = (tile + 2) ** 2, f"F({tile},3)"
        self.ending = Ending(group, self.heap, weights)

        tiles = Windows.tiling(self.node.shape, (tile, tile))
        counts = (1, len(tiles.lines), len(tiles.columns))
        self.reader = Reader(
            self.x, Windows.sliding(self.x.shape, counts, (tile + 2,) * 2, (tile, tile), self.node.op.padding), context
        )
        self.tiles, self.targets = tiles.count, self.heap.keep(tiles.table(context.max_batch))
        self.identity = self.heap.keep(np.arange(context.max_batch * self.tiles), np.int32)

        vectors = tile_vectors(self.outputs)
        width = vectors * LANES
        self.block = min(round_up(self.outputs, width), max(1, BLOCK_CHANNELS // width) * width)
        self.no_bias = self.heap.keep(np.zeros(self.positions * self.block, np.float32))
        into, for_weights, back = transforms(tile)
        self.forward = WinogradInput(self.x.dtype, into)
        self.multiply = Gemm(DType.F32, Finish(DType.F32), tile_rows(self.tiles, vectors), vectors)
        self.backward = WinogradOutput(self.ending.finish(self.outputs, LANES), back)

        self.packed = self._pack(weights, for_weights, width)

    def _pack(self, weights: np.ndarray, transform: Matrix, width: int) -> np.ndarray:
        """(blocks, positions, panels, inputs, width), made by the input's kernel with another matrix."""
        if missing := -self.outputs % self.block:
            weights = np.pad(weights, ((0, missing), (0, 0), (0, 0), (0, 0)))
        shape = len(weights) // self.block, self.positions, self.block // width, self.inputs, width
        packed, table = self.heap.zeros(shape, np.float32), np.arange(self.inputs * 9, dtype=np.int32)
        panels = np.ascontiguousarray(weights.reshape(-1, width, self.inputs * 9).transpose(0, 2, 1))
        stage = []
        for panel, (block, part) in zip(panels, np.ndindex(shape[0], shape[2]), strict=True):
            source, out = Source(panel.ctypes.data, 4 * width, table.ctypes.data, 9, 0), packed[block, :, part]
            arguments = WinogradInputArguments(source, out.ctypes.data, out.strides[0], 4 * width)
            stage.append([Call(WinogradInput(DType.F32, transform), arguments, range(self.inputs), range(width))])
        self.context.run_now(stage)
        return packed

    def stages(self, places: Places, batch: int) -> list[Stage]:
        """A task takes some tiles from start to end in its own memory, for some blocks of outputs.

        Threads with the same tiles each transform them, which costs less than passing the results between cores.
        """
        tiles, rows, threads = range(batch * self.tiles), self.multiply.rows, self.context.threads
        tasks = self.context.tasks_for(len(tiles) * self.packed.size / LANES / 2)
        room = VECTORS.cache_bytes * 3 // 5 - self.packed.nbytes
        fitting = room // (4 * self.positions * (self.inputs + self.block))
        count = -(-len(tiles) // (fitting if fitting >= 2 * rows else STREAMING_TILES))
        if count >= threads:
            count = round_up(count, threads)
        elif len(self.packed) < threads:  # too few blocks to go round
            count = round_up(count, threads // math.gcd(threads, len(self.packed)))
        columns = split(range(len(self.packed)), -(-tasks // count))
        parts = split(tiles, count, rows)
        return [[task for part in parts for task in self._tasks(places, part, columns)]]

    def _tasks(self, places: Places, tiles: range, columns: Sequence[range]) -> list[Task]:
        pitch = round_up(self.inputs, LANES) * 4
        stride = round_up(len(tiles) * pitch, 128) + 64  # an odd number of lines spreads over the cache's sets
        start = Buffer(self.positions * stride, local=True).at(-tiles.start * pitch)
        transformed = WinogradInputArguments(self.reader.source(places[self.x]), start, stride, pitch)
        forward = Call(self.forward, transformed, tiles, range(self.inputs))
        return [[forward, *self._backward(places, transformed, tiles, blocks)] for blocks in columns]

    def _backward(self, places: Places, transformed: WinogradInputArguments, tiles: range, blocks: range) -> Task:
        finish, pitch = self.ending.arguments(places), self.positions * self.block * 4 + 64
        products = Buffer(len(tiles) * pitch, local=True).at(-tiles.start * pitch)
        panels = self.packed.shape[2]
        multiply = GemmArguments(
            Source(transformed.out, transformed.tile_pitch, self.identity, 1, 0),
            self.ending.arguments(None)._replace(out=products, out_pitch=pitch, bias=self.no_bias),
            words=self.inputs,
            weights=0,
            panel_bytes=self.packed[0, 0, 0].nbytes,
            panels_per_group=panels,
            group_stride=transformed.position_stride,
            group_outputs=self.block,
            weight_offset=0,
            targets=0,
        )
        backward = WinogradOutputArguments(finish, self.targets, products, self.block * 4, pitch)
        task = []
        for block in blocks:
            arguments = multiply._replace(weights=self.packed[block].ctypes.data)
            task.append(Call(self.multiply, arguments, tiles, range(self.positions * panels)))
            task.append(Call(self.backward, backward, tiles, range(self.outputs)[block * self.block :][: self.block]))
        return task
