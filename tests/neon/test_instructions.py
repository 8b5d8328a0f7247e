"""An instruction that is unlike the others needs no change to packing, planning or the kernel."""

import numpy as np
import pytest

from tests.neon.checks import verify
from zoo.graph import DType, conv
from zoo.testing import Case
from zoo_neon import instructions
from zoo_neon.cpu import LANES
from zoo_neon.runtime import native
from zoo_neon.vectors.simd import fma, load
from zoo_neon.vectors.values import F32


class Planar(instructions.Instruction):
    """Takes three inputs at a time, keeps a sum for each, and packs its weights input by input and back to front."""

    name = "planar"
    depth = 3
    tile_rows = (3,)

    @staticmethod
    def runs(dtype):
        return dtype == DType.F32

    def pack(self, weights):
        return np.swapaxes(weights, -1, -2)[..., ::-1]

    def start(self, initial, rows):
        (bias,) = initial
        return [[_reversed(bias), bias.like(0), bias.like(0)] for _ in range(rows)]

    def step(self, tile, words, weights, offset, tail):
        for sums, word in zip(tile, words, strict=True):
            for index in range(tail or self.depth):
                vector = load(weights[0] + 4 * LANES * index, F32, LANES)
                sums[index] = fma(vector, load(word + 4 * index, F32), sums[index])
        return tile

    def sums(self, tile):
        return [[_reversed(first + second + third)] for first, second, third in tile]


def _reversed(vector):
    return vector.shuffle(range(LANES)[::-1])


@pytest.mark.parametrize("size", [1, 3])
def test_a_new_instruction_is_one_class(size, monkeypatch):
    monkeypatch.setattr(instructions, "for_gemm", lambda dtype, inputs, outputs: Planar(dtype))
    monkeypatch.setattr(native, "_write", lambda symbol, code: None)  # the kernel cache is not keyed on this file
    (plan,) = verify(Case("planar", lambda x: conv(x, "conv", 19, size), [(5, 7, 5)]))
    assert "planar" in plan
