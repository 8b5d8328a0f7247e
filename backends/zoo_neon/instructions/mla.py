"""The int32 multiply-add of every CPU, on bytes and 16-bit weights that are widened as they are loaded."""

import numpy as np

from zoo.graph import DType
from zoo_neon.cpu import LANES
from zoo_neon.instructions.lanewise import Lanewise
from zoo_neon.vectors.numbers import load_wide
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import I16, I32, Value


class Mla(Lanewise):
    name = "mla"
    depth = 1
    takes_widened = True

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8

    @property
    def weight_storage(self) -> np.dtype:
        return np.dtype(np.int16)

    def broadcast(self, address: Value) -> Value:
        return load_wide([address] * LANES, self.dtype)

    def load_weights(self, address: Value) -> Value:
        return load(address, I16, LANES).convert("sext", I32)

    def multiply_add(self, sums: Value, words: Value, weights: Value) -> Value:
        return words * weights + sums
