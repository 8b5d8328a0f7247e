"""What the matrix product needs to know of a multiply instruction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from llvmlite import ir

from zoo.backend import round_up
from zoo.graph import DType, TensorType, encode
from zoo_neon.cpu import LANES
from zoo_neon.vectors.values import I32, Value, builder

Tile = list[list[Value]]  # accumulators, as the instruction arranges them

COST_PER_MISSING_ROW = 0.02  # as a share of a tile's time


def in_first_lane(scalar: Value, lanes: int) -> Value:
    """Of an Arm register, by which it can multiply. LLVM would broadcast it first, in a multiplier's turn."""
    kind = ir.VectorType(scalar.type, lanes)
    vector = builder().insert_element(kind(ir.Undefined), scalar.llvm, I32(0))
    return Value(builder().asm(ir.FunctionType(kind, [kind]), "", "=w,0", [vector], side_effect=False))


@dataclass(frozen=True)
class Instruction(ABC):
    """Multiplies maps of `dtype` by weights, a word at a time. A word is `depth` neighbouring input channels."""

    dtype: DType

    name: ClassVar[str]
    depth: ClassVar[int]
    turns: ClassVar[int] = 1  # that a step takes of a multiplier, for each vector of sums
    prefetches: ClassVar[int] = 1  # the cache lines of the next panel that a step asks for
    # The time that a multiply takes, relative to one in the best tile. A narrow tile loads more for each.
    cost_by_tile_vectors: ClassVar[tuple[float, ...]] = (1.25, 1.05, 1.02, 1.0)
    input_shift: ClassVar[int] = 0  # taken off each stored input before it is multiplied; the bias makes up for it
    reads_shorts: ClassVar[bool] = False  # its inputs are not a map's bytes, but 16-bit integers made from those

    @staticmethod
    @abstractmethod
    def runs(dtype: DType) -> bool:
        """Whether this CPU has it, and it takes `dtype`."""

    def suits(self, inputs: int, outputs: int) -> bool:
        """Whether it pays for groups of this many channels."""
        return True

    def on_shorts(self) -> "Instruction | None":
        """One with the same packing that `reads_shorts`, if that is quicker by more than widening bytes once costs."""
        return None

    # Packing

    @property
    def weight_storage(self) -> np.dtype:
        return self.dtype.storage

    @property
    def input_bytes(self) -> int:
        return 2 if self.reads_shorts else self.dtype.storage.itemsize

    @property
    def word_bytes(self) -> int:
        return self.depth * self.input_bytes

    @property
    def vector_bytes(self) -> int:
        """Of the packed weights that take one word to one vector of output channels."""
        return LANES * self.depth * self.weight_storage.itemsize

    def weight_offset(self, weights: np.ndarray) -> int:
        """What to add to integer weights so that they fit `weight_storage`. The kernel undoes it by row sums."""
        return 0

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """From (..., taps, words, slides, outputs, depth). Only the last two axes may be rearranged."""
        stored = weights if self.dtype == DType.U8 else encode(weights, TensorType((), self.dtype))
        return stored.astype(self.weight_storage, copy=False)

    # Tiles

    @property
    @abstractmethod
    def tile_rows(self) -> tuple[int, ...]:
        """The most pixels in a tile that is 1, 2, ... vectors wide."""

    @property
    def sliding_pixels(self) -> tuple[int, ...]:
        """The same, for a tile that slides along its window."""
        return self.tile_rows

    @cache  # noqa: B019 - there are only a few instructions
    def tile_width(self, outputs: int, spare: int = 0) -> int:
        """The vectors that cover `outputs` channels most cheaply, leaving `spare` of the widest tile's unused."""
        return min(range(len(self.tile_rows) - spare, 0, -1), key=lambda vectors: self.tile_cost(outputs, vectors))

    def tile_cost(self, outputs: int, vectors: int | None = None) -> float:
        """Of one turn for all of a pixel's outputs, in multiplies. By default, in the best width."""
        vectors = vectors or self.tile_width(outputs)
        return round_up(outputs, vectors * LANES) / LANES * self.cost_by_tile_vectors[vectors - 1]

    def tile_height(self, vectors: int, pixels: int | None) -> int:
        """The tallest tile, or one a little shorter if that wastes less of a map that is known to be small."""
        most = self.tile_rows[vectors - 1]
        if pixels is None:
            return most

        def cost(rows: int) -> float:
            return round_up(pixels, rows) * (1 + COST_PER_MISSING_ROW * (most - rows))

        return min(pixels, min(range(most, most * 2 // 3, -1), key=cost))

    def skipping_tile(self, inputs: int, outputs: int) -> tuple[int, int] | None:
        """The vectors in a panel and the panels to read together, if it can skip zero inputs with profit."""
        return None

    # The inner step. These emit code.

    def start(self, initial: Sequence[Value], rows: int) -> Tile:
        """Accumulators in which each of `rows` pixels begins with these vectors."""
        return [list(initial) for _ in range(rows)]

    @abstractmethod
    def step(
        self, tile: Tile, words: Sequence[Value], weights: Sequence[Value], offset: Value | None, tail: int
    ) -> Tile:
        """Adds one word of each pixel times each vector of weights. Both are given by address.

        With an `offset`, the tile has one more vector, whose every weight is that. A `tail` other than 0 is the number
        of inputs in each word that exist; the others may be NaN.
        """

    def sums(self, tile: Tile) -> list[list[Value]]:
        """For each pixel, vectors of neighbouring output channels. There may be more pixels than were asked for."""
        return tile


class SignedByteWeights(Instruction):
    @property
    def weight_storage(self) -> np.dtype:
        return np.dtype(np.int8)

    def weight_offset(self, weights: np.ndarray) -> int:
        too_high = max(0, int(weights.max(initial=0)) - 127)
        too_low = max(0, -128 - int(weights.min(initial=0)))
        return too_low - too_high
