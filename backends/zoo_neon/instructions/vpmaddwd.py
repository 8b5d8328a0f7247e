"""x86's product of pairs of 16-bit integers. vpmaddubsw would be quicker, but it saturates."""

import numpy as np

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.cpu import LANES, VECTORS
from zoo_neon.instructions.lanewise import Lanewise
from zoo_neon.vectors.simd import constant, load
from zoo_neon.vectors.values import I8, I16, I32, Value, call

_INTRINSICS = {cpu.AVX512: "llvm.x86.avx512.pmaddw.d.512", cpu.AVX2: "llvm.x86.avx2.pmadd.wd"}
_BYTE_SHUFFLES = {cpu.AVX512: "llvm.x86.avx512.pshuf.b.512", cpu.AVX2: "llvm.x86.avx2.pshuf.b"}
_WIDEN_TWO_BYTES = int.from_bytes(bytes([0, 0x80, 1, 0x80]), "little", signed=True)  # a shuffle, in which 0x80 is zero


class VpmaddwdOnShorts(Lanewise):
    name = "vpmaddwd"
    depth = 2
    reads_shorts = True

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8 and VECTORS in _INTRINSICS

    @property
    def weight_storage(self) -> np.dtype:
        return np.dtype(np.int16)

    def multiply_add(self, sums: Value, words: Value, weights: Value) -> Value:
        return sums + call(_INTRINSICS[VECTORS], sums.type, words.view(I16, 2 * LANES), weights.view(I16, 2 * LANES))


class Vpmaddwd(VpmaddwdOnShorts):
    """On bytes, which are widened as they are loaded."""

    reads_shorts = False
    takes_widened = True  # the high half of a widened byte is zero

    def on_shorts(self) -> Lanewise:
        return VpmaddwdOnShorts(self.dtype)

    @property
    def tile_rows(self) -> tuple[int, ...]:
        return (10, 5) if VECTORS is cpu.AVX2 else super().tile_rows  # the shuffle takes a register

    @property
    def density_that_pays(self) -> float:
        return 0.9  # two instructions for each vector of weights hide their loads

    def broadcast(self, address: Value) -> Value:
        """Four bytes are broadcast by the load alone, where two would take a shuffle more."""
        four, order = load(address, I32).splat(LANES), constant(I32, _WIDEN_TWO_BYTES, LANES)
        four, order = four.view(I8, 4 * LANES), order.view(I8, 4 * LANES)
        return call(_BYTE_SHUFFLES[VECTORS], four.type, four, order).view(I32, LANES)
