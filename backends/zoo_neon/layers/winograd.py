"""Winograd's F(m, 3): a tile of m x m outputs for (m + 2)^2 multiplies a channel pair, in place of 9 m^2."""

import math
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
from zoo_neon.layers.base import Context, Ending, Layer, Places, pixels_of, split, wide_values
from zoo_neon.layers.convolution import may_be_sparse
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
BLOCK_CHANNELS = 64  # outputs whose products are made and transformed back together
# The cost model's units are multiply-adds.
_TRANSFORM_COST = 60  # for each value that goes in or comes out
_WEIGHT_COST = 12  # for each weight that is fetched from memory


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

    best = min((tile for tile in POINTS if fast_math or tile <= LARGEST_ACCURATE_TILE), key=cost)
    direct = weights.type.size * (pixels_of(node) * (0.55 if may_be_sparse(x) and outputs >= 128 else 1) + _WEIGHT_COST)
    return best if node.method_hint or cost(best) < direct / product_for(x.dtype).depth else None


@cache
def transforms(tile: int) -> tuple[Matrix, np.ndarray, Matrix]:
    """The input's, the weights' and the output's, by Toom and Cook's interpolation at `POINTS` and infinity."""
    points = np.array(POINTS[tile], float)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = np.array([*(np.append(polyfromroots(rest), 0) for rest in others), polyfromroots(points)])
    divisors = np.array([np.prod(point - rest) for point, rest in zip(points, others, strict=True)])
    weights = np.vstack([np.vander(points, 3, increasing=True) / divisors[:, None], [0, 0, 1]])
    outputs = np.column_stack([np.vander(points, tile, increasing=True).T, np.eye(tile)[-1]])
    first, last = (tuple(map(tuple, matrix.round(12).tolist())) for matrix in (inputs, outputs))
    return first, weights, last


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

        blocks, square = -(-self.outputs // self.block), np.kron(for_weights, for_weights).astype(np.float32)
        self.packed = self.heap.zeros((blocks, self.positions, self.block // width, self.inputs, width), np.float32)
        for first, packed in zip(range(0, self.outputs, self.block), self.packed, strict=True):
            filters = weights[first : first + self.block].reshape(-1, self.inputs, 9)
            if missing := self.block - len(filters):
                filters = np.pad(filters, ((0, missing), (0, 0), (0, 0)))
            by_tap = filters.reshape(-1, width, self.inputs, 9).transpose(3, 0, 2, 1).reshape(9, -1)
            np.matmul(square, by_tap, out=packed.reshape(self.positions, -1))

    def stages(self, places: Places, batch: int) -> list[Stage]:
        """Each thread takes a few tiles from start to end if enough fit its cache to be worth a pass over the weights.

        Otherwise all tiles are transformed first, and threads share out the weights.
        """
        tiles, rows, threads = range(batch * self.tiles), self.multiply.rows, self.context.threads
        tasks = self.context.tasks_for(len(tiles) * self.packed.size / LANES / 2)
        blocks, tile_bytes = range(len(self.packed)), self.positions * 4
        fitting = int(VECTORS.cache_bytes * LOCAL_SHARE) // (tile_bytes * (self.inputs + self.block))
        if min(fitting, len(tiles) // threads) >= LOCAL_TILES or len(blocks) == 1:
            stage = []
            for part in split(tiles, round_up(-(-len(tiles) // max(fitting, rows)), threads), rows):
                transformed = self._transformed(places, part, local=True)
                stage.append([self._forward(transformed, part), *self._backward(places, transformed, part, blocks)])
            return [stage]
        transformed = self._transformed(places, tiles, local=False)
        columns = split(blocks, tasks)
        fitting = VECTORS.cache_bytes * 5 // 8 // (tile_bytes * self.block)
        parts = split(tiles, max(-(-len(tiles) // fitting), tasks // len(columns)), rows)
        return [
            [[self._forward(transformed, part)] for part in split(tiles, tasks)],
            [self._backward(places, transformed, part, some) for some in columns for part in parts],
        ]

    def _transformed(self, places: Places, tiles: range, local: bool) -> WinogradInputArguments:
        pitch = round_up(self.inputs, LANES) * 4
        stride = (
            round_up(len(tiles) * pitch, 128) + 64
        )  # an odd number of lines spreads positions over the cache's sets
        start = Buffer(self.positions * stride, local).at(-tiles.start * pitch)
        return WinogradInputArguments(self.reader.source(places[self.x]), start, stride, pitch)

    def _forward(self, transformed: WinogradInputArguments, tiles: range) -> Call:
        return Call(self.forward, transformed, tiles, range(self.inputs))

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


LOCAL_SHARE, LOCAL_TILES = 0.6, 24
