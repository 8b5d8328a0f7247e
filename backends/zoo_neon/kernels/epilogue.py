"""How every kernel ends: requantize, activate, add the residual, round and store, all from registers."""

from collections.abc import Callable, Sequence

from zoo.graph import DType
from zoo_neon.contracts.epilogue import ROLES, Epilogue, EpilogueArguments, TailStep
from zoo_neon.cpu import LANES
from zoo_neon.kernels.operands import load_real, parameters_of
from zoo_neon.vectors import simd
from zoo_neon.vectors.functions import BINARY, ROUNDER, UNARY
from zoo_neon.vectors.numbers import narrow, rounded_high_product
from zoo_neon.vectors.simd import at_least, at_most, clamp, load, where
from zoo_neon.vectors.values import F32, I32, I64, Value

_SATURATING_SUM = 1 << 20  # amplified, any larger sum is out of range too, and might wrap


class Writer:
    """Emits an `Epilogue`."""

    def __init__(self, spec: Epilogue, arguments: EpilogueArguments, lanes: int = LANES) -> None:
        self.spec, self.arguments, self.lanes = spec, arguments, lanes
        self.itemsize = spec.dtype.storage.itemsize
        self.parameters = {role: parameters_of(arguments, role, lanes) for role in ROLES}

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
        self._rows(values, rows, channel, count)

    def run(self, values: Sequence[Sequence[Value]], first: Value, pixels: Value, channel: Value, count: Value) -> None:
        """As `tile`, for neighbours, of which `pixels` exist. Their addresses take far fewer instructions."""
        addresses = self._addresses_from(first, channel, len(values))
        rows = [self._unless(pixels <= index, own) if index else own for index, own in enumerate(addresses)]
        self._rows(values, rows, channel, count)

    def _unless(self, dropped: Value, addresses: Sequence[Value]) -> Sequence[Value]:
        return [where(dropped, self.arguments.discard, address) for address in addresses]

    def _addresses_from(self, first: Value, channel: Value, pixels: int) -> list[Sequence[Value]]:
        (out, residual), p = self._addresses(first, channel), self.arguments
        return list(
            zip(simd.spaced(out, p.out_pitch, pixels), simd.spaced(residual, p.residual_pitch, pixels), strict=True)
        )

    def _rows(
        self, values: Sequence[Sequence[Value]], rows: Sequence[Sequence[Value]], channel: Value, count: Value
    ) -> None:
        for index, column in enumerate(zip(*values, strict=True)):
            start, offset = index * LANES, index * LANES * self.itemsize
            requantize = None if column[0].is_float else self._requantizer(channel + start)
            for value, (out, residual) in zip(column, rows, strict=True):
                result = requantize(value) if requantize else value
                self.vector(result, out + offset, residual + offset, channel + start, count - start)

    def vector(self, value: Value, out: Value, residual: Value, channel: Value, count: Value) -> None:
        """`value` is real, or else requantized sums."""
        spec, role = self.spec, "head"
        if spec.before:
            value = self._activated(spec.before, "before", self._rounded(value, role))
            role = "before"
        if spec.residual:
            other = load_real(residual, spec.dtype, self.parameters["residual"], self.lanes)
            value = self._rounded(value, role) + other
            role = "add"
        if spec.after:
            value = self._activated(spec.after, "after", self._rounded(value, role))
            role = "after"
        for index, step in enumerate(spec.tail):
            value = self._tail_step(step, self.arguments.tail + self.arguments.tail_pitch * index, channel, value)
        if spec.dtype == DType.U8:  # only the low byte is stored, so the rounder's bits may stay
            level = self._level_plus_rounder(value, role).view(I32) if value.is_float else value
            value = level + self.parameters[role].zero_point.convert("fptosi", I32)
        simd.store(out, narrow(value, spec.dtype), count if spec.ragged else None)

    def _addresses(self, pixel: Value, channel: Value) -> tuple[Value, Value]:
        p, offset = self.arguments, channel * self.itemsize
        return p.out + pixel * p.out_pitch + offset, p.residual + pixel * p.residual_pitch + offset

    def _activated(self, function: str, role: str, value: Value) -> Value:
        return UNARY[function](value, self.parameters[role].a, self.parameters[role].b)

    def _tail_step(self, step: TailStep, constants: Value, channel: Value, value: Value) -> Value:
        first, second = (load(constants + offset, F32).splat(self.lanes) for offset in (0, 4))
        if step.operand == "none":
            return UNARY[step.function](value, first, second)
        other = first if step.operand == "scalar" else load(constants + channel * 4, F32, self.lanes)
        return BINARY[step.function](other, value) if step.constant_first else BINARY[step.function](value, other)

    def _rounded(self, value: Value, role: str) -> Value:
        """Every quantized tensor rounds, fused or not."""
        if self.spec.dtype != DType.U8:
            return value
        level = self._level_plus_rounder(value, role) - ROUNDER if value.is_float else value.convert("sitofp", F32)
        return level * self.parameters[role].scale

    def _level_plus_rounder(self, real: Value, role: str) -> Value:
        parameters = self.parameters[role]
        level = real * parameters.inverse_scale
        level = where(level > parameters.low, level, parameters.low)  # which NaN becomes too
        return at_most(level, parameters.high) + ROUNDER

    def _requantizer(self, channel: Value) -> Callable[[Value], Value]:
        """`zoo.graph.requantize`, for one vector of channels."""
        spec, head = self.spec, self.parameters["head"]
        multiplier = load(self.arguments.multipliers + channel * 4, I32, LANES)
        shift = load(self.arguments.shifts + channel * 4, I32, LANES)
        low, high = head.low.convert("fptosi", I32), head.high.convert("fptosi", I32)
        if spec.late_bias:
            bias = load(self.arguments.late_bias + channel * 4, I32, LANES)
            return lambda sums: _requantize_in_64_bits(sums, bias, multiplier, shift, low, high)
        if spec.amplifies:
            right = at_least(shift, 0)
            half = where(shift > 0, shift.like(1) << at_least(shift - 1, 0), 0)
        else:
            right, half = shift, shift.like(1) << (shift - 1)

        def requantize(sums: Value) -> Value:
            if spec.amplifies:
                sums = where(shift < 0, clamp(sums, -_SATURATING_SUM, _SATURATING_SUM) << (right - shift), sums)
            product = rounded_high_product(sums, multiplier)
            if spec.signed:  # halves round away from zero
                minus_one_if_negative = product >> 31
                product += where(shift > 0, minus_one_if_negative, 0) if spec.amplifies else minus_one_if_negative
            return clamp((product + half) >> right, low, high)

        return requantize


def _requantize_in_64_bits(*operands: Value) -> Value:
    sums, bias, multiplier, shift, low, high = (operand.convert("sext", I64) for operand in operands)
    right = at_least(shift, 0)
    left, one = right - shift, shift.like(1)
    product = ((sums + bias) * multiplier + (one << (30 - left))) >> (31 - left)
    size = (where(product < 0, 0 - product, product) + ((one << right) >> 1)) >> right
    return clamp(where(product < 0, 0 - size, size), low, high).convert("trunc", I32)
