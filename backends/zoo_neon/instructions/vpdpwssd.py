"""x86's VNNI on pairs of 16-bit integers."""

import numpy as np

from zoo_neon import cpu
from zoo_neon.instructions.lanewise import DotProduct
from zoo_neon.instructions.vpdpbusd import Vpdpbusd
from zoo_neon.vectors.values import I16


class Vpdpwssd(DotProduct):
    name = "vpdpwssd"
    intrinsic = f"llvm.x86.avx512.vpdpwssd.{32 * cpu.LANES}"
    depth = 2
    element = I16
    reads_shorts = True
    runs = staticmethod(Vpdpbusd.runs)

    @property
    def weight_storage(self) -> np.dtype:
        return np.dtype(np.int16)
