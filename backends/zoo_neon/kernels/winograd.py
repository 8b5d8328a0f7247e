"""The transforms on either side of Winograd's matrix products."""

from collections.abc import Callable, Iterator, Sequence

from zoo.backend import Matrix
from zoo.graph import DType
from zoo_neon.contracts.winograd import (
    EXACT_TRANSFORMS,
    ExactTransform,
    WinogradInput,
    WinogradInputArguments,
    WinogradOutput,
    WinogradOutputArguments,
)
from zoo_neon.cpu import LANES
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.indirection import locate
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import load_wide, sums_of
from zoo_neon.vectors.simd import fma, load
from zoo_neon.vectors.values import I8, I16, Value


def winograd_input(spec: WinogradInput) -> Callable[..., None]:
    matrix, itemsize = spec.tiling.matrices(spec.dtype).input, spec.dtype.storage.itemsize
    positions, out_itemsize = len(matrix) ** 2, 2 if spec.dtype == DType.U8 else 4
    lanes = LANES * 4 // out_itemsize

    def load_inputs(address: Value) -> Value:
        if spec.dtype == DType.U8:
            return load(address, I8, lanes).convert("zext", I16)
        return load_wide(address, spec.dtype)

    @unrolled
    def find(p: WinogradInputArguments, tile: Value) -> list[Value]:
        return [locate(p.source, tile, index) for index in range(positions)]

    @unrolled
    def transform(p: WinogradInputArguments, pixels: list[Value], out: Value, channel: Value) -> None:
        for first, line in _both_ways(matrix, lambda index: load_inputs(pixels[index] + channel * itemsize)):
            for position, value in enumerate(line, first):
                simd.store(out + channel * out_itemsize + position * p.position_stride, value)

    def kernel(p: WinogradInputArguments, first_tile: int, stop_tile: int, first: int, stop: int) -> None:
        for tile in range(first_tile, stop_tile):
            pixels, out = find(p, tile), p.out + (tile - first_tile) * p.tile_pitch
            for channel in range(first, stop, lanes):
                transform(p, pixels, out, channel)

    return kernel


def winograd_output(spec: WinogradOutput) -> Callable[..., None]:
    dtype = spec.epilogue.dtype
    matrix, sums, pixels = spec.tiling.matrices(dtype).output, sums_of(dtype), spec.tiling.side**2

    @unrolled
    def transform(p: WinogradOutputArguments, tile: Value, products: Value, channel: Value, count: Value) -> None:
        writer, bias = Writer(spec.epilogue, p.epilogue), load(p.epilogue.bias + channel * 4, sums, LANES)
        for first, line in _both_ways(matrix, lambda index: load(products + index * p.position_stride, sums, LANES)):
            if dtype == DType.U8:
                line = [_without_gain(value, EXACT_TRANSFORMS[spec.tiling.side]) for value in line]
            targets = [simd.table_entry(p.targets, tile * pixels + first + column) for column in range(len(line))]
            writer.tile([[value + bias] for value in line], targets, channel, count)

    def kernel(p: WinogradOutputArguments, first_tile: int, stop_tile: int, first: int, stop: int) -> None:
        for tile in range(first_tile, stop_tile):
            products = p.products + (tile - first_tile) * p.tile_pitch
            for channel in range(first, stop, LANES):
                transform(p, tile, products + (channel - first) * 4, channel, stop - channel)

    return kernel


def _without_gain(sums: Value, transform: ExactTransform) -> Value:
    odd_part = transform.gain >> transform.spare_bits
    return (sums * pow(odd_part, -1, 2**32)) >> transform.spare_bits


def _both_ways(matrix: Matrix, element: Callable[[int], Value]) -> Iterator[tuple[int, list[Value]]]:
    """matrix @ square @ matrix.T, a row at a time so that few registers are live, with its first result's index."""
    side = len(matrix[0])
    columns = [_times(matrix, [element(row * side + column) for row in range(side)]) for column in range(side)]
    for row, values in enumerate(zip(*columns, strict=True)):
        yield row * len(matrix), _times(matrix, values)


def _times(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    results = []
    for row in matrix:
        terms = [(factor, x) for factor, x in zip(row, values, strict=True) if factor]
        terms.sort(key=lambda term: term[0] != 1)  # a first factor of 1 needs no multiply
        (factor, x), *others = terms
        total = x * factor
        for factor, x in others:
            total = fma(x, factor, total)
        results.append(total)
    return results
