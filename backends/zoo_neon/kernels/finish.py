"""How every kernel ends: requantize, activate, add the residual, round and store, all from registers."""

from collections.abc import Callable, Sequence

from zoo.graph import DType
from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import EDGES, Finish, FinishArguments
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.functions import ROUNDER, UNARY
from zoo_neon.kernels.numbers import edge, high_product, load_real, narrow
from zoo_neon.kernels.simd import at_least, at_most, clamp, load, where
from zoo_neon.kernels.staging import F32, I32, Value


class Finisher:
    def __init__(self, spec: Finish, arguments: FinishArguments, lanes: int = LANES) -> None:
        self.spec, self.arguments, self.lanes = spec, arguments, lanes
        self.size = spec.dtype.storage.itemsize
        self.edges = {name: edge(arguments.edges, name, lanes) for name in EDGES}

    def fetch(self, pixel: Value, channel: Value, count: int) -> None:
        """Starts the trip of what finishing these channels will touch, so that arithmetic hides it."""
        out, residual = self._addresses(pixel, channel)
        for line in range(0, count * self.size, simd.LINE):
            simd.prefetch(out + line, write=True)
            if self.spec.residual:
                simd.prefetch(residual + line)

    def tile(self, values: Sequence[Sequence[Value]], pixels: Sequence[Value], channel: Value, count: Value) -> None:
        """Rows of vectors, from `channel` on, of which `count` exist. A negative pixel's row is dropped."""
        rows = [
            [where(pixel < 0, self.arguments.spill, at) for at in self._addresses(pixel, channel)] for pixel in pixels
        ]
        for index, column in enumerate(zip(*values, strict=True)):
            start, offset = index * LANES, index * LANES * self.size
            requantize = None if column[0].is_float else self._requantizer(channel + start)
            for value, (out, residual) in zip(column, rows, strict=True):
                self.vector(requantize(value) if requantize else value, out + offset, residual + offset, count - start)

    def vector(self, value: Value, out: Value, residual: Value, count: Value) -> None:
        """`value` is real, or else requantized sums."""
        spec, edges, last = self.spec, self.edges, "head"
        if spec.before:
            value, last = UNARY[spec.before](self._rounded(value, last), *edges["before"][:2]), "before"
        if spec.residual:
            other = load_real(residual, spec.dtype, edges["residual"], self.lanes)
            value, last = self._rounded(value, last) + other, "add"
        if spec.after:
            value, last = UNARY[spec.after](self._rounded(value, last), *edges["after"][:2]), "after"
        if spec.dtype == DType.U8:  # only the low byte is stored, so the rounder's bits may stay
            steps = self._steps_plus_rounder(value, last).view(I32) if value.is_float else value
            value = steps + edges[last].offset.convert("fptosi", I32)
        simd.store(out, narrow(value, spec.dtype), count if spec.ragged else None)

    def _addresses(self, pixel: Value, channel: Value) -> tuple[Value, Value]:
        p, offset = self.arguments, channel * self.size
        return p.out + pixel * p.out_pitch + offset, p.residual + pixel * p.residual_pitch + offset

    def _rounded(self, value: Value, name: str) -> Value:
        """Every quantized edge rounds, fused or not."""
        if self.spec.dtype != DType.U8:
            return value
        steps = self._steps_plus_rounder(value, name) - ROUNDER if value.is_float else value.convert("sitofp", F32)
        return steps * self.edges[name].scale

    def _steps_plus_rounder(self, real: Value, name: str) -> Value:
        constants = self.edges[name]
        steps = real * constants.inverse_scale
        return at_most(where(steps > constants.low, steps, constants.low), constants.high) + ROUNDER  # NaN is `low`

    def _requantizer(self, channel: Value) -> Callable[[Value], Value]:
        """`zoo.graph.requantize`, for one vector of channels."""
        multiplier, shift = (
            load(at + channel * 4, I32, LANES) for at in (self.arguments.multipliers, self.arguments.shifts)
        )
        low, high = (bound.convert("fptosi", I32) for bound in (self.edges["head"].low, self.edges["head"].high))
        right = at_least(shift, 0) if self.spec.amplifies else shift
        half = (
            where(shift > 0, shift.like(1) << at_least(shift - 1, 0), 0)
            if self.spec.amplifies
            else shift.like(1) << shift - 1
        )

        def requantize(sums: Value) -> Value:
            if self.spec.amplifies:
                sums = where(shift < 0, clamp(sums, -(1 << 20), 1 << 20) << (right - shift), sums)
            product = high_product(sums, multiplier)
            if self.spec.signed:  # halves round away from zero
                product += where(shift > 0, product >> 31, 0) if self.spec.amplifies else product >> 31
            return clamp((product + half) >> right, low, high)

        return requantize
