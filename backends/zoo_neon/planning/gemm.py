"""The calls that multiply a map's windows by panels of weights."""

import math
from collections.abc import Sequence

from zoo.backend import ceil_div, round_up
from zoo.graph import DType, Tensor
from zoo_neon.caches import CACHES
from zoo_neon.contracts.epilogue import EpilogueArguments
from zoo_neon.contracts.gemm import (
    MASK_ENTRY_BYTES,
    MASK_WORDS,
    Gemm,
    GemmArguments,
    NonzeroMask,
    Reads,
    Skipping,
    SkippingArguments,
    WidenBytes,
    WidenBytesArguments,
)
from zoo_neon.contracts.indirection import Source
from zoo_neon.cpu import LANES
from zoo_neon.instructions import Lanewise
from zoo_neon.instructions.paired import Paired
from zoo_neon.packing.panels import Panels
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.paired import Balancer
from zoo_neon.planning.tables import ENTRY_BYTES
from zoo_neon.planning.tasks import Call, Stage, Task, split
from zoo_neon.planning.windows import Windows

BLOCK_PIXELS = 400  # that pass over a panel before the next is taken
BALANCED_BYTES = CACHES.second_level * 3 // 10  # of a block's balanced rows
FEWEST_BALANCED_PIXELS = 100  # in a block, however long their rows
FEWEST_PIXELS_FOR_CACHED_WEIGHTS = 24  # that are worth a thread's pass over weights from the shared cache
FEWEST_PIXELS_FOR_STREAMED_WEIGHTS = 72  # the same, from memory
FEWEST_TILES = 3  # for a thread, or the shares would be far from even
MULTIPLIES_PER_CYCLE = 2  # whole vectors of them
WEIGHT_BYTES_PER_CYCLE = 16  # from the shared cache, which sets the pace where there are few pixels
EPILOGUE_MULTIPLIES = 4  # what finishing a vector costs, as so many more multiplies
SMALL_TABLE_BYTES = 1 << 20  # a larger one is kept whole only if it is no larger than its maps, twice over


def gemm_cycles(panels: Panels, pixels: int) -> float:
    multiplies = panels.steps * panels.instruction.turns + EPILOGUE_MULTIPLIES
    return pixels * panels.total * panels.vectors * multiplies / MULTIPLIES_PER_CYCLE


class Multiplication:
    """`panels` times the `windows` of `x`, cut into tasks. A window is a tile of pixels if there are `reads`."""

    def __init__(
        self,
        x: Tensor,
        windows: Windows,
        panels: Panels,
        epilogue: EpiloguePlan,
        context: Context,
        targets: Windows | None = None,
        reads: Reads = (),
    ) -> None:
        self.panels, self.context, space = panels, context, context.space
        self.rows, self.taps = context.batch * windows.per_image, windows.taps
        instruction, row_sums = panels.instruction, bool(panels.offset)
        self.widen = None
        self.balancer = None
        if isinstance(instruction, Paired):
            self.balancer = Balancer(panels.balancing, panels.inputs, context, windows)
        if (
            windows.is_pointwise
            and not (panels.span or reads)
            and panels.per_group > 1
            and (wide := instruction.on_shorts())
        ):
            instruction, self.widen = wide, space.kernel(WidenBytes())
        if reads:
            self.tile_height, self.rows_per_tile, self.pixels_per_row = len(reads), 1, len(reads)
        else:
            self.tile_height = instruction.tile_height(panels.vectors + row_sums, context.if_fixed(windows.per_image))
            self.rows_per_tile, self.pixels_per_row = self.tile_height, 1
        self.span = max(panels.span, 1)
        spec = epilogue.spec(panels.outputs, self.span * panels.vectors * LANES)
        may_overread_nan = x.dtype != DType.U8 and not self.balancer
        dense = Gemm(
            instruction,
            spec,
            self.tile_height,
            panels.vectors,
            tail=panels.inputs % instruction.depth if may_overread_nan else 0,
            row_sums=row_sums,
            scatters=targets is not None,
            reads=reads,
            grouped=panels.groups > 1 and bool(reads),
            pointwise=bool(self.balancer) or (windows.is_pointwise and not reads),
        )
        self.dense = space.kernel(dense)
        if panels.span:
            assert isinstance(instruction, Lanewise)
            self.mask = space.kernel(NonzeroMask(instruction.word_bytes))
            self.skipping = space.kernel(Skipping(instruction, spec, panels.vectors, panels.span))

        itemsize = x.dtype.storage.itemsize
        self.padding = context.filled(x, 0, x.shape[-1] * itemsize)
        self.targets = context.tables.whole(targets) if targets else 0
        output_bytes = windows.per_image * self.pixels_per_row * panels.groups * panels.outputs * itemsize
        if windows.per_image * self.taps * ENTRY_BYTES <= max(SMALL_TABLE_BYTES, 2 * (x.type.nbytes + output_bytes)):
            self.table, self.table_writer = context.tables.whole(windows), None
        else:
            self.table, self.table_writer = 0, context.tables.writer(windows)
        self._weight_arguments = (
            panels.words,
            panels.weights,
            panels.panel_bytes,
            panels.per_group,
            panels.inputs * instruction.input_bytes,
            panels.outputs,
            panels.offset,
        )

    def __str__(self) -> str:
        tile = f"{self.tile_height}x{self.panels.vectors * LANES} {self.panels.instruction.name}"
        return f"{tile}, skips zeros" if self.panels.span else tile

    def shares_columns(self) -> bool:
        """Sharing out pixels keeps each thread's data in its own cache, but then each streams all of the weights."""
        cached = self.panels.nbytes < 2 * CACHES.second_level
        fewest = FEWEST_PIXELS_FOR_CACHED_WEIGHTS if cached else FEWEST_PIXELS_FOR_STREAMED_WEIGHTS
        return self.rows * self.pixels_per_row / self.context.threads < max(fewest, FEWEST_TILES * self.tile_height)

    def band(self, x: Place, epilogue: EpilogueArguments, rows: range) -> Task:
        """Every output channel of these rows."""
        blocks = split(rows, self._block_count(rows), self.rows_per_tile)
        tasks = self._tasks(x, epilogue, blocks, [range(self.panels.total)])
        return [call for task in tasks for call in task]

    def stage(self, x: Place, epilogue: EpilogueArguments, by_columns: bool) -> Stage:
        rows, threads, units = range(self.rows), self.context.threads, self.panels.total // self.span
        cycles = gemm_cycles(self.panels, self.rows * self.pixels_per_row)
        tasks = self.context.tasks_for(max(cycles, self.panels.nbytes / WEIGHT_BYTES_PER_CYCLE))
        blocks = self._block_count(rows)
        if not by_columns:
            blocks = round_up(blocks, min(tasks, threads))
        elif units < 4 * threads:  # too few columns to go round, or an uneven few, are made up for with rows
            blocks = max(blocks, threads // math.gcd(units, threads))
        column_parts = units if by_columns and units < 2 * tasks else ceil_div(tasks, blocks)
        columns = split(range(self.panels.total), column_parts, self.span)
        if not by_columns:
            blocks = max(blocks, tasks // len(columns))
        if self.context.draft and blocks > tasks and not (self.panels.span or self._prepares_blocks):
            # The driver goes through the blocks, so that planning does not grow with the map.
            arguments, block = self._arguments(self._source(x), epilogue), ceil_div(self.rows, blocks)
            block = round_up(block, self.rows_per_tile)
            parts = split(rows, tasks, block)
            return [[Call(self.dense, arguments, part, some, block)] for part in parts for some in columns]
        return self._tasks(x, epilogue, split(rows, blocks, self.rows_per_tile), columns)

    def _block_count(self, rows: range) -> int:
        most = BLOCK_PIXELS
        if self.balancer:
            most = min(most, max(FEWEST_BALANCED_PIXELS, BALANCED_BYTES // self.balancer.pitch))
        return ceil_div(len(rows) * self.pixels_per_row, most)

    @property
    def _prepares_blocks(self) -> bool:
        return bool(self.table_writer or self.widen or self.balancer)

    def _tasks(
        self, x: Place, epilogue: EpilogueArguments, blocks: list[range], columns: Sequence[range]
    ) -> list[Task]:
        """One for each block of rows and part of the columns."""
        if not self._prepares_blocks:
            return self._multiplies(self._arguments(self._source(x), epilogue), blocks, columns)
        tasks = []
        for block in blocks:
            opening, source = self._prepare(self._source(x), block)
            multiplies = self._multiplies(self._arguments(source, epilogue), [block], columns)
            tasks += [[*opening, *task] for task in multiplies]
        return tasks

    def _prepare(self, source: Source, block: range) -> tuple[list[Call], Source]:
        """The calls that come before a block's products, and what those then read. Rows keep their numbers."""
        calls, space = [], self.context.space
        if self.table_writer:
            table, write_table = self.context.tables.part(self.table_writer, block)
            calls.append(write_table)
            source = source._replace(table=table)
        if self.widen:
            channels = self.panels.groups * self.panels.inputs
            pitch = (ceil_div(channels, 2 * LANES) | 1) * LANES * 4  # an odd number of vectors
            shorts = space.local("shorts", len(block) * pitch) - block.start * pitch
            arguments = WidenBytesArguments(source.x, source.pitch, shorts, pitch)
            calls.append(Call(self.widen, arguments, block, range(channels), opens=True))
            source = source._replace(x=shorts, pitch=pitch)
        if self.balancer:
            pitch = self.balancer.pitch
            rows = self.balancer.room("balanced", len(block) * pitch) - block.start * pitch
            calls.append(self.balancer.call(source, rows, block))
            source = source._replace(x=rows, pitch=pitch)
        return calls, source

    def _multiplies(self, arguments: GemmArguments, blocks: list[range], columns: Sequence[range]) -> list[Task]:
        if not self.panels.span:
            return [[Call(self.dense, arguments, block, part)] for block in blocks for part in columns]
        space, panels, most_rows = self.context.space, self.panels, max(map(len, blocks))
        masks = space.local("masks", most_rows * self.taps * ceil_div(panels.words, MASK_WORDS) * MASK_ENTRY_BYTES)
        partial_sums = space.local("partial sums", most_rows * panels.span * panels.vectors * LANES * 4)
        skipping = SkippingArguments(arguments, self.dense, masks, partial_sums)
        tasks = []
        for block in blocks:
            mask = Call(self.mask, skipping, block, range(panels.total), opens=True)
            tasks += [[mask, Call(self.skipping, skipping, block, part)] for part in columns]
        return tasks

    def _source(self, x: Place) -> Source:
        return Source(x.start, x.pitch, self.table, self.taps, self.padding)

    def _arguments(self, source: Source, epilogue: EpilogueArguments) -> GemmArguments:
        balancing = self.panels.balancing
        return GemmArguments(
            source, epilogue, *self._weight_arguments, self.targets, balancing.output_scales, balancing.output_terms
        )
