"""The float32 multiply-add of every CPU. 16-bit floats are widened as they are loaded."""

from zoo.graph import DType
from zoo_neon.cpu import LANES
from zoo_neon.instructions.lanewise import Lanewise
from zoo_neon.vectors.numbers import load_wide
from zoo_neon.vectors.simd import fma
from zoo_neon.vectors.values import F32, I32, Value


class Fma(Lanewise):
    name = "fma"
    depth = 1
    takes_widened = True

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype in (DType.F32, DType.BF16, DType.F16)

    def broadcast(self, address: Value) -> Value:
        if self.dtype == DType.F32:
            return super().broadcast(address).view(F32)
        return load_wide([address] * LANES, self.dtype)

    def load_weights(self, address: Value) -> Value:
        return load_wide(address, self.dtype)

    def multiply_add(self, sums: Value, words: Value, weights: Value) -> Value:
        return fma(words, weights, sums)


class FmaOnBytes(Lanewise):
    """For depthwise windows. Floats hold their sums exactly, and take one instruction where integers take two."""

    name = "fma"
    depth = 1

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8

    def prepared(self, words: Value) -> Value:
        return words.convert("sitofp", F32)

    def first_sums(self, bias: Value) -> Value:
        return bias.view(F32).like(0)

    def multiply_add(self, sums: Value, words: Value, weights: Value) -> Value:
        return fma(words.view(F32), weights.view(F32), sums)

    def last_sums(self, sums: Value, bias: Value) -> Value:
        return sums.convert("fptosi", I32) + bias
