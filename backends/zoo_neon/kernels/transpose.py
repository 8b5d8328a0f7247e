"""Transposes in registers: by squares, or by interleaving where one side is as short as a photo's channels."""

from collections.abc import Callable

from llvmlite import ir

from zoo_neon.contracts.transpose import Transpose, TransposeArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.numba_internals import subroutine
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import at_most, load
from zoo_neon.vectors.values import I64, Value, builder

BAND = 64  # rows that are read side by side, whose cache lines the next square reads again


def transpose(spec: Transpose) -> Callable[..., None]:
    itemsize, element = spec.itemsize, ir.IntType(8 * spec.itemsize)

    @unrolled
    def find(p: TransposeArguments, row: Value, column: Value) -> list[Value]:
        x, out = (load(p.offsets + (row * 4 + index) * 8, I64) for index in (0, 3))
        return [p.x.start + x + column * p.x.column_stride, p.out.start + out + column * p.out.column_stride]

    @unrolled
    def square(p: TransposeArguments, x: Value, out: Value, top: Value, left: Value) -> None:
        starts = [x + at_most(top + index, p.height - 1) * p.x.pitch + left * itemsize for index in range(LANES)]
        for index, vector in enumerate(simd.transposed([load(start, element, LANES) for start in starts])):
            with builder().if_then((left + index < p.width).llvm, likely=True):
                simd.store(out + (left + index) * p.out.pitch + top * itemsize, vector, p.height - top)

    def interleaver(height: int) -> Callable[..., None]:
        @unrolled
        def step(p: TransposeArguments, x: Value, out: Value, left: Value) -> None:
            rows = simd.joined([load(x + p.x.pitch * y + left * itemsize, element, LANES) for y in range(height)])
            for start in range(0, height * LANES, LANES):
                order = [at % height * LANES + at // height for at in range(start, start + LANES)]
                done = left * height + start
                simd.store(out + done * itemsize, rows.shuffle(order), p.width * height - done)

        def interleave(p: TransposeArguments, x: int, out: int) -> None:
            for left in range(0, p.width, LANES):
                step(p, x, out, left)

        return subroutine(interleave, inline=True)

    def deinterleaver(width: int) -> Callable[..., None]:
        @unrolled
        def step(p: TransposeArguments, x: Value, out: Value, top: Value) -> None:
            rows = load(x + top * width * itemsize, element, width * LANES)
            for left in range(width):
                column = rows.shuffle(range(left, width * LANES, width))
                simd.store(out + p.out.pitch * left + top * itemsize, column, p.height - top)

        def deinterleave(p: TransposeArguments, x: int, out: int) -> None:
            for top in range(0, p.height, LANES):
                step(p, x, out, top)

        return subroutine(deinterleave, inline=True)

    interleave_2, interleave_3, interleave_4 = map(interleaver, (2, 3, 4))
    deinterleave_2, deinterleave_3, deinterleave_4 = map(deinterleaver, (2, 3, 4))

    def kernel(p: TransposeArguments, first_row: int, stop_row: int, first_column: int, stop_column: int) -> None:
        interleaved = p.height if p.out.pitch == p.height * itemsize else 0
        deinterleaved = p.width if p.x.pitch == p.width * itemsize else 0
        for row in range(first_row, stop_row):
            for column in range(first_column, stop_column):
                x, out = find(p, row, column)
                if interleaved == 2:
                    interleave_2(p, x, out)
                elif interleaved == 3:
                    interleave_3(p, x, out)
                elif interleaved == 4:
                    interleave_4(p, x, out)
                elif deinterleaved == 2:
                    deinterleave_2(p, x, out)
                elif deinterleaved == 3:
                    deinterleave_3(p, x, out)
                elif deinterleaved == 4:
                    deinterleave_4(p, x, out)
                else:
                    for band in range(0, p.height, BAND):
                        for left in range(0, p.width, LANES):
                            for top in range(band, min(band + BAND, p.height), LANES):
                                square(p, x, out, top, left)

    return kernel
