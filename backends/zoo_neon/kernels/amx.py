"""The matrix product on AMX, and the staging of its inputs."""

from collections.abc import Callable

from zoo_neon.contracts.amx import AmxInput, AmxInputArguments, AmxProduct, AmxProductArguments
from zoo_neon.cpu import LANES
from zoo_neon.instructions.amx import SIDE, SUMS_PITCH
from zoo_neon.instructions.tile_registers import ROW_BYTES, STATE_BYTES, TILE_ROWS
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import sums_of
from zoo_neon.vectors.simd import CACHE_LINE, at_most, load, table_entry, where
from zoo_neon.vectors.values import I8, I64, Value

FINISHED_TOGETHER = 4  # rows
LEAST_LEAD_BYTES = 8192  # that prefetching keeps ahead of the weights in use


def amx_input(spec: AmxInput) -> Callable[..., None]:
    instruction, folds = spec.instruction, spec.folds
    depth, word_bytes, itemsize = instruction.depth, instruction.word_bytes, instruction.dtype.storage.itemsize

    @unrolled
    def find(p: AmxInputArguments, row: Value, tap: Value) -> Value:
        pixel = table_entry(p.source.table, row * p.source.taps + tap)
        return where((pixel < 0) | (pixel >= p.stop_pixel), p.source.padding, p.source.x + pixel * p.source.pitch)

    @unrolled
    def is_side_by_side(p: AmxInputArguments, row: Value, tap: Value) -> Value:
        """Whether the map has a line of taps as folding would leave it, which it does away from an image's edges."""
        entry = row * p.source.taps + tap
        first, last = table_entry(p.source.table, entry), table_entry(p.source.table, entry + p.line_taps - 1)
        neighbours = (first >= 0) & (last < p.stop_pixel) & (last - first).equals(p.line_taps - 1)
        return (neighbours & first.like(p.source.pitch).equals(p.channels * itemsize)).convert("zext", I64)

    @unrolled
    def copy_pixel(x: Value, out: Value) -> None:
        """With whatever follows it, which the next one overwrites."""
        simd.store(out, load(x, I8, depth * itemsize // 2))

    @unrolled
    def copy_word(x: Value, out: Value, count: Value | None = None) -> None:
        for index, piece in enumerate(instruction.load_word(x, count)):
            simd.store(out + index * ROW_BYTES, piece)

    def kernel(p: AmxInputArguments, first_row: int, stop_row: int, first_group: int, stop_group: int) -> None:
        staged, inputs, group_bytes = p.staged, p.channels * p.line_taps, p.channels * itemsize
        for row in range(first_row, stop_row):
            plane = staged.start + (row - first_row) * staged.pitch + first_group * staged.words * word_bytes
            for tap in range(0, p.source.taps, p.line_taps):
                pixel, out = find(p, row, tap), plane
                if folds and not is_side_by_side(p, row, tap):
                    pixel = p.line
                    for index in range(p.line_taps):
                        copy_pixel(find(p, row, tap + index), p.line + index * group_bytes)
                for group in range(first_group, stop_group):
                    x = pixel + group * group_bytes
                    for _ in range(inputs // depth):
                        copy_word(x, out)
                        x += depth * itemsize
                        out += word_bytes
                    if inputs % depth:
                        copy_word(x, out, inputs % depth)
                        out += word_bytes
                plane += staged.plane_bytes

    return kernel


def amx_product(spec: AmxProduct) -> Callable[..., None]:
    """While the matrix unit sums a square, each step finishes a few rows of the one before, and prefetches a little."""
    instruction = spec.instruction
    word_bytes, step_bytes = instruction.word_bytes, instruction.step_bytes

    configure = unrolled(lambda p: instruction.registers(p.scratch).configure())
    release = unrolled(lambda p: instruction.registers(p.scratch).release())
    clear = unrolled(lambda p: instruction.clear(instruction.registers(p.scratch)))
    prefetch = unrolled(lambda address: simd.prefetch(address, level=2))
    store_sums = unrolled(lambda p, sums, pitch: instruction.store(instruction.registers(p.scratch), sums, pitch))

    def multiplier(height: int) -> Callable[..., None]:
        @unrolled
        def multiply(p: AmxProductArguments, word: Value, tap: Value, weights: Value) -> None:
            inputs = word + load(p.tap_offsets + tap * 8, I64)
            instruction.step(instruction.registers(p.scratch), inputs, word.like(p.staged.pitch), weights, height)

        return multiply

    multiply_half, multiply_whole = multiplier(1), multiplier(2)

    @unrolled
    def finish(p: AmxProductArguments, top: Value, first: Value, stop: Value, channel: Value, count: Value) -> None:
        """A few rows of the stored sums, whose own first row is `top`."""
        element, sums = sums_of(instruction.dtype), p.scratch + STATE_BYTES + (first - top) * SUMS_PITCH
        offsets = range(0, SUMS_PITCH, 4 * LANES)
        bias = {offset: load(p.epilogue.bias + channel * 4 + offset, element, LANES) for offset in offsets}
        totals = [
            [load(sums + row * SUMS_PITCH + offset, element, LANES) + bias[offset] for offset in offsets]
            for row in range(FINISHED_TOGETHER)
        ]
        rows = [first + row for row in range(FINISHED_TOGETHER)]
        pixels = [where(row < stop, table_entry(p.targets, at_most(row, stop - 1)), -1) for row in rows]
        Writer(spec.epilogue, p.epilogue).tile(totals, pixels, channel, count)

    def kernel(p: AmxProductArguments, first_row: int, stop_row: int, first_panel: int, stop_panel: int) -> None:
        staged = p.staged
        steps, squares = staged.words * p.taps, (stop_row - first_row + SIDE - 1) // SIDE
        rows_per_step = (SIDE + steps - 1) // steps

        # The next span of panels is in cache as this one ends.
        weights_ahead = weights_due = p.weights + first_panel * steps * step_bytes
        weights_pace = step_bytes // squares

        old_top = old_row = old_stop = old_channel = old_count = 0  # of the square that waits to be finished
        configure(p)
        for first in range(first_panel, stop_panel, p.span):
            for top in range(first_row, stop_row, SIDE):
                bottom = min(top + SIDE, stop_row)
                for panel in range(first, min(first + p.span, stop_panel)):
                    group, done = panel // p.panels_per_group, panel % p.panels_per_group * SIDE
                    word = staged.start + (top - first_row) * staged.pitch + group * staged.words * word_bytes
                    weights, tap, old_due = p.weights + panel * steps * step_bytes, 0, old_top
                    clear(p)
                    for _ in range(steps):
                        weights_due = max(weights_due + weights_pace, weights + LEAST_LEAD_BYTES)
                        while weights_ahead < min(weights_due, p.weights_stop):
                            prefetch(weights_ahead)
                            weights_ahead += CACHE_LINE
                        if bottom - top > TILE_ROWS:
                            multiply_whole(p, word, tap, weights)
                        else:
                            multiply_half(p, word, tap, weights)
                        weights += step_bytes
                        tap += 1
                        if tap == p.taps:
                            word, tap = word + word_bytes, 0
                        old_due = min(old_due + rows_per_step, old_stop)
                        while old_row < old_due:
                            finish(p, old_top, old_row, old_stop, old_channel, old_count)
                            old_row += FINISHED_TOGETHER
                    store_sums(p, p.scratch + STATE_BYTES, SUMS_PITCH)
                    old_top, old_row, old_stop = top, top, bottom
                    old_channel, old_count = group * p.group_outputs + done, p.group_outputs - done
        release(p)
        for row in range(old_row, old_stop, FINISHED_TOGETHER):
            finish(p, old_top, row, old_stop, old_channel, old_count)

    return kernel
