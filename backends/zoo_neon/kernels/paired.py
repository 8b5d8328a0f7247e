"""Turns a tile of paired sums into real results."""

from zoo_neon.contracts.balance import ROW_SCALE, ROW_TERM
from zoo_neon.contracts.gemm import GemmArguments
from zoo_neon.cpu import LANES
from zoo_neon.instructions.base import Tile
from zoo_neon.instructions.paired import Paired
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import fma, load
from zoo_neon.vectors.values import F32, Value, builder

VECTOR_BYTES = LANES * 4


def unbalanced(p: GemmArguments, tile: Tile, rows: list[Value], count: Value, panel: Value, channel: Value) -> Tile:
    """`rows` are the addresses of the tile's balanced rows, of which `count` exist."""
    vectors = len(tile[0])
    terms = [load(row + ROW_TERM, F32) for row in rows]
    tile = [[total - term for total in totals] for totals, term in zip(tile, terms, strict=True)]
    has_plain_rows = simd.is_nan(sum(terms[1:], terms[0]))
    tile = simd.branch(has_plain_rows, lambda: _with_plain_rows(p, tile, rows[0], count, panel), lambda: tile)

    scales, biases = (_load(values + channel * 4, vectors) for values in (p.output_scales, p.epilogue.bias))
    results = []
    for row, totals in zip(rows, tile, strict=True):
        row_scale = load(row + ROW_SCALE, F32)
        results.append([fma(x * scale, row_scale, bias) for x, scale, bias in zip(totals, scales, biases, strict=True)])
    return results


def _with_plain_rows(p: GemmArguments, tile: Tile, first_row: Value, count: Value, panel: Value) -> Tile:
    """Sums again, without pairs, each row that could not be balanced. They are rare, so the tile waits in memory."""
    vectors = len(tile[0])
    row_bytes = vectors * VECTOR_BYTES
    memory = simd.stack_memory(len(tile) * row_bytes)
    for index, totals in enumerate(tile):
        _store(memory + index * row_bytes, totals)
    with simd.loop(simd.at_most(count, len(tile))) as number:
        row, sums = first_row + number * p.source.pitch, memory + number * row_bytes
        with builder().if_then(simd.is_nan(load(row + ROW_TERM, F32)).llvm):
            _store(sums, [total.like(0) for total in tile[0]])
            with simd.loop(p.words) as word:
                totals = _load(sums, vectors)
                products = [total.like(0) for total in totals]
                for place in range(Paired.depth):
                    at = word * Paired.depth + place
                    x, weights = load(row + at * 4, F32), _load(panel + at * row_bytes, vectors)
                    products = [fma(w, x, part) for w, part in zip(weights, products, strict=True)]
                _store(sums, [total + part for total, part in zip(totals, products, strict=True)])
    return [_load(memory + index * row_bytes, vectors) for index in range(len(tile))]


def _load(address: Value, vectors: int) -> list[Value]:
    return [load(address + v * VECTOR_BYTES, F32, LANES) for v in range(vectors)]


def _store(address: Value, vectors: list[Value]) -> None:
    for v, vector in enumerate(vectors):
        simd.store(address + v * VECTOR_BYTES, vector)
