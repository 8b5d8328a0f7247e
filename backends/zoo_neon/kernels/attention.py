"""Attention in blocks, with an online softmax as in FlashAttention, so that the scores are never all in memory.

Scores are computed transposed, with a query in each lane. So the softmax needs no sum across lanes, and only the
queries are ever transposed, once each.
"""

from collections.abc import Callable

import numpy as np

from zoo.graph import DType
from zoo_neon.contracts.products import (
    QUERY_BLOCK,
    SCORES_PITCH,
    Attention,
    AttentionArguments,
    AttentionScratch,
    Matrix,
)
from zoo_neon.cpu import LANES
from zoo_neon.kernels.amx_attention import amx_products
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.numba_internals import subroutine
from zoo_neon.kernels.operands import load_real, parameters_of
from zoo_neon.kernels.products import Product, clear, element, fill, multiplier, widener
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.functions import LOG2_E, exp2
from zoo_neon.vectors.simd import at_most, fma, load
from zoo_neon.vectors.values import F32, I64, Value

_LOWEST = float(np.finfo(np.float32).min)  # a peak of minus infinity would make NaN of a block that is all masked


def attention(spec: Attention) -> Callable[..., None]:
    take_queries, score, add_values = amx_products(spec.amx) if spec.amx else _vector_products(spec.dtype)
    softmax = _softmax(spec.biased, scales=bool(spec.amx))

    @unrolled
    def find_bias(p: AttentionArguments, head: Value, first_query: Value) -> Value:
        if not spec.biased:
            return head.like(0)
        return p.bias.start + load(p.bias.offsets + head * 8, I64) + first_query * p.bias.query_stride

    @unrolled
    def write(p: AttentionArguments, query: Value, at: Value, row: Value, channel: Value) -> None:
        sums = load(element(p.scratch.sums, query, at), F32, LANES)
        result = sums * (1.0 / load(p.scratch.totals + query * 4, F32))
        Writer(spec.epilogue, p.epilogue).tile([[result]], [row + query], channel + at, p.value_width - at)

    def kernel(p: AttentionArguments, first_block: int, stop_block: int, first_column: int, stop_column: int) -> None:
        s, blocks = p.scratch, (p.query_count + QUERY_BLOCK - 1) // QUERY_BLOCK
        for block in range(first_block, stop_block):
            head, first_query = block // blocks, block % blocks * QUERY_BLOCK
            matrix, channel, value_channel = head // p.heads, head % p.heads * p.width, head % p.heads * p.value_width
            row, queries = matrix * p.query_count + first_query, min(QUERY_BLOCK, p.query_count - first_query)
            for query in range(0, queries, LANES):
                fill(s.peaks + query * 4, _LOWEST)
                fill(s.totals + query * 4, 0.0)
            take_queries(p, row, queries, channel)
            clear(s.sums, queries)
            bias = find_bias(p, head % p.bias.heads, first_query)

            for key in range(0, p.key_count, p.key_block):
                key_row, keys = matrix * p.key_count + key, min(p.key_block, p.key_count - key)
                score(p, key_row, keys, channel, queries)
                for query in range(0, queries, LANES):
                    biases = bias + key * p.bias.key_stride + query * p.bias.query_stride
                    softmax(p, query * 4, keys, biases)
                add_values(p, key_row, keys, value_channel, queries)

            for query in range(queries):
                for at in range(0, p.value_width, LANES):
                    write(p, query, at, row, value_channel)

    return kernel


def _vector_products(dtype: DType) -> tuple[Callable[..., None], ...]:
    """Subroutines that take a block of queries, score a block of keys against it, and add those keys' values."""
    itemsize = dtype.storage.itemsize
    widen_keys, widen_values = widener(dtype, "y"), widener(dtype, "z")
    multiply = multiplier(lambda new, old, key, context: new)
    multiply_add = multiplier(lambda new, old, query, decays: fma(old, load(decays + query * 4, F32), new))

    @unrolled
    def transpose_queries(p: AttentionArguments, row: Value, last: Value, channel: Value, target: Value) -> None:
        addresses = [element(p.queries, at_most(row + lane, last), channel, itemsize) for lane in range(LANES)]
        scale, own = parameters_of(p.epilogue, "head").a, parameters_of(p.epilogue, "x")
        for index, vector in enumerate(simd.transposed([load_real(address, dtype, own) for address in addresses])):
            simd.store(target + index * SCORES_PITCH, vector * scale)

    def take_queries(p: AttentionArguments, row: int, queries: int, channel: int) -> None:
        for query in range(0, queries, LANES):
            for at in range(0, p.width, LANES):
                target = p.scratch.queries + at * SCORES_PITCH + query * 4
                transpose_queries(p, row + query, row + queries - 1, channel + at, target)

    def score(p: AttentionArguments, row: int, keys: int, channel: int, queries: int) -> None:
        s = p.scratch
        transposed_queries, scores = Matrix(s.queries, SCORES_PITCH), Matrix(s.scores, SCORES_PITCH)
        widen_keys(p.keys, row, channel, s.keys, keys, p.width, p.epilogue)
        multiply(Product(s.keys.start, s.keys.pitch, 4, transposed_queries, scores, keys, p.width, queries), 0)

    def add_values(p: AttentionArguments, row: int, keys: int, channel: int, queries: int) -> None:
        s = p.scratch
        widen_values(p.values, row, channel, s.values, keys, p.value_width, p.epilogue)
        multiply_add(Product(s.scores, 4, SCORES_PITCH, s.values, s.sums, queries, keys, p.value_width), s.decays)

    return tuple(subroutine(function, inline=True) for function in (take_queries, score, add_values))


def _softmax(biased: bool, scales: bool) -> Callable[..., None]:
    """A subroutine that turns one vector of queries' scores into exp(score - peak), and updates their statistics."""

    @unrolled
    def start(p: AttentionArguments, offset: Value) -> list[Value]:
        peak = load(p.scratch.peaks + offset, F32, LANES)
        return [peak, peak.like(0), parameters_of(p.epilogue, "head").a]

    @unrolled
    def raise_peak(peak: Value, address: Value, bias: Value, scale: Value) -> Value:
        score = load(address, F32, LANES)
        if scales:  # the queries were not
            score *= scale
        if biased:
            score += load(bias, F32, LANES)
        if scales or biased:
            simd.store(address, score)
        return simd.at_least(peak, score)

    higher = unrolled(simd.at_least)

    @unrolled
    def exponentiate(total: Value, address: Value, peak: Value) -> Value:
        weight = exp2((load(address, F32, LANES) - peak) * LOG2_E)
        simd.store(address, weight)
        return total + weight

    @unrolled
    def update(s: AttentionScratch, offset: Value, peak: Value, total: Value) -> None:
        decay = exp2((load(s.peaks + offset, F32, LANES) - peak) * LOG2_E)
        simd.store(s.totals + offset, fma(load(s.totals + offset, F32, LANES), decay, total))
        simd.store(s.decays + offset, decay)
        simd.store(s.peaks + offset, peak)

    def softmax(p: AttentionArguments, offset: int, keys: int, bias: int) -> None:
        s = p.scratch
        peak, total, scale = start(p, offset)
        other = peak  # two running maxima take turns, since one would wait on itself
        for key in range(keys):
            address = s.scores + key * SCORES_PITCH + offset
            peak, other = other, raise_peak(peak, address, bias + key * p.bias.key_stride, scale)
        peak = higher(peak, other)
        for key in range(keys):
            total = exponentiate(total, s.scores + key * SCORES_PITCH + offset, peak)
        update(s, offset, peak, total)

    return subroutine(softmax, inline=True)
