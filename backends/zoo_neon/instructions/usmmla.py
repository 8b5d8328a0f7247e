"""Arm's i8mm: eight unsigned bytes of two pixels, times eight signed weights of two channels."""

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.instructions.base import SignedByteWeights
from zoo_neon.instructions.pairwise import Pairwise
from zoo_neon.vectors.values import I8


class Usmmla(SignedByteWeights, Pairwise):
    name = "usmmla"
    intrinsic = "llvm.aarch64.neon.usmmla.v4i32.v16i8"
    depth = 8
    element = I8

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8 and cpu.ARM and cpu.has("i8mm")
