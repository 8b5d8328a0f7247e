"""Arm's product of four bf16 inputs of two pixels and four weights of two channels, summed in float32."""

from zoo_neon.instructions.bfdot import Bfdot
from zoo_neon.instructions.pairwise import Pairwise
from zoo_neon.vectors.values import BF16


class Bfmmla(Pairwise):
    name = "bfmmla"
    intrinsic = "llvm.aarch64.neon.bfmmla"
    depth = 4
    element = BF16
    runs = staticmethod(Bfdot.runs)
