"""The calls that multiply a map's windows by panels of weights, on AMX."""

from array import array
from itertools import product
from typing import NamedTuple

from zoo.backend import ceil_div, round_up
from zoo.graph import Tensor
from zoo_neon.contracts.amx import (
    SCRATCH_BYTES,
    AmxInput,
    AmxInputArguments,
    AmxProduct,
    AmxProductArguments,
    Staged,
)
from zoo_neon.contracts.epilogue import EpilogueArguments
from zoo_neon.contracts.indirection import Source
from zoo_neon.instructions.amx import SIDE
from zoo_neon.instructions.tile_registers import ROW_BYTES, TILE_ROWS
from zoo_neon.packing.amx import AmxLayout
from zoo_neon.planning.addresses import Address, Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.tasks import MOST_TASKS_PER_THREAD, USUAL_TASK_CYCLES, Call, Stage, Task, split
from zoo_neon.planning.windows import Axis, Windows

# Every CPU with AMX has 2 MB of second-level cache for each core.
CACHED_WEIGHT_BYTES = 3 << 18  # that stay there from one block of rows to the next
STAGED_BYTES, STAGED_BYTES_IF_STREAMING = 3 << 17, 5 << 18  # of a block, which is larger if weights must come anew
MOST_BLOCK_ROWS = 512
SPAN_BYTES = 1 << 17  # of the panels that a tile of pixels meets in turn
MOST_DROPPED = 1 / 3  # of the windows along an axis. Past that, each tap has a plane of its own.

# In cycles, fitted to the steps of whole networks on Emerald Rapids.
PRODUCT_CYCLES = 85  # one product of a step, for a whole square
SQUARE_CYCLES = 120  # to clear a square's sums and store them
STAGE_CYCLES = 7  # a row of a tile
FOLD_CYCLES = 8  # a line of taps
FETCH_CYCLES = 0.15  # a byte of weights from beyond the core's own cache


class _Planes(NamedTuple):
    """Along one axis. Taps whole strides apart read the same pixels a few windows later, so they share a plane.

    The planes are longer than the output by the farthest of those shifts. Rows run on from each line of a plane to
    the next, so the extra windows are multiplied too, and then dropped.
    """

    sources: Axis
    targets: Axis
    taps: list[tuple[int, int]]  # each one's plane and shift

    @classmethod
    def of(cls, axis: Axis, is_folded: bool = False) -> "_Planes":
        side, length, stride, offsets = axis
        if is_folded:
            return cls(axis, Axis(length, length, 1, (0,)), [(0, 0)])
        shares = (offsets[-1] - offsets[0]) // stride <= MOST_DROPPED * length
        starts = {offset: offsets[0] + (offset - offsets[0]) % stride if shares else offset for offset in offsets}
        planes = {start: plane for plane, start in enumerate(dict.fromkeys(starts.values()))}
        taps = [(planes[start], (offset - start) // stride) for offset, start in starts.items()]
        longer = length + max(shift for _, shift in taps)
        return cls(Axis(side, longer, stride, tuple(planes)), Axis(length, longer, 1, (0,)), taps)


class Staging:
    """How windows lie in staged rows, and what multiplying those costs."""

    def __init__(self, windows: Windows, layout: AmxLayout) -> None:
        self.windows, self.layout = windows, layout
        down, across = _Planes.of(windows.down), _Planes.of(windows.across, layout.line_taps > 1)
        self.sources, self.targets = Windows(down.sources, across.sources), Windows(down.targets, across.targets)
        planes_across = len(across.sources.offsets) // layout.line_taps
        self.taps = [
            (line_plane * planes_across + column_plane, lines * across.sources.length + columns)
            for (line_plane, lines), (column_plane, columns) in product(down.taps, across.taps)
        ]
        self.halo = max(shift for _, shift in self.taps)
        self.plane_bytes = layout.groups * layout.words * layout.instruction.word_bytes
        self.row_bytes = self.sources.taps // layout.line_taps * self.plane_bytes
        self.pitch = self.row_bytes | ROW_BYTES  # an odd number of cache lines spreads rows over the cache's sets

    def rows(self, lines: range) -> range:
        """From the first window of these lines of the output through the last."""

        def first_row(line: int) -> int:
            image, line = divmod(line, self.windows.down.length)
            return image * self.sources.per_image + line * self.sources.across.length

        return range(first_row(lines.start), first_row(lines.stop - 1) + self.windows.across.length)

    def block_count(self, rows: int, panels: int) -> int:
        streams = panels * self.layout.panel_bytes > CACHED_WEIGHT_BYTES
        fitting = min((STAGED_BYTES_IF_STREAMING if streams else STAGED_BYTES) // self.pitch, MOST_BLOCK_ROWS)
        return ceil_div(rows, max(fitting, 2 * SIDE, 2 * self.halo))

    def cycles(self, rows: int, panels: int) -> float:
        """Of one thread, but for the epilogue."""
        layout = self.layout
        share = ceil_div(panels, layout.panels_per_group) / layout.groups
        staging = self.row_bytes / ROW_BYTES * share * STAGE_CYCLES
        if layout.line_taps > 1:
            staging += self.sources.taps / layout.line_taps * FOLD_CYCLES
        square = layout.words * layout.taps * layout.instruction.products * PRODUCT_CYCLES + SQUARE_CYCLES
        weight_bytes = panels * layout.panel_bytes
        passes = self.block_count(rows, panels) if weight_bytes > CACHED_WEIGHT_BYTES else 1
        multiplying = round_up(rows, TILE_ROWS) / SIDE * panels * square
        return (rows + self.halo) * staging + multiplying + passes * weight_bytes * FETCH_CYCLES


class AmxMultiplication:
    """`weights` times the windows of `x`, cut into tasks."""

    def __init__(self, x: Tensor, staging: Staging, weights: Address, epilogue: EpiloguePlan, context: Context) -> None:
        self.staging, self.weights, self.context = staging, weights, context
        self.layout = layout = staging.layout
        self.table, self.targets = context.tables.whole(staging.sources), context.tables.whole(staging.targets)
        offsets = array("q", [plane * staging.plane_bytes + shift * staging.pitch for plane, shift in staging.taps])
        self.tap_offsets = context.space.constant(offsets.tobytes())
        self.padding = context.filled(x, 0, x.shape[-1] * x.dtype.storage.itemsize)
        self.copy = context.space.kernel(AmxInput(layout.instruction, layout.line_taps > 1))
        self.multiply = context.space.kernel(AmxProduct(layout.instruction, epilogue.spec(layout.outputs, SIDE)))

        self.lines = range(context.batch * staging.windows.down.length)
        self.rows = staging.rows(self.lines)
        tasks = context.tasks_for(staging.cycles(len(self.rows), layout.panels))
        self.row_parts, self.column_parts = self._grid(min(context.threads, tasks))

    def band(self, x: Place, epilogue: EpilogueArguments, lines: range) -> Task:
        """Every output channel of these lines."""
        rows, columns = self.staging.rows(lines), range(self.layout.panels)
        blocks = split(rows, self.staging.block_count(len(rows), len(columns)), SIDE)
        return [call for task in self._tasks(x, epilogue, lines, blocks, columns, 1) for call in task]

    def stage(self, x: Place, epilogue: EpilogueArguments) -> Stage:
        """Each thread's share is one cell of a grid, in as many tasks as every other."""
        row_parts = split(self.rows, self.row_parts, TILE_ROWS)
        column_parts = split(range(self.layout.panels), self.column_parts)
        cell = max(map(len, row_parts)), max(map(len, column_parts))
        count = self.staging.block_count(*cell)
        wanted = min(int(self.staging.cycles(*cell) / USUAL_TASK_CYCLES), MOST_TASKS_PER_THREAD)
        pieces = min(max(1, wanted // count), *map(len, column_parts)) if self.context.threads > 1 else 1
        return [
            task
            for rows, columns in product(row_parts, column_parts)
            for task in self._tasks(x, epilogue, self.lines, split(rows, count, SIDE), columns, pieces)
        ]

    def _grid(self, threads: int) -> tuple[int, int]:
        """The parts of the rows and of the columns. Threads with the same rows each stage them."""
        tiles = ceil_div(len(self.rows), TILE_ROWS)

        def cycles(grid: tuple[int, int]) -> float:
            return self.staging.cycles(ceil_div(tiles, grid[0]) * TILE_ROWS, ceil_div(self.layout.panels, grid[1]))

        return min(((parts, threads // parts) for parts in range(min(threads, tiles), 0, -1)), key=cycles)

    def _tasks(
        self, x: Place, epilogue: EpilogueArguments, lines: range, blocks: list[range], columns: range, pieces: int
    ) -> list[Task]:
        """Each block, which lies within `lines`, is staged once for so many pieces of the columns."""
        staging, layout, space = self.staging, self.layout, self.context.space
        most_rows = round_up(max(map(len, blocks)), TILE_ROWS) + staging.halo
        staged = Staged(
            space.local("staged", most_rows * staging.pitch), staging.pitch, staging.plane_bytes, layout.words
        )
        inputs = AmxInputArguments(
            Source(x.start, x.pitch, self.table, staging.sources.taps, self.padding),
            staged,
            layout.channels,
            layout.line_taps,
            line=space.local("line", 2 * (layout.words + 1) * ROW_BYTES),
            stop_pixel=staging.windows.lines_read(lines).stop * staging.windows.across.side,
        )
        weights_stop = self.weights + columns.stop * layout.panel_bytes
        if len(columns) == layout.panels:
            weights_stop += SPAN_BYTES  # into the next layer's
        products = AmxProductArguments(
            staged,
            epilogue,
            layout.taps,
            self.tap_offsets,
            self.weights,
            layout.panels_per_group,
            layout.outputs,
            span=max(1, SPAN_BYTES // layout.panel_bytes),
            targets=self.targets,
            scratch=space.local("tiles", SCRATCH_BYTES),
            weights_stop=weights_stop,
        )
        groups = range(columns.start // layout.panels_per_group, ceil_div(columns.stop, layout.panels_per_group))
        tasks = []
        for block in blocks:
            copy = Call(self.copy, inputs, range(block.start, block.stop + staging.halo), groups, opens=True)
            tasks += [[copy, Call(self.multiply, products, block, part)] for part in split(columns, pieces)]
        return tasks
