"""x86's dot product of pairs of bf16, summed in float32."""

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.instructions.lanewise import DotProduct
from zoo_neon.vectors.values import BF16


class Vdpbf16ps(DotProduct):
    name = "vdpbf16ps"
    intrinsic = "llvm.x86.avx512bf16.dpbf16ps.512"
    depth = 2
    element = BF16
    takes_as_stored = DType.BF16

    @staticmethod
    def runs(dtype: DType) -> bool:
        is_intel = cpu.has("amx-tile") or cpu.NAME == "cooperlake"  # where it is no quicker than widening for `fma`
        return dtype == DType.BF16 and cpu.has("avx512bf16") and not is_intel
