"""The product of two float32 blocks in a thread's own memory, and the batched matrix product that is made of those."""

from collections.abc import Callable
from typing import Any, NamedTuple

from zoo.graph import DType
from zoo_neon.contracts.epilogue import EpilogueArguments
from zoo_neon.contracts.products import (
    FLOAT_MULTIPLY,
    TILE_ROWS,
    TILE_VECTORS,
    BatchMatMul,
    BatchMatMulArguments,
    Matrix,
)
from zoo_neon.cpu import LANES
from zoo_neon.instructions.base import Tile
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.numba_internals import subroutine
from zoo_neon.kernels.operands import load_real, parameters_of
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.values import F32, Value


class Product(NamedTuple):
    """left (rows, depth) times right (depth, columns). The left may be stored either way round."""

    left: Any
    row_stride: Any
    depth_stride: Any
    right: Matrix
    out: Matrix
    rows: Any
    depth: Any
    columns: Any


def element(matrix: Matrix, row: Value | int, column: Value | int, itemsize: int = 4) -> Value:
    return matrix.start + matrix.pitch * row + column * itemsize


def multiplier(merge: Callable[[Value, Value, Value, Any], Value]) -> Callable[..., None]:
    """A subroutine of (product, context), which replaces each vector of `out` by merge(new, old, row, context)."""
    wide, narrow, single = (_tiles(vectors, merge) for vectors in (TILE_VECTORS, 2, 1))

    def multiply(product: Product, context: Any) -> None:
        column = wide(product, 0, context)
        if TILE_VECTORS > 2:
            column = narrow(product, column, context)
        single(product, column, context)

    return subroutine(multiply, inline=True)


def _tiles(vectors: int, merge: Callable[..., Value]) -> Callable[..., int]:
    """A subroutine that goes on from a column for as long as tiles of this width are full, and says where it got."""
    starts = range(0, vectors * LANES, LANES)

    @unrolled
    def zeros() -> Tile:
        return FLOAT_MULTIPLY.start([simd.constant(F32, 0, LANES)] * vectors, TILE_ROWS)

    @unrolled
    def accumulate(tile: Tile, m: Product, row: Value, column: Value, at: Value) -> Tile:
        left = [m.left + (row + index) * m.row_stride + at * m.depth_stride for index in range(TILE_ROWS)]
        return FLOAT_MULTIPLY.step(tile, left, [element(m.right, at, column + start) for start in starts], None, 0)

    @unrolled
    def finish(tile: Tile, m: Product, row: Value, column: Value, context: Any) -> None:
        for index, sums in enumerate(FLOAT_MULTIPLY.sums(tile)):
            addresses = [element(m.out, row + index, column + start) for start in starts]
            olds = [simd.load(address, F32, LANES) for address in addresses]
            merged = [merge(new, old, row + index, context) for new, old in zip(sums, olds, strict=True)]
            for address, vector in zip(addresses, merged, strict=True):
                simd.store(address, vector)

    def multiply_tiles(m: Product, column: int, context: Any) -> int:
        while column + (vectors - 1) * LANES < m.columns:
            for row in range(0, m.rows, TILE_ROWS):
                tile = zeros()
                for at in range(m.depth):
                    tile = accumulate(tile, m, row, column, at)
                finish(tile, m, row, column, context)
            column += vectors * LANES
        return column

    return subroutine(multiply_tiles, inline=True)


def widener(dtype: DType, role: str) -> Callable[..., None]:
    """A subroutine that copies a block of a tensor, from (row, column) on, into a float32 matrix."""

    @unrolled
    def copy(source: Matrix, row: Value, column: Value, target: Value, epilogue: EpilogueArguments) -> None:
        address = element(source, row, column, dtype.storage.itemsize)
        simd.store(target, load_real(address, dtype, parameters_of(epilogue, role)))

    def widen(
        source: Matrix, row: int, column: int, target: Matrix, rows: int, columns: int, epilogue: EpilogueArguments
    ) -> None:
        for y in range(rows):
            for x in range(0, columns, LANES):
                copy(source, row + y, column + x, target.start + y * target.pitch + x * 4, epilogue)

    return subroutine(widen, inline=True)


@unrolled
def fill(address: Value, value: Value) -> None:
    simd.store(address, value.convert("fptrunc", F32).splat(LANES))


@subroutine
def clear(matrix: Matrix, rows: int) -> None:
    for at in range(0, rows * matrix.pitch, 4 * LANES):
        fill(matrix.start + at, 0.0)


def batch_matmul(spec: BatchMatMul) -> Callable[..., None]:
    widen_x, widen_y = widener(spec.dtype, "x"), widener(spec.dtype, "y")
    add_product = multiplier(lambda new, old, row, context: new + old)

    @unrolled
    def write(p: BatchMatMulArguments, y: Value, x: Value, row: Value, column: Value, count: Value) -> None:
        sums = simd.load(element(p.sums, y, x), F32, LANES)
        Writer(spec.epilogue, p.epilogue).tile([[sums]], [row + y], column + x, count - x)

    def kernel(p: BatchMatMulArguments, first_block: int, stop_block: int, first_column: int, stop_column: int) -> None:
        blocks = (p.rows + p.row_block - 1) // p.row_block
        for block in range(first_block, stop_block):
            matrix, first_row = block // blocks, block % blocks * p.row_block
            row, rows = matrix * p.rows + first_row, min(p.row_block, p.rows - first_row)
            for column in range(first_column, stop_column, p.column_block):
                columns = min(p.column_block, stop_column - column)
                clear(p.sums, rows)
                for at in range(0, p.depth, p.depth_block):
                    depth = min(p.depth_block, p.depth - at)
                    widen_x(p.x, row, at, p.x_block, rows, depth, p.epilogue)
                    widen_y(p.y, matrix * p.depth + at, column, p.y_block, depth, columns, p.epilogue)
                    add_product(
                        Product(p.x_block.start, p.x_block.pitch, 4, p.y_block, p.sums, rows, depth, columns), 0
                    )
                for y in range(rows):
                    for x in range(0, columns, LANES):
                        write(p, y, x, row, column, columns)

    return kernel
