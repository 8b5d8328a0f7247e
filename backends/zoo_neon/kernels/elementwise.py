"""A function of one or two strided operands. With no function it is the copy behind slices, joins and transposes."""

from collections.abc import Callable
from typing import Any

from zoo_neon.kernels.contracts import Elementwise, ElementwiseArguments, Spacing
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.functions import BINARY
from zoo_neon.kernels.numbers import edge, load_real
from zoo_neon.kernels.simd import at_most, load
from zoo_neon.kernels.staging import I64, Value, unrolled


def elementwise(spec: Elementwise) -> Callable[..., None]:
    lanes = spec.lanes
    block = 64 if "strided" in spec.spacings else 1 << 40  # a transpose's next column reads the same cache lines

    @unrolled
    def find(p: ElementwiseArguments, row: Value, column: Value) -> list[Value]:
        offsets = [load(p.offsets + (row * 4 + index) * 8, I64) for index in range(4)]
        return [view.start + offset + column * view.column_stride for view, offset in zip(p[:4], offsets, strict=True)]

    def addresses(run: Value, at: Value, stride: Any, spacing: Spacing, last: Any) -> Value | list[Value]:
        if spacing == "strided":
            return [run + at_most(at + lane, last) * stride for lane in range(lanes)]
        return [run] * lanes if spacing == "repeated" else run + at * stride

    @unrolled
    def compute(p: ElementwiseArguments, runs: list[Value], at: Value) -> None:
        operands = [
            load_real(
                addresses(run, at, view.stride, spacing, p.length - 1), dtype, edge(p.finish.edges, name, lanes), lanes
            )
            for name, view, run, dtype, spacing in zip("xy", p[:2], runs, spec.dtypes, spec.spacings, strict=False)
        ]
        value = BINARY[spec.function](*operands) if spec.function else operands[0]
        residual, out = (run + at * spec.finish.dtype.storage.itemsize for run in runs[2:])
        Finisher(spec.finish, p.finish, lanes).vector(value, out, residual, p.length - at)

    def kernel(p: ElementwiseArguments, first_row: int, stop_row: int, first_column: int, stop_column: int) -> None:
        for row in range(first_row, stop_row):
            for first in range(0, p.length, block):
                for column in range(first_column, stop_column):
                    runs = find(p, row, column)
                    for at in range(first, min(first + block, p.length), lanes):
                        compute(p, runs, at)

    return kernel
