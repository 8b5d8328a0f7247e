"""A function of one or two strided operands. With no function it is the copy behind slices, joins and transposes."""

from collections.abc import Callable
from typing import Any

from zoo_neon.contracts.elementwise import Elementwise, ElementwiseArguments, Spacing
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.operands import load_real, parameters_of
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors.functions import BINARY, UNARY
from zoo_neon.vectors.simd import at_most, branch, joined, load, piece
from zoo_neon.vectors.values import I64, Value


def elementwise(spec: Elementwise) -> Callable[..., None]:
    lanes, width = spec.lanes, spec.lanes * spec.vectors

    @unrolled
    def find_row(p: ElementwiseArguments, row: Value) -> list[Value]:
        operands = p.x, p.y, p.residual, p.out
        return [operand.start + load(p.offsets + (row * 4 + index) * 8, I64) for index, operand in enumerate(operands)]

    @unrolled
    def find_runs(p: ElementwiseArguments, starts: list[Value], column: Value) -> list[Value]:
        operands = p.x, p.y, p.residual, p.out
        return [start + column * operand.column_stride for start, operand in zip(starts, operands, strict=True)]

    def load_operand(p: ElementwiseArguments, index: int, run: Value, at: Value) -> Value:
        dtype, parameters = spec.dtypes[index], parameters_of(p.epilogue, "xy"[index], lanes)
        stride: Any = (p.x, p.y)[index].stride

        def spaced(spacing: Spacing) -> Value:
            match spacing:
                case "adjacent":
                    return load_real(run + at * dtype.storage.itemsize, dtype, parameters, lanes)
                case "repeated":
                    return load_real([run] * lanes, dtype, parameters, lanes)
                case "strided":
                    addresses = [run + at_most(at + lane, p.length - 1) * stride for lane in range(lanes)]
                    return load_real(addresses, dtype, parameters, lanes)
                case "any":
                    return branch(stride.equals(dtype.storage.itemsize), lambda: spaced("adjacent"), apart)

        def apart() -> Value:
            return branch(stride.equals(0), lambda: spaced("repeated"), lambda: spaced("strided"))

        return spaced(spec.spacings[index])

    @unrolled
    def compute(p: ElementwiseArguments, runs: list[Value], at: Value) -> None:
        starts = [at + vector * lanes for vector in range(spec.vectors)]
        operands = [
            joined([load_operand(p, index, runs[index], start) for start in starts])
            for index in range(len(spec.dtypes))
        ]
        value, own = operands[0], parameters_of(p.epilogue, "head", operands[0].lanes)
        if spec.function:
            value = BINARY[spec.function](*operands) if operands[1:] else UNARY[spec.function](value, own.a, own.b)
        residual, out = (run + at * spec.epilogue.dtype.storage.itemsize for run in runs[2:])
        row = [piece(value, vector, lanes) for vector in range(spec.vectors)]
        Writer(spec.epilogue, p.epilogue, lanes).rows([row], [(out, residual)], at, p.length - at)

    def kernel(p: ElementwiseArguments, first_row: int, stop_row: int, first_column: int, stop_column: int) -> None:
        for row in range(first_row, stop_row):
            starts, first = find_row(p, row), 0
            while first < p.length:
                stop = min(first + p.block, p.length)
                for column in range(first_column, stop_column):
                    runs = find_runs(p, starts, column)
                    for at in range(first, stop, width):
                        compute(p, runs, at)
                first = stop

    return kernel
