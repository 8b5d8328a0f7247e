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

    @property
    def storage(self) -> np.dtype:
        """How NumPy holds it. NumPy has no bfloat16, so those are their 16 bits."""
        return np.dtype({"f32": "f4", "bf16": "u2", "f16": "f2", "u8": "u1", "i8": "i1", "i32": "i4"}[self])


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

    def __str__(self) -> str:
        return f"{self.dtype}[{'x'.join(map(str, self.shape))}]"
