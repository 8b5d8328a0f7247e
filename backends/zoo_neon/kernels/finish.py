"""How every kernel ends: requantize, activate, add the residual, round and store, all from registers."""

from collections.abc import Callable, Sequence

from zoo.graph import DType
from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import EDGES, Finish, FinishArguments
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.functions import UNARY
from zoo_neon.kernels.numbers import edge, load_real, narrow
from zoo_neon.kernels.simd import at_least, at_most, clamp, load, where
from zoo_neon.kernels.staging import F32, I32, I64, Value


class Finisher:
    def __init__(self, spec: Finish, arguments: FinishArguments, lanes: int = LANES) -> None:
        self.spec, self.arguments, self.lanes = spec, arguments, lanes
        self.edges = {name: edge(arguments.edges, name, lanes) for name in EDGES}

    def fetch(self, pixel: Value, channel: Value, count: int) -> None:
        """Starts the trip of what finishing these channels will touch, so that arithmetic hides it."""
        arguments, size = self.arguments, self.spec.dtype.storage.itemsize
        for line in range(0, count * size, simd.LINE):
            simd.prefetch(arguments.out + pixel * arguments.out_pitch + channel * size + line, write=True)
            if self.spec.residual:
                simd.prefetch(arguments.residual + pixel * arguments.residual_pitch + channel * size + line)

    def tile(self, values: Sequence[Sequence[Value]], pixels: Sequence[Value], channel: Value, count: Value) -> None:
        """Rows of vectors, from `channel` on, of which `count` exist. A negative pixel's row is dropped."""
        arguments, size = self.arguments, self.spec.dtype.storage.itemsize
        starts = range(0, len(values[0]) * LANES, LANES)
        if not values[0][0].is_float:
            requantizers = [self._requantizer(channel + start) for start in starts]
            values = [[requantize(sums) for requantize, sums in zip(requantizers, row, strict=True)] for row in values]
        for row, pixel in zip(values, pixels, strict=True):
            out = where(pixel < 0, arguments.spill, arguments.out + pixel * arguments.out_pitch + channel * size)
            residual = arguments.residual + at_least(pixel, 0) * arguments.residual_pitch + channel * size
            for value, start in zip(row, starts, strict=True):
                self.vector(value, out + start * size, residual + start * size, count - start)

    def vector(self, value: Value, out: Value, residual: Value, count: Value) -> None:
        """`value` is real, or else requantized sums."""
        spec, edges = self.spec, self.edges
        last = "head"
        if spec.before:
            value, last = UNARY[spec.before](self._rounded(value, last), *edges["before"][:2]), "before"
        if spec.residual:
            other = load_real(residual, spec.dtype, edges["residual"], self.lanes)
            value, last = self._rounded(value, last) + other, "add"
        if spec.after:
            value, last = UNARY[spec.after](self._rounded(value, last), *edges["after"][:2]), "after"
        if spec.dtype == DType.U8:
            steps = self._steps(value, last).convert("fptosi", I32) if value.is_float else value
            value = steps + edges[last].offset.convert("fptosi", I32)
        simd.store(out, narrow(value, spec.dtype), count if spec.ragged else None)

    def _rounded(self, value: Value, name: str) -> Value:
        """Every quantized edge rounds, fused or not."""
        if self.spec.dtype != DType.U8:
            return value
        return (self._steps(value, name) if value.is_float else value.convert("sitofp", F32)) * self.edges[name].scale

    def _steps(self, real: Value, name: str) -> Value:
        constants = self.edges[name]
        steps = real * constants.inverse_scale
        steps = at_most(where(steps > constants.low, steps, constants.low), constants.high)  # NaN is the minimum
        return (steps + 1.5 * 2**23) - 1.5 * 2**23

    def _requantizer(self, channel: Value) -> Callable[[Value], Value]:
        """`zoo.graph.requantize`, with its two roundings done as one add and one shift."""
        multiplier = load(self.arguments.multipliers + channel * 4, I32, LANES).convert("sext", I64)
        shift = load(self.arguments.shifts + channel * 4, I32, LANES)
        low, high = (bound.convert("fptosi", I32) for bound in (self.edges["head"].low, self.edges["head"].high))
        nudge = (multiplier.like(1 << 30) << at_least(shift, 0).convert("sext", I64)) + (1 << 30)

        def requantize(sums: Value) -> Value:
            if self.spec.amplifies:
                sums = where(shift > 0, sums, clamp(sums, -(1 << 20), 1 << 20) << at_least(1 - shift, 0))
            product = sums.convert("sext", I64) * multiplier + nudge
            if self.spec.signed:  # halves round away from zero
                product = where((sums < 0) & (shift > 0), product - (1 << 31), product)
            return clamp((product >> 32).convert("trunc", I32) >> at_least(shift - 1, 0), low, high)

        return requantize
