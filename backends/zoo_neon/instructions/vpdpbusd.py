"""x86's VNNI: unsigned bytes times signed bytes."""

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.instructions.lanewise import ByteDotProduct


class Vpdpbusd(ByteDotProduct):
    name = "vpdpbusd"
    intrinsic = f"llvm.x86.avx512.vpdpbusd.{32 * cpu.LANES}"

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8 and (cpu.has("avx512vnni") or (cpu.VECTORS is cpu.AVX2 and cpu.has("avxvnni")))
