"""Arm's widening multiply-add of 16-bit integers, for cores that have no dot product."""

from collections.abc import Sequence

import numpy as np

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.cpu import LANES
from zoo_neon.instructions.base import Instruction, Tile, in_first_lane
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import I8, I16, I32, Value, call


class Smlal(Instruction):
    """A word's four bytes are widened together, and each then multiplies from its own lane."""

    name = "smlal"
    depth = 4

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8 and cpu.ARM

    @property
    def weight_storage(self) -> np.dtype:
        return np.dtype(np.int16)

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """Each vector of outputs goes input by input."""
        return super().pack(weights).reshape(*weights.shape[:-2], -1, LANES, self.depth).swapaxes(-1, -2)

    @property
    def tile_rows(self) -> tuple[int, ...]:
        return (8, 8, 6, 4)

    @property
    def sliding_pixels(self) -> tuple[int, ...]:
        return (8, 6, 4, 4)

    def step(
        self, tile: Tile, words: Sequence[Value], weights: Sequence[Value], offset: Value | None, tail: int
    ) -> Tile:
        inputs = [in_first_lane(load(word, I32), 2).view(I8, 8).convert("zext", I16) for word in words]
        for index in range(self.depth):
            for vector, address in enumerate(weights):
                factors = load(address + index * LANES * 2, I16, LANES)
                for sums, word in zip(tile, inputs, strict=True):
                    operands = factors, word.shuffle([index] * LANES)
                    sums[vector] += call("llvm.aarch64.neon.smull.v4i32", sums[vector].type, *operands)
        return tile
