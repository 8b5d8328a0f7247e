"""Packed weights and the calls that multiply by them."""

import math
from collections.abc import Sequence

import numpy as np

from zoo.graph import DType, TensorType, encode
from zoo_neon.kernels.contracts import (
    ENTRY_BYTES,
    SKIP_WORDS,
    Census,
    Finish,
    FinishArguments,
    Gemm,
    GemmArguments,
    Pointer,
    Reads,
    Skipping,
    SkippingArguments,
    Source,
    product_for,
)
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.layers.base import Context, split
from zoo_neon.memory import Buffer, Heap, round_up
from zoo_neon.schedule import Call, Stage, Task

SKIP_VECTORS = 8  # of sums for one pixel: enough to keep the multipliers busy, with weights that fit the nearest cache
BLOCK_ROWS = 400  # pixels that pass over a panel before the next is taken
FEWEST_PIXELS = 24  # that are worth a thread's pass over weights from the shared cache
_NARROW_TILE_COST = (1.25, 1.05, 1.02, 1.0)  # by vectors: a narrow tile loads more for each multiply


def tile_vectors(outputs: int, spare: int = 0) -> int:
    """The tile width that covers `outputs` channels most cheaply, leaving `spare` vectors of the widest unused."""
    widths = range(len(VECTORS.tile_rows) - spare, 0, -1)
    return min(widths, key=lambda vectors: round_up(outputs, vectors * LANES) * _NARROW_TILE_COST[vectors - 1])


def tile_rows(pixels: int, vectors: int, dtype: DType = DType.F32) -> int:
    """The tallest tile, or one a little shorter if that wastes less of a small map."""
    most = VECTORS.tile_rows[vectors - 1]
    if input_shift(dtype):  # shifting takes registers
        most = min(most, 20 // vectors)
    heights = range(most, most * 2 // 3, -1)
    return min(pixels, min(heights, key=lambda rows: round_up(pixels, rows) * (1 + 0.02 * (most - rows))))


def input_shift(dtype: DType) -> int:
    return 128 if product_for(dtype).instruction == "sdot" else 0


class Panels:
    """Weights (groups, outputs, taps, slides, inputs), packed in the order that the kernels stream them."""

    def __init__(self, weights: np.ndarray, dtype: DType, heap: Heap, sparse: bool = False) -> None:
        self.dtype, self.product = dtype, product_for(dtype)
        self.groups, self.outputs, self.taps, self.slides, self.inputs = weights.shape
        depth, self.words = self.product.depth, -(-self.inputs // self.product.depth)
        # Unsigned weights need not fit a signed byte. They are moved until they do, and the kernel undoes that.
        self.offset = 0
        if self.product.weights == "i1" and weights.size:
            self.offset = min(0, 127 - int(weights.max())) + max(0, -128 - int(weights.min()))
        self.vectors, self.span, self.skips = tile_vectors(self.outputs, spare=bool(self.offset)), 1, False
        if sparse and (shape := self._skipping_shape()) and np.isfinite(weights).all():  # zero times infinity is NaN
            (self.vectors, self.span), self.skips = shape, True
        width = self.vectors * LANES
        self.per_group = round_up(self.outputs, self.span * width) // width

        outputs, inputs = self.per_group * width - self.outputs, self.words * depth - self.inputs
        if outputs or inputs:
            weights = np.pad(weights, ((0, 0), (0, outputs), (0, 0), (0, 0), (0, inputs)))
        stored = weights + self.offset if dtype == DType.U8 else encode(weights, TensorType((), dtype))
        stored = stored.reshape(self.groups * self.per_group, width, self.taps, self.slides, self.words, depth)
        stored = stored.transpose(0, 2, 4, 3, 1, 5)
        self.packed = heap.zeros(stored.shape, self.product.weights)
        self.packed[...] = stored

    @property
    def all(self) -> range:
        return range(len(self.packed))

    def cycles(self, pixels: int) -> float:
        return pixels * len(self.all) * self.vectors * (self.taps * self.slides * self.words + 4) / 2

    def _skipping_shape(self) -> tuple[int, int] | None:
        """The vectors in a panel and the panels to read together, if zeros can be skipped with profit."""
        whole_words = self.inputs % self.product.depth == 0 and not input_shift(self.dtype)
        if self.product.depth == 4 and self.outputs < 1024:  # four bytes are too seldom all zero to repay the count
            return None
        if not (whole_words and self.groups == self.slides == 1 and not self.offset and self.words >= SKIP_WORDS // 2):
            return None
        panels, widest = -(-self.outputs // (self.vectors * LANES)), len(VECTORS.tile_rows)
        if self.product.depth == 1 and SKIP_VECTORS // 2 <= panels * self.vectors <= SKIP_VECTORS + 2:
            return self.vectors, panels
        fills = round_up(self.outputs, SKIP_VECTORS * LANES) <= 1.2 * self.outputs
        return (widest, SKIP_VECTORS // widest) if fills else None


class Multiplication:
    """`panels` times `rows` pixels an image, or tiles of pixels if there are `reads`, cut into tasks."""

    def __init__(self, panels: Panels, rows: int, finish: Finish, targets: Pointer = 0, reads: Reads = ()) -> None:
        self.panels, self.rows, self.targets = panels, rows, targets
        pixels = len(reads) or tile_rows(rows, panels.vectors + bool(panels.offset), panels.dtype)
        self.rows_per_tile, self.pixels_per_row = (1, pixels) if reads else (pixels, 1)
        odd = panels.dtype == DType.BF16 and panels.inputs % panels.product.depth != 0
        self.dense = Gemm(
            panels.dtype,
            finish,
            pixels,
            panels.vectors,
            odd=odd,
            row_sums=bool(panels.offset),
            scatters=bool(targets),
            reads=reads,
            grouped=panels.groups > 1 and bool(reads),
        )
        self.skipping = Skipping(panels.dtype, finish, panels.vectors, panels.span)
        self.census = Census(panels.product.depth * panels.dtype.storage.itemsize)

    def __str__(self) -> str:
        tile = f"{self.dense.rows}x{self.dense.vectors * LANES} {self.panels.product.instruction}"
        return f"{tile}, skips zeros" if self.panels.skips else tile

    def shares_columns(self, batch: int, threads: int) -> bool:
        """Sharing out pixels keeps each thread's data in its own cache, but then each streams all of the weights."""
        share = batch * self.rows * self.pixels_per_row / threads
        return share < (FEWEST_PIXELS if self.panels.packed.nbytes < 2 * VECTORS.cache_bytes else 3 * FEWEST_PIXELS)

    def band(self, source: Source, finish: FinishArguments, rows: range) -> Task:
        """Every output channel of these rows."""
        arguments, blocks = self._arguments(source, finish), split(rows, self._blocks(rows), self.rows_per_tile)
        return [call for block in blocks for call in self._tasks(arguments, block, [self.panels.all])[0]]

    def stage(self, source: Source, finish: FinishArguments, batch: int, context: Context, by_columns: bool) -> Stage:
        panels, rows, threads = self.panels, range(batch * self.rows), context.threads
        tasks, units = context.tasks_for(panels.cycles(len(rows) * self.pixels_per_row)), len(panels.all) // panels.span
        if by_columns:  # too few columns to go round, or an uneven few, are made up for with rows
            count = max(self._blocks(rows), threads // math.gcd(units, threads) if units < 4 * threads else 1)
        else:
            count = round_up(self._blocks(rows), min(tasks, threads))
        columns = split(panels.all, units if by_columns and units < 2 * tasks else -(-tasks // count), panels.span)
        blocks = split(rows, count if by_columns else max(count, tasks // len(columns)), self.rows_per_tile)
        arguments = self._arguments(source, finish)
        return [task for block in blocks for task in self._tasks(arguments, block, columns)]

    def _tasks(self, arguments: GemmArguments, rows: range, columns: Sequence[range]) -> list[Task]:
        if not self.panels.skips:
            return [[Call(self.dense, arguments, rows, some)] for some in columns]
        blocks, pitch = self.panels.taps * -(-self.panels.words // SKIP_WORDS), ENTRY_BYTES * len(rows)
        entries = Buffer(blocks * pitch, local=True).at(-ENTRY_BYTES * rows.start)
        partial_sums = Buffer(len(rows) * self.panels.span * self.panels.vectors * LANES * 4, local=True).at()
        skipping = SkippingArguments(arguments, self.dense, entries, pitch, partial_sums)
        census = Call(self.census, skipping, rows, self.panels.all)
        return [[census, Call(self.skipping, skipping, rows, some)] for some in columns]

    def _blocks(self, rows: range) -> int:
        return -(-len(rows) * self.pixels_per_row // BLOCK_ROWS)

    def _arguments(self, source: Source, finish: FinishArguments) -> GemmArguments:
        panels = self.panels
        return GemmArguments(
            source,
            finish,
            words=panels.words,
            weights=panels.packed.ctypes.data,
            panel_bytes=panels.packed[0].nbytes,
            panels_per_group=panels.per_group,
            group_stride=panels.inputs * panels.dtype.storage.itemsize,
            group_outputs=panels.outputs,
            weight_offset=int(np.full(4, panels.offset, np.int8).view(np.int32)[0]),
            targets=self.targets,
        )
