"""Layer norm, a few rows at a time, and group and instance norm, in three steps."""

from collections.abc import Callable

from zoo_neon.contracts.normalize import (
    CHUNK_PIXELS,
    ChunkMoments,
    GroupCoefficients,
    GroupNormArguments,
    LayerNorm,
    NormArguments,
    Rescale,
)
from zoo_neon.cpu import LANES
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.operands import load_real, parameters_of
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.functions import BINARY
from zoo_neon.vectors.simd import at_least, at_most, fma, load, where
from zoo_neon.vectors.values import F32, F64, Value

ROWS = 4  # whose sums do not wait for each other

Vectors = list[Value]  # one for each row


def layer_norm(spec: LayerNorm) -> Callable[..., None]:
    """Values are measured from their row's first, so that a flat row far from zero keeps its digits."""

    def values(p: NormArguments, rows: list[Value], at: Value | int, lanes: int = LANES) -> Vectors:
        start, parameters = p.x + at * spec.dtype.storage.itemsize, parameters_of(p.epilogue, "x", lanes)
        return [load_real(start + row * p.pitch, spec.dtype, parameters, lanes) for row in rows]

    def centred(p: NormArguments, rows: list[Value], at: Value, *centres: Vectors) -> Vectors:
        vectors = values(p, rows, at)
        for centre in centres:
            vectors = [vector - own for vector, own in zip(vectors, centre, strict=True)]
        return vectors

    def inside(p: NormArguments, at: Value, vector: Value) -> Value:
        return where(simd.first_lanes(p.channels - at, LANES), vector, 0.0) if spec.epilogue.ragged else vector

    @unrolled
    def start(p: NormArguments, row: Value, last: Value) -> tuple[list[Value], Vectors, Vectors]:
        rows = [at_most(row + index, last) for index in range(ROWS)]
        return (
            rows,
            [first.shuffle([0] * LANES) for first in values(p, rows, 0, 1)],
            [simd.constant(F32, 0, LANES)] * ROWS,
        )

    @unrolled
    def add_values(sums: Vectors, p: NormArguments, rows: list[Value], at: Value, firsts: Vectors) -> Vectors:
        return [total + inside(p, at, x) for total, x in zip(sums, centred(p, rows, at, firsts), strict=True)]

    @unrolled
    def add_squares(
        sums: Vectors, p: NormArguments, rows: list[Value], at: Value, firsts: Vectors, means: Vectors
    ) -> Vectors:
        deviations = [inside(p, at, x) for x in centred(p, rows, at, firsts, means)]
        return [fma(x, x, total) for total, x in zip(sums, deviations, strict=True)]

    @unrolled
    def averages(sums: Vectors, count: Value) -> Vectors:
        share = 1.0 / count.convert("sitofp", F32)
        return [simd.across_lanes(total, BINARY["add"]) * share for total in sums]

    @unrolled
    def inverse_deviations(p: NormArguments, variances: Vectors) -> Vectors:
        epsilon = parameters_of(p.epilogue, "head", 1).a
        roots = [simd.lanewise("sqrt", variance.shuffle([0]) + epsilon) for variance in variances]
        return [(1.0 / root).shuffle([0] * LANES) for root in roots]

    @unrolled
    def write(
        p: NormArguments, rows: list[Value], at: Value, firsts: Vectors, means: Vectors, factors: Vectors
    ) -> None:
        scale, shift = load(p.scale + at * 4, F32, LANES), load(p.shift + at * 4, F32, LANES)
        deviations = centred(p, rows, at, firsts, means)
        results = [[fma(x * factor, scale, shift)] for x, factor in zip(deviations, factors, strict=True)]
        Writer(spec.epilogue, p.epilogue).run(results, rows[0], rows[-1] - rows[0] + 1, at, p.channels - at)

    def kernel(p: NormArguments, first_row: int, stop_row: int, first_column: int, stop_column: int) -> None:
        for row in range(first_row, stop_row, ROWS):
            rows, firsts, sums = start(p, row, stop_row - 1)
            squares = sums
            for at in range(0, p.channels, LANES):
                sums = add_values(sums, p, rows, at, firsts)
            means = averages(sums, p.channels)
            for at in range(0, p.channels, LANES):
                squares = add_squares(squares, p, rows, at, firsts, means)
            factors = inverse_deviations(p, averages(squares, p.channels))
            for at in range(0, p.channels, LANES):
                write(p, rows, at, firsts, means, factors)

    return kernel


@unrolled
def find_chunk(p: GroupNormArguments, chunk: Value) -> list[Value]:
    """Its map, and its first and stop pixels in the batch."""
    map_number = chunk / p.chunks
    first = map_number * p.pixels + (chunk - map_number * p.chunks) * CHUNK_PIXELS
    return [map_number, first, at_most(first + CHUNK_PIXELS, (map_number + 1) * p.pixels)]


def _load(spec: ChunkMoments | Rescale, p: NormArguments, pixel: Value, channel: Value) -> Value:
    address = p.x + pixel * p.pitch + channel * spec.dtype.storage.itemsize
    return load_real(address, spec.dtype, parameters_of(p.epilogue, "x", spec.lanes), spec.lanes)


def _moment(p: GroupNormArguments, chunk: Value, order: int, channel: Value) -> Value:
    return p.moments + ((chunk * 2 + order) * p.padded + channel) * 8


def _coefficient(p: GroupNormArguments, map_number: Value, index: int, channel: Value) -> Value:
    return p.coefficients + ((map_number * 3 + index) * p.padded + channel) * 4


def chunk_moments(spec: ChunkMoments) -> Callable[..., None]:
    """In float64, where the mean square less the squared mean still has all of float32's digits."""
    lanes = spec.lanes

    @unrolled
    def zeros() -> list[Value]:
        return [simd.constant(F64, 0, lanes)] * 2

    @unrolled
    def accumulate(moments: list[Value], p: GroupNormArguments, pixel: Value, channel: Value) -> list[Value]:
        x = _load(spec, p.norm, pixel, channel).convert("fpext", F64)
        return [moments[0] + x, fma(x, x, moments[1])]

    @unrolled
    def save(moments: list[Value], p: GroupNormArguments, chunk: Value, channel: Value) -> None:
        for order, moment in enumerate(moments):
            simd.store(_moment(p, chunk, order, channel), moment)

    def kernel(p: GroupNormArguments, first_chunk: int, stop_chunk: int, first_column: int, stop_column: int) -> None:
        for chunk in range(first_chunk, stop_chunk):
            _, first, stop = find_chunk(p, chunk)
            for channel in range(0, p.norm.channels, lanes):
                moments = zeros()
                for pixel in range(first, stop):
                    moments = accumulate(moments, p, pixel, channel)
                save(moments, p, chunk, channel)

    return kernel


def group_coefficients(spec: GroupCoefficients) -> Callable[..., None]:
    @unrolled
    def read_moments(p: GroupNormArguments, chunk: Value, channel: Value) -> list[Value]:
        return [load(_moment(p, chunk, order, channel), F64) for order in range(2)]

    @unrolled
    def save(p: GroupNormArguments, map_number: Value, channel: Value, mean: Value, variance: Value) -> None:
        constants = p.norm.scale + channel * 4, p.norm.shift + channel * 4
        scale, shift = (load(address, F32).splat(1).convert("fpext", F64) for address in constants)
        epsilon = parameters_of(p.norm.epilogue, "head", 1).a.convert("fpext", F64)
        factor = scale / simd.lanewise("sqrt", epsilon + at_least(variance, 0.0))
        rounded_mean = mean.convert("fptrunc", F32).convert("fpext", F64)
        for index, value in enumerate((rounded_mean, factor, shift + factor * (rounded_mean - mean))):
            simd.store(_coefficient(p, map_number, index, channel), value.convert("fptrunc", F32))

    def kernel(p: GroupNormArguments, first_map: int, stop_map: int, first_group: int, stop_group: int) -> None:
        for map_number in range(first_map, stop_map):
            for first in range(first_group * p.group, stop_group * p.group, p.group):
                total, squares = 0.0, 0.0
                for chunk in range(map_number * p.chunks, (map_number + 1) * p.chunks):
                    for channel in range(first, first + p.group):
                        moments = read_moments(p, chunk, channel)
                        total, squares = total + moments[0], squares + moments[1]
                mean = total / (p.pixels * p.group)
                for channel in range(first, first + p.group):
                    save(p, map_number, channel, mean, squares / (p.pixels * p.group) - mean * mean)

    return kernel


def rescale(spec: Rescale) -> Callable[..., None]:
    lanes = spec.lanes

    @unrolled
    def write(p: GroupNormArguments, map_number: Value, pixel: Value, channel: Value) -> None:
        mean, factor, shift = (load(_coefficient(p, map_number, index, channel), F32, lanes) for index in range(3))
        result = fma(_load(spec, p.norm, pixel, channel) - mean, factor, shift)
        Writer(spec.epilogue, p.norm.epilogue, lanes).tile([[result]], [pixel], channel, p.norm.channels - channel)

    def kernel(p: GroupNormArguments, first_chunk: int, stop_chunk: int, first_column: int, stop_column: int) -> None:
        for chunk in range(first_chunk, stop_chunk):
            map_number, first, stop = find_chunk(p, chunk)
            for pixel in range(first, stop):
                for channel in range(0, p.norm.channels, lanes):
                    write(p, map_number, pixel, channel)

    return kernel
