"""The transforms on either side of Winograd's matrix products."""

from collections.abc import Callable, Iterator, Sequence

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import (
    Matrix,
    WinogradInput,
    WinogradInputArguments,
    WinogradOutput,
    WinogradOutputArguments,
)
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.numbers import load_wide, locate
from zoo_neon.kernels.simd import fma, load
from zoo_neon.kernels.staging import F32, Value, unrolled


def winograd_input(spec: WinogradInput) -> Callable[..., None]:
    side, size = len(spec.transform[0]), spec.dtype.storage.itemsize

    @unrolled
    def find(p: WinogradInputArguments, tile: Value) -> list[Value]:
        return [locate(p.source, tile, index) for index in range(side * side)]

    @unrolled
    def transform(p: WinogradInputArguments, pixels: list[Value], tile: Value, channel: Value) -> None:
        out = p.out + tile * p.tile_pitch + channel * 4
        values = _both_ways(spec.transform, lambda index: load_wide(pixels[index] + channel * size, spec.dtype))
        for position, value in values:
            simd.store(out + position * p.position_stride, value)

    def kernel(p: WinogradInputArguments, first_tile: int, stop_tile: int, first: int, stop: int) -> None:
        for tile in range(first_tile, stop_tile):
            pixels = find(p, tile)
            for channel in range(first, stop, LANES):
                transform(p, pixels, tile, channel)

    return kernel


def winograd_output(spec: WinogradOutput) -> Callable[..., None]:
    pixels = len(spec.transform) ** 2

    @unrolled
    def transform(p: WinogradOutputArguments, tile: Value, products: Value, channel: Value, count: Value) -> None:
        finisher, bias = Finisher(spec.finish, p.finish), load(p.finish.bias + channel * 4, F32, LANES)
        values = _both_ways(spec.transform, lambda index: load(products + index * p.position_stride, F32, LANES))
        for pixel, value in values:
            finisher.tile([[value + bias]], [simd.table_entry(p.targets, tile * pixels + pixel)], channel, count)

    def kernel(p: WinogradOutputArguments, first_tile: int, stop_tile: int, first: int, stop: int) -> None:
        for tile in range(first_tile, stop_tile):
            for channel in range(first, stop, LANES):
                transform(p, tile, p.products + tile * p.tile_pitch + (channel - first) * 4, channel, stop - channel)

    return kernel


def _both_ways(matrix: Matrix, element: Callable[[int], Value]) -> Iterator[tuple[int, Value]]:
    """matrix @ square @ matrix.T with each result's index, emitted a row at a time so that few registers are live."""
    side = len(matrix[0])
    columns = [_times(matrix, [element(row * side + column) for row in range(side)]) for column in range(side)]
    for row, values in enumerate(zip(*columns, strict=True)):
        yield from enumerate(_times(matrix, values), row * len(matrix))


def _times(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    results = []
    for row in matrix:
        terms = sorted(((factor, x) for factor, x in zip(row, values, strict=True) if factor), key=lambda t: t[0] != 1)
        total = terms[0][1] * terms[0][0]  # free when the factor is 1
        for factor, x in terms[1:]:
            total = fma(x, factor, total)
        results.append(total)
    return results
