"""Instructions in which each 32-bit lane multiplies one word by its own weights."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from llvmlite import ir

from zoo.backend import ceil_div, round_up
from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.cpu import LANES, VECTORS
from zoo_neon.instructions.base import Instruction, SignedByteWeights, Tile, in_first_lane
from zoo_neon.vectors.llvmlite_internals import set_target_features
from zoo_neon.vectors.numbers import sums_of
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import I8, I32, Value, builder, call

# What fits the registers beside the weights and a word. `scripts/check_assembly.py` shows whether a tile spills.
TILE_ROWS = {cpu.AVX512: (10, 10, 8, 6), cpu.AVX2: (10, 6), cpu.NEON: (12, 10, 8, 6), cpu.PORTABLE: (8, 4)}
SLIDING_PIXELS = {cpu.AVX512: (14, 8, 7, 5), cpu.AVX2: (8, 4), cpu.NEON: (14, 8, 6, 4), cpu.PORTABLE: (7, 4)}

# Skipping zeros
DENSITY_THAT_PAYS = {cpu.AVX512: 0.7, cpu.AVX2: 0.7, cpu.NEON: 0.5, cpu.PORTABLE: 0.5}
SKIP_VECTORS = 8  # of sums for one pixel: enough to keep the multipliers busy, with weights that fit the nearest cache
FEWEST_SKIPPED_WORDS = 32
MOST_PADDED_OUTPUTS = 1.2  # as a multiple of the real ones


class Lanewise(Instruction):
    """In a matrix product, one pixel's word is broadcast to every lane. Depthwise kernels give each lane its own."""

    takes_widened: ClassVar[bool] = False  # whether `multiply_add` also takes one input and one weight in each lane
    takes_as_stored: ClassVar[DType | None] = None  # the type of weights whose neighbours are a word as they lie

    @property
    def tile_rows(self) -> tuple[int, ...]:
        return TILE_ROWS[VECTORS]

    @property
    def sliding_pixels(self) -> tuple[int, ...]:
        return SLIDING_PIXELS[VECTORS]

    @property
    def density_that_pays(self) -> float:
        """The largest share of non-zero words at which skipping the others is quicker."""
        return DENSITY_THAT_PAYS[VECTORS]

    def skipping_tile(self, inputs: int, outputs: int) -> tuple[int, int] | None:
        if inputs % self.depth or inputs // self.depth < FEWEST_SKIPPED_WORDS:
            return None
        vectors = self.tile_width(outputs)
        panels = ceil_div(outputs, vectors * LANES)
        if self.depth == 1 and SKIP_VECTORS // 2 <= panels * vectors <= SKIP_VECTORS + 2:
            return vectors, panels  # every output at once
        if round_up(outputs, SKIP_VECTORS * LANES) > MOST_PADDED_OUTPUTS * outputs:
            return None
        widest = len(self.tile_rows)
        return widest, SKIP_VECTORS // widest

    def broadcast(self, address: Value) -> Value:
        """The word at `address` in every lane, ready to be multiplied."""
        word = self.prepared(load(address, sums_of(self.dtype)))
        return (in_first_lane(word, LANES).shuffle([0] * LANES) if cpu.ARM else word.splat(LANES)).view(I32)

    def prepared(self, words: Value) -> Value:
        """As they are multiplied: for most, with `input_shift` taken off each input."""
        return words

    def first_sums(self, bias: Value) -> Value:
        """With `last_sums`, for depthwise kernels."""
        return bias

    def last_sums(self, sums: Value, bias: Value) -> Value:
        return sums

    def load_weights(self, address: Value) -> Value:
        return load(address, I32, LANES)

    @abstractmethod
    def multiply_add(self, sums: Value, words: Value, weights: Value) -> Value: ...

    def step(
        self, tile: Tile, words: Sequence[Value], weights: Sequence[Value], offset: Value | None, tail: int
    ) -> Tile:
        vectors = [self.load_weights(address) for address in weights]
        if offset is not None:
            vectors.append(offset.convert("trunc", I8).splat(self.depth * LANES).view(I32, LANES))
        updated = []
        for address, row in zip(words, tile, strict=True):
            word = self.broadcast(address)
            if tail:
                word &= (1 << (8 * tail * self.input_bytes)) - 1
            updated.append([self.multiply_add(sums, word, vector) for sums, vector in zip(row, vectors, strict=True)])
        return updated


class DotProduct(Lanewise):
    """One of LLVM's intrinsics, which takes the sums, the words and the weights."""

    intrinsic: ClassVar[str]
    element: ClassVar[ir.Type]  # of words and weights

    def multiply_add(self, sums: Value, words: Value, weights: Value) -> Value:
        if cpu.ARM:  # numba compiles this function too, for the CPU that LLVM sees, which may lack the instruction
            set_target_features(builder().function, cpu.FEATURES)
            words, weights = weights, words  # only the second can be one lane of a register
        count = self.depth * LANES
        return call(self.intrinsic, sums.type, sums, words.view(self.element, count), weights.view(self.element, count))


class ByteDotProduct(SignedByteWeights, DotProduct):
    """Four bytes times four signed bytes."""

    depth = 4
    element = I8
    takes_as_stored = DType.I8
    FEWEST_OUTPUTS_TO_SKIP = 1024  # four bytes are too seldom all zero to repay the count for fewer

    def skipping_tile(self, inputs: int, outputs: int) -> tuple[int, int] | None:
        return super().skipping_tile(inputs, outputs) if outputs >= self.FEWEST_OUTPUTS_TO_SKIP else None
