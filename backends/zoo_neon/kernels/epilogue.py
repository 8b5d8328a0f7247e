"""How every kernel ends: requantize, activate, add the residual, round and store, all from registers.

A few vectors at a time are joined into a long one. Their instructions then alternate, so that none waits for the one
before it, and their bytes can be packed together.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from zoo.graph import DType
from zoo_neon.contracts.epilogue import TAIL_ROLES, Epilogue, EpilogueArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.operands import parameters_of, scaled, unscaled
from zoo_neon.kernels.requantizing import levels_of
from zoo_neon.vectors import simd
from zoo_neon.vectors.functions import BINARY, UNARY
from zoo_neon.vectors.levels import clipped_bytes, nearest_level, stored_bytes
from zoo_neon.vectors.numbers import ROUNDER, load_wide, narrow
from zoo_neon.vectors.simd import at_most, load, where
from zoo_neon.vectors.values import F32, Value

TOGETHER = 4  # vectors, whose bytes fill one


class _Result(NamedTuple):
    """One vector of a tile."""

    value: Value  # real, or integer sums
    row: int
    out: Value
    residual: Value
    channel: Value
    remaining: Value  # the channels that exist, from that one on


class Writer:
    """Emits an `Epilogue`."""

    def __init__(self, spec: Epilogue, arguments: EpilogueArguments, lanes: int = LANES) -> None:
        self.spec, self.arguments, self.lanes = spec, arguments, lanes
        self.itemsize = spec.dtype.storage.itemsize

    def prefetch(self, first: Value, channel: Value, count: int, pixels: int = 1) -> None:
        """Prefetches `count` channels of the output and the residual, for neighbouring pixels."""
        for out, residual in self._addresses_from(first, channel, pixels):
            for offset in range(0, count * self.itemsize, simd.CACHE_LINE):
                simd.prefetch(out + offset, write=True)
                if self.spec.residual:
                    simd.prefetch(residual + offset)

    def tile(self, values: Sequence[Sequence[Value]], pixels: Sequence[Value], channel: Value, count: Value) -> None:
        """Rows of vectors, from `channel` on, of which `count` exist. A negative pixel's row is dropped."""
        rows = [self._unless(pixel < 0, self._addresses(pixel, channel)) for pixel in pixels]
        self.rows(values, rows, channel, count)

    def run(self, values: Sequence[Sequence[Value]], first: Value, pixels: Value, channel: Value, count: Value) -> None:
        """As `tile`, for neighbours, of which `pixels` exist. Their addresses take far fewer instructions."""
        addresses = self._addresses_from(first, channel, len(values))
        rows = [self._unless(pixels <= index, own) if index else own for index, own in enumerate(addresses)]
        self.rows(values, rows, channel, count)

    def rows(
        self, values: Sequence[Sequence[Value]], addresses: Sequence[Sequence[Value]], channel: Value, count: Value
    ) -> None:
        """As `tile`, given where each row's output and residual are."""
        results = []
        for row, (vectors, (out, residual)) in enumerate(zip(values, addresses, strict=True)):
            for index, value in enumerate(vectors):
                start, offset = index * self.lanes, index * self.lanes * self.itemsize
                results.append(_Result(value, row, out + offset, residual + offset, channel + start, count - start))
        for first in range(0, len(results), TOGETHER):
            self._finish(results[first : first + TOGETHER])

    def _unless(self, dropped: Value, addresses: Sequence[Value]) -> Sequence[Value]:
        return [where(dropped, self.arguments.discard, address) for address in addresses]

    def _addresses_from(self, first: Value, channel: Value, pixels: int) -> list[Sequence[Value]]:
        (out, residual), p = self._addresses(first, channel), self.arguments
        return list(
            zip(simd.spaced(out, p.out_pitch, pixels), simd.spaced(residual, p.residual_pitch, pixels), strict=True)
        )

    def _addresses(self, pixel: Value, channel: Value) -> tuple[Value, Value]:
        p, offset = self.arguments, channel * self.itemsize
        return p.out + pixel * p.out_pitch + offset, p.residual + pixel * p.residual_pitch + offset

    def _finish(self, results: Sequence[_Result]) -> None:
        spec, role = self.spec, "head"
        values = [x.value for x in results]
        if not values[0].is_float:
            values = levels_of(values, [x.channel for x in results], spec, self.arguments)
        value = simd.joined(values)
        if spec.before:
            value, role = self._activated(spec.before, "before", self._rounded(value, role)), "before"
        if spec.residual:
            wide = simd.joined([load_wide(x.residual, spec.dtype, self.lanes) for x in results])
            parameters = self._parameters("residual", value)
            other = scaled(unscaled(wide, spec.dtype, parameters), spec.dtype, parameters)
            value, role = self._rounded(value, role) + other, "add"
        if spec.after:
            value, role = self._activated(spec.after, "after", self._rounded(value, role)), "after"
        constants = self.arguments.tail
        for step, own_role in zip(spec.tail, TAIL_ROLES, strict=False):
            value, role = self._rounded(value, role), own_role
            if step.operand == "none":
                value = self._activated(step.function, role, value)
                continue
            if step.operand == "scalar":
                other = value.like(load(constants, F32))
            else:
                other = simd.joined([load(constants + x.channel * 4, F32, self.lanes) for x in results])
            value = BINARY[step.function](*((other, value) if step.constant_first else (value, other)))
            constants += self.arguments.tail_pitch
        if spec.dtype == DType.U8:
            self._store_bytes(value, self._parameters(role, value), results)
        else:
            for index, x in enumerate(results):
                self._store(narrow(simd.piece(value, index, self.lanes), spec.dtype), x)

    def _store_bytes(self, value: Value, p: Any, results: Sequence[_Result]) -> None:
        """Neighbours in a row share a store."""
        levels = nearest_level(value * p.inverse_scale) if value.is_float else value
        stored, start = stored_bytes(levels, p.zero_points), 0
        if self.spec.clips:
            stored = clipped_bytes(stored, p.lowest, p.highest)
        for _, neighbours in groupby(results, lambda x: x.row):
            first, *others = neighbours
            stop = start + (1 + len(others)) * self.lanes
            self._store(stored.shuffle(range(start, stop)), first)
            start = stop

    def _store(self, stored: Value, result: _Result) -> None:
        simd.store(result.out, stored, result.remaining if self.spec.ragged else None)

    def _parameters(self, role: str, like: Value) -> Any:
        return parameters_of(self.arguments, role, like.lanes)

    def _activated(self, function: str, role: str, value: Value) -> Value:
        parameters = self._parameters(role, value)
        return UNARY[function](value, parameters.a, parameters.b)

    def _rounded(self, value: Value, role: str) -> Value:
        """Every quantized tensor rounds, fused or not."""
        if self.spec.dtype != DType.U8:
            return value
        p = self._parameters(role, value)
        level = value * p.inverse_scale if value.is_float else value.convert("sitofp", F32)
        level = at_most(where(level > p.low, level, p.low), p.high)  # NaN becomes the lowest
        return (level + ROUNDER - ROUNDER if value.is_float else level) * p.scale  # which never gives a negative zero
