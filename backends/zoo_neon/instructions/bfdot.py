"""Arm's dot product of pairs of bf16, summed in float32."""

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.instructions.lanewise import DotProduct
from zoo_neon.vectors.values import BF16


class Bfdot(DotProduct):
    name = "bfdot"
    intrinsic = "llvm.aarch64.neon.bfdot.v4f32.v8bf16"
    depth = 2
    element = BF16
    takes_as_stored = DType.BF16

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.BF16 and cpu.ARM and cpu.has("bf16")
