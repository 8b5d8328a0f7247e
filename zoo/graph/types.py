"""A tensor's type: its shape, its number type and, if quantized, its scale and offset."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from zoo.errors import Error

Shape = tuple[int, ...]


class DType(StrEnum):
    F32 = "f32"
    BF16 = "bf16"
    F16 = "f16"
    U8 = "u8"  # quantized feature maps, and weights that have an offset
    I8 = "i8"  # symmetric quantized weights
    I32 = "i32"  # quantized biases
    # Only inputs and host nodes have these, or the integers above without a scale.
    I64 = "i64"
    BOOL = "bool"
    OPAQUE = "opaque"  # one Python object for each item: an array whose shape depends on the data, or several results

    @property
    def storage(self) -> np.dtype:
        """How NumPy holds it. NumPy has no bfloat16, so those are their 16 bits."""
        return _STORAGE[self]


_STORAGE: dict[DType, np.dtype] = {
    DType.F32: np.dtype(np.float32),
    DType.BF16: np.dtype(np.uint16),
    DType.F16: np.dtype(np.float16),
    DType.U8: np.dtype(np.uint8),
    DType.I8: np.dtype(np.int8),
    DType.I32: np.dtype(np.int32),
    DType.I64: np.dtype(np.int64),
    DType.BOOL: np.dtype(np.bool),
    DType.OPAQUE: np.dtype(object),
}
FLOATS = frozenset({DType.F32, DType.BF16, DType.F16})
QUANTIZED = frozenset({DType.U8, DType.I8, DType.I32})


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - offset). Weights and biases may have one scale for each output channel (axis 0)."""

    scale: float | tuple[float, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        scales = np.asarray(self.scale, np.float32)
        if not (np.isfinite(scales) & (scales > 0)).all():
            raise Error(f"A quantization scale must be positive and finite, not {self.scale}.")
        if self.offset not in range(256):
            raise Error(f"A quantization offset must be a whole number from 0 to 255, not {self.offset}.")
        plain = np.asarray(self.scale, float).tolist()  # an array would make the type unhashable
        object.__setattr__(self, "scale", tuple(plain) if scales.ndim else plain)

    def times(self, other: "Quantization") -> "Quantization":
        """That of a product of whole steps from zero: an input's times the weights' is that of the bias."""
        return Quantization(np.multiply(self.scale, other.scale).tolist())


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType = DType.F32
    quantization: Quantization | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.storage.itemsize

    @property
    def is_real(self) -> bool:
        """Whether it stands for real numbers, which is all that backends work on."""
        return self.dtype in FLOATS or self.quantization is not None

    def __str__(self) -> str:
        return f"{self.dtype}[{'x'.join(map(str, self.shape))}]"
