"""Winograd's inner product of 1968, for CPUs whose adders are apart from their multipliers and would otherwise idle.

    x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1

One such pair and one plain multiply-add keep two multipliers and two adders busy, and take three inputs in the time of
two. The last two terms are summed beforehand, once for each pixel and once for each output. The sum is as accurate as a
plain one only while inputs and weights are of like size, so both are *balanced* first, by powers of two. A
result's error then follows the size of all of its pixel's inputs, so each output must read most of them.
"""

from collections.abc import Sequence

from llvmlite import ir

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.cpu import LANES
from zoo_neon.instructions.base import Instruction, Tile
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import F32, Value, builder

PAIRS = ((0, 1), (2, 3))  # of a word's inputs. No pair lies across two vectors.
SINGLES = (4, 5)


class Paired(Instruction):
    name = "paired fma"
    depth = 6
    turns = len(PAIRS) + len(SINGLES)
    prefetches = depth
    cost_by_tile_vectors = (1.7, 1.0, 1.04)

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.F32 and cpu.HAS_SPARE_ADDERS

    @property
    def tile_rows(self) -> tuple[int, ...]:
        return (10, 10, 6)

    def step(
        self, tile: Tile, words: Sequence[Value], weights: Sequence[Value], offset: Value | None, tail: int
    ) -> Tile:
        def weights_of(index: int) -> list[Value]:
            return [load(weights[0] + (index * len(weights) + v) * LANES * 4, F32, LANES) for v in range(len(weights))]

        def input_of(word: Value, index: int) -> Value:
            return load(word + 4 * index, F32).splat(LANES)

        tile = [list(row) for row in tile]
        for (first, second), single in zip(PAIRS, SINGLES, strict=True):
            columns = list(zip(weights_of(first), weights_of(second), weights_of(single), strict=True))
            for word, sums in zip(words, tile, strict=True):
                x0, x1, x2 = (input_of(word, index) for index in (first, second, single))
                for v, (w0, w1, w2) in enumerate(columns):
                    sums[v] = _multiply_add(_add(x0, w1), _add(x1, w0), _multiply_add(x2, w2, sums[v]))
        return tile


# As assembly, these stay in their order. LLVM would run the adds far ahead, and then spill their results.


def _add(x: Value, y: Value) -> Value:
    return _assembly("vaddps $2, $1, $0", "=v,v,v", x, y)


def _multiply_add(x: Value, y: Value, total: Value) -> Value:
    return _assembly("vfmadd231ps $2, $1, $0", "=v,v,v,0", x, y, total)


def _assembly(text: str, constraints: str, *operands: Value) -> Value:
    kind = ir.FunctionType(operands[0].type, [x.type for x in operands])
    return Value(builder().asm(kind, text, constraints, [x.llvm for x in operands], side_effect=True))
