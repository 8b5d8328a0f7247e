"""x86's product of pairs of 16-bit integers. vpmaddubsw would be quicker, but it saturates."""

import numpy as np

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.cpu import LANES, VECTORS
from zoo_neon.instructions.lanewise import Lanewise
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import I8, I16, I32, Value, call

_INTRINSICS = {cpu.AVX512: "llvm.x86.avx512.pmaddw.d.512", cpu.AVX2: "llvm.x86.avx2.pmadd.wd"}


class Vpmaddwd(Lanewise):
    name = "vpmaddwd"
    depth = 2
    takes_widened = True  # the high half of a widened byte is zero

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8 and VECTORS in _INTRINSICS

    @property
    def weight_storage(self) -> np.dtype:
        return np.dtype(np.int16)

    def broadcast(self, address: Value) -> Value:
        pairs = load(address, I16).splat(LANES).view(I8, 2 * LANES)
        return pairs.convert("zext", I16).view(I32, LANES)

    def multiply_add(self, sums: Value, words: Value, weights: Value) -> Value:
        return sums + call(_INTRINSICS[VECTORS], sums.type, words.view(I16, 2 * LANES), weights.view(I16, 2 * LANES))
