"""Intel's matrix unit, which multiplies tiles of 16 rows in bf16 or 8 bits.

It multiplies float32 too, in pieces. Three bf16 pieces hold all 24 bits of a value, and of the nine products of two
values' pieces, six are large enough to matter. Two pieces and three products keep about 16 bits.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from zoo.graph import DType, TensorType, decode, encode
from zoo_neon.instructions.tile_registers import ROW_BYTES, TILE_BYTES, TILE_ROWS, EmulatedTileRegisters, TileRegisters
from zoo_neon.vectors.simd import first_lanes, lanewise, load, where
from zoo_neon.vectors.values import F32, I8, I16, I32, Value

SIDE = 2 * TILE_ROWS  # the sums are two tiles of pixels by two tiles of output channels
SUMS_PITCH = SIDE * 4

_SUMS, _INPUTS, _WEIGHTS = ((0, 1), (2, 3)), (4, 5), (6, 7)  # registers
# The pieces of the input and of the weight in each product. Neighbours share one, which then stays in its registers.
_PRODUCTS = {1: [(0, 0)], 2: [(0, 1), (0, 0), (1, 0)], 3: [(0, 2), (0, 1), (1, 1), (1, 0), (2, 0), (0, 0)]}
_BF16 = TensorType((), DType.BF16)
_LARGEST_BF16 = (2 - 2**-7) * 2.0**127
_HIGH_HALF, _HALF_A_STEP = -0x10000, 0x8000  # of a float32's bits, whose high half is a bf16


@dataclass(frozen=True)
class Amx:
    """A word is as many input channels as fill a tile's row.

    An infinity or NaN goes whole into its last piece, which meets only the other side's first. In its first piece, an
    infinity would meet pieces of both signs, and give NaN.
    """

    dtype: DType
    pieces: int = 1
    emulated: bool = False

    @property
    def name(self) -> str:
        if self.dtype == DType.U8:
            return "amx-int8"
        return "amx-bf16" if self.pieces == 1 else f"amx-bf16, {self.products} products"

    @property
    def products(self) -> int:
        return len(_PRODUCTS[self.pieces])

    @property
    def depth(self) -> int:
        return ROW_BYTES if self.dtype == DType.U8 else ROW_BYTES // 2

    @property
    def word_bytes(self) -> int:
        """Once it is staged."""
        return self.pieces * ROW_BYTES

    @property
    def step_bytes(self) -> int:
        """Of the packed weights that take one word to `SIDE` output channels."""
        return self.pieces * 2 * TILE_BYTES

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """From (..., SIDE, depth) to (..., pieces, 2 tiles, rows, 16 outputs, the inputs in 32 bits)."""
        pieces = [weights.astype(np.int8)] if self.dtype == DType.U8 else self._split_weights(weights)
        tiles = [piece.reshape(*weights.shape[:-2], 2, TILE_ROWS, TILE_ROWS, -1).swapaxes(-2, -3) for piece in pieces]
        return np.stack(tiles, axis=-5)

    def _split_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        """Each piece is rounded, so that the products which are left out have either sign, and mostly cancel."""
        rest, pieces = np.ascontiguousarray(weights), []
        for _ in range(self.pieces - 1):
            pieces.append(encode(np.where(np.isfinite(rest), rest.clip(-_LARGEST_BF16, _LARGEST_BF16), 0), _BF16))
            rest = rest - decode(pieces[-1], _BF16)
        return [*pieces, encode(rest, _BF16)]

    # These emit code.

    def registers(self, state: Value) -> TileRegisters:
        return EmulatedTileRegisters(state) if self.emulated else TileRegisters(state)

    def load_word(self, address: Value, count: Value | None = None) -> list[Value]:
        """A tile's row for each piece. With a `count`, the inputs after so many belong to something else."""
        if self.dtype == DType.U8:  # any byte times a zero weight is zero
            return [load(address, I8, self.depth)]
        word = load(address, F32 if self.dtype == DType.F32 else I16, self.depth)
        if count is not None:
            word = where(first_lanes(count, self.depth), word, 0)
        return self.split_inputs(word) if self.dtype == DType.F32 else [word]

    def split_inputs(self, rest: Value) -> list[Value]:
        """Float32 inputs as bf16 pieces. Cutting them off is quicker than rounding, and cannot overflow."""
        is_finite, pieces = lanewise("fabs", rest) < math.inf, []
        for _ in range(self.pieces - 1):
            pieces.append(where(is_finite, rest.view(I32) & _HIGH_HALF, 0))
            rest -= pieces[-1].view(F32)
        last = rest.view(I32)
        pieces.append(last if self.pieces == 3 else where(is_finite, last + _HALF_A_STEP, last))
        halves = 2 * rest.lanes
        return [piece.view(I16, halves).shuffle(range(1, halves, 2)) for piece in pieces]

    def clear(self, registers: TileRegisters) -> None:
        for down, across in product(range(2), range(2)):
            registers.clear(_SUMS[down][across])

    def step(self, registers: TileRegisters, inputs: Value, pitch: Value, weights: Value, height: int) -> None:
        """Adds one word of `height` tiles of pixels, whose rows are `pitch` apart, times one step of weights."""
        held: dict[int, int] = {}  # the piece in each register
        for input_piece, weight_piece in _PRODUCTS[self.pieces]:
            order = list(product(range(height), range(2)))
            if held.get(_INPUTS[0]) == input_piece:  # registers are not renamed, so give the later load most time
                order.sort(key=lambda pair: pair[1])
            for down, across in order:
                x, w = _INPUTS[down], _WEIGHTS[across]
                if held.get(x) != input_piece:
                    address = inputs + input_piece * ROW_BYTES + down * TILE_ROWS * pitch
                    registers.load(x, address, pitch)
                if held.get(w) != weight_piece:
                    address = weights + (2 * weight_piece + across) * TILE_BYTES
                    registers.load(w, address, pitch.like(ROW_BYTES), streams=self.pieces == 1)
                held |= {x: input_piece, w: weight_piece}
                registers.multiply_add(_SUMS[down][across], x, w, self.dtype == DType.U8)

    def store(self, registers: TileRegisters, sums: Value, pitch: Value) -> None:
        """As a square of `SIDE`."""
        for down, across in product(range(2), range(2)):
            registers.store(_SUMS[down][across], sums + down * TILE_ROWS * pitch + across * ROW_BYTES, pitch)
