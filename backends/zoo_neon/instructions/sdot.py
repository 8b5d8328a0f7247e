"""Arm's dot product of signed bytes. Inputs are made signed by taking 128 off each."""

from zoo.graph import DType
from zoo_neon import cpu
from zoo_neon.instructions.lanewise import ByteDotProduct
from zoo_neon.vectors.values import Value

_SIGN_BIT_OF_EACH_BYTE = int.from_bytes(b"\x80" * 4, signed=True)


class Sdot(ByteDotProduct):
    name = "sdot"
    intrinsic = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    input_shift = 128

    @staticmethod
    def runs(dtype: DType) -> bool:
        return dtype == DType.U8 and cpu.ARM and cpu.has("dotprod")

    def skipping_tile(self, inputs: int, outputs: int) -> None:
        return None  # once shifted, a zero is no longer zero

    def prepared(self, words: Value) -> Value:
        return words ^ _SIGN_BIT_OF_EACH_BYTE
