"""Attention's two products on AMX, for bf16. The softmax between them stays in float32."""

from collections.abc import Callable

from zoo.graph import DType
from zoo_neon.contracts.products import QUERY_BLOCK, SCORES_PITCH, AttentionArguments
from zoo_neon.instructions.amx import SIDE, SUMS_PITCH, Amx
from zoo_neon.instructions.tile_registers import ROW_BYTES, STATE_BYTES, TILE_BYTES, TILE_ROWS
from zoo_neon.kernels.numba_internals import subroutine
from zoo_neon.kernels.products import element
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import at_most, fma, load, where
from zoo_neon.vectors.values import F32, I16, I32, Value

_STEP_BYTES = 2 * TILE_BYTES
_IN_TWO_PIECES = Amx(DType.F32, pieces=2)  # one bf16 would round the probabilities by more than the result may be off


def _in_pairs(even: Value, odd: Value) -> Value:
    """Two keys' bf16, side by side in each 32-bit lane."""
    return even.shuffle([lane // 2 + lane % 2 * TILE_ROWS for lane in range(2 * TILE_ROWS)], odd).view(I32, TILE_ROWS)


def amx_products(amx: Amx) -> tuple[Callable[..., None], ...]:
    """Subroutines, as `attention` has them for vectors. Queries and values take the place of weights."""
    configure = unrolled(lambda s: amx.registers(s.tiles).configure())
    release = unrolled(lambda s: amx.registers(s.tiles).release())
    clear = unrolled(lambda s: amx.clear(amx.registers(s.tiles)))
    multiply = unrolled(lambda s, x, pitch, weights: amx.step(amx.registers(s.tiles), x, pitch, weights, height=2))
    store = unrolled(lambda s, sums, pitch: amx.store(amx.registers(s.tiles), sums, pitch))

    @unrolled
    def pack_queries(p: AttentionArguments, row: Value, last: Value, channel: Value, count: Value, tile: Value) -> None:
        addresses = [element(p.queries, at_most(row + lane, last), channel, 2) for lane in range(TILE_ROWS)]
        words = [amx.load_word(address, count)[0].view(I32, TILE_ROWS) for address in addresses]
        for index, vector in enumerate(simd.transposed(words)):
            simd.store(tile + index * ROW_BYTES, vector)

    @unrolled
    def stage_key(p: AttentionArguments, row: Value, channel: Value, count: Value, target: Value) -> None:
        simd.store(target, amx.load_word(element(p.keys, row, channel, 2), count)[0])

    @unrolled
    def pack_values(p: AttentionArguments, row: Value, stop: Value, channel: Value, target: Value) -> None:
        """Of two keys. Those from `stop` on are zeros."""

        def values(row: Value) -> Value:
            return where(row < stop, load(element(p.values, at_most(row, stop - 1), channel, 2), I16, TILE_ROWS), 0)

        simd.store(target, _in_pairs(values(row), values(row + 1)))

    @unrolled
    def stage_probabilities(scores: Value, keys: Value, target: Value, pitch: Value) -> None:
        """Of a tile of queries and a word of keys, of which so many exist."""
        rows = [where(keys > key, load(scores + key * SCORES_PITCH, F32, TILE_ROWS), 0) for key in range(SIDE)]
        for index, piece in enumerate(zip(*map(_IN_TWO_PIECES.split_inputs, rows), strict=True)):
            for query, word in enumerate(simd.transposed(list(map(_in_pairs, piece[::2], piece[1::2])))):
                simd.store(target + pitch * query + index * ROW_BYTES, word)

    @unrolled
    def merge(p: AttentionArguments, new: Value, query: Value, column: Value) -> None:
        address, decay = element(p.scratch.sums, query, column), load(p.scratch.decays + query * 4, F32)
        simd.store(address, fma(load(address, F32, SIDE), decay, load(new, F32, SIDE)))

    def take_queries(p: AttentionArguments, row: int, queries: int, channel: int) -> None:
        words = (p.width + SIDE - 1) // SIDE
        for query in range(0, queries, TILE_ROWS):
            tile = p.scratch.queries + query // SIDE * words * _STEP_BYTES + query % SIDE // TILE_ROWS * TILE_BYTES
            for word in range(words):
                at = word * SIDE
                pack_queries(p, row + query, row + queries - 1, channel + at, p.width - at, tile + word * _STEP_BYTES)

    def score(p: AttentionArguments, row: int, keys: int, channel: int, queries: int) -> None:
        s, words = p.scratch, (p.width + SIDE - 1) // SIDE
        for key in range(keys):
            for at in range(0, p.width, SIDE):
                stage_key(p, row + key, channel + at, p.width - at, s.keys.start + key * s.keys.pitch + at * 2)
        configure(s)
        for query in range(0, queries, SIDE):
            weights = s.queries + query // SIDE * words * _STEP_BYTES
            for key in range(0, keys, SIDE):
                clear(s)
                for word in range(words):
                    inputs = s.keys.start + key * s.keys.pitch + word * ROW_BYTES
                    multiply(s, inputs, s.keys.pitch, weights + word * _STEP_BYTES)
                store(s, s.scores + (key * QUERY_BLOCK + query) * 4, SCORES_PITCH)

    def add_values(p: AttentionArguments, row: int, keys: int, channel: int, queries: int) -> None:
        s, words = p.scratch, (keys + SIDE - 1) // SIDE
        staged, pitch, new = s.probabilities.start, s.probabilities.pitch, s.tiles + STATE_BYTES
        for at in range(0, p.value_width, TILE_ROWS):
            tile = s.values.start + at // SIDE * words * _STEP_BYTES + at % SIDE // TILE_ROWS * TILE_BYTES
            for key in range(0, words * SIDE, 2):
                target = tile + key // SIDE * _STEP_BYTES + key % SIDE // 2 * ROW_BYTES
                pack_values(p, row + key, row + keys, channel + at, target)
        for first in range(0, queries, SIDE):
            stop = min(first + SIDE, queries)
            for query in range(first, stop, TILE_ROWS):
                for word in range(words):
                    scores = s.scores + (word * SIDE * QUERY_BLOCK + query) * 4
                    target = staged + (query - first) * pitch + 2 * word * ROW_BYTES
                    stage_probabilities(scores, keys - word * SIDE, target, pitch)
            for column in range(0, p.value_width, SIDE):
                weights = s.values.start + column // SIDE * words * _STEP_BYTES
                clear(s)
                for piece in range(2 * words):
                    multiply(s, staged + piece * ROW_BYTES, pitch, weights + piece // 2 * _STEP_BYTES)
                store(s, new, SUMS_PITCH)
                for query in range(first, stop):
                    merge(p, new + (query - first) * SUMS_PITCH, query, column)
        release(s)

    return tuple(subroutine(function, inline=True) for function in (take_queries, score, add_values))
