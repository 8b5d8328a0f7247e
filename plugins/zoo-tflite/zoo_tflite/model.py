"""A TFLite file's main graph, as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import zoo
from zoo.graph import DType, Quantization, Shape, digest_of

INT8_SHIFT = 128  # zoo's feature maps are uint8, and an int8 value plus this is the same step on the same scale
_PLAIN_TYPES = {"uint8": DType.U8, "int8": DType.I8, "int32": DType.I32, "int64": DType.I64, "bool": DType.BOOL}
_NO_SCALES = np.empty(0)


@dataclass(frozen=True)
class Contents:
    """A constant's values, which stay in the file until they are needed."""

    read: Callable[[], np.ndarray]
    digest: Callable[[], bytes]


@dataclass(frozen=True, eq=False)
class Slot:
    """One of the file's tensors. Only a constant's or an input's `shape` counts: others may be placeholders."""

    name: str
    shape: Shape
    open_axes: tuple[int, ...]
    type: str  # such as "float32" or "int8"
    scales: np.ndarray  # none, one, or one for each index of `axis`
    offsets: np.ndarray
    axis: int
    contents: Contents | None

    @property
    def is_real(self) -> bool:
        """Whether it stands for real numbers, and not for indices, counts or truth values."""
        return self.type in ("float16", "float32") or len(self.scales) > 0

    @property
    def dtype(self) -> DType:
        """That of its values as callers and host nodes see them."""
        if not self.is_real and self.type not in _PLAIN_TYPES:
            raise zoo.Error(f"{self.name!r} is {self.type}")
        return DType.F32 if self.is_real else _PLAIN_TYPES[self.type]

    @property
    def quantization(self) -> Quantization | None:
        """As a feature map of zoo's. One of int16 has none, and runs in float."""
        if not len(self.scales) or self.type == "int16":
            return None
        if self.type not in ("uint8", "int8") or len(self.scales) > 1:
            raise zoo.Error(f"{self.name!r} is quantized, and is not uint8, int8 or int16 with one scale")
        return Quantization(float(self.scales[0]), int(self.offsets[0]) + (INT8_SHIFT if self.type == "int8" else 0))

    def stored(self) -> np.ndarray:
        assert self.contents
        return self.contents.read()

    def values(self) -> np.ndarray:
        """What a constant stands for."""
        return self.to_values(self.stored())

    def to_values(self, stored: np.ndarray) -> np.ndarray:
        if len(self.scales):
            scales, offsets = self._steps(stored.ndim)
            stored = (stored - offsets) * scales
        return np.asarray(stored, self.dtype.storage)

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        if len(self.scales):
            (scales, offsets), bounds = self._steps(values.ndim), np.iinfo(self.type)
            values = np.clip(np.rint(values / scales) + offsets, bounds.min, bounds.max)
        return np.asarray(values).astype(self.type)

    def _steps(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        along = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return self.scales.reshape(along), self.offsets.reshape(along)

    def digest(self) -> bytes:
        """Of `values`."""
        assert self.contents
        return digest_of(self.contents.digest(), self.type, self.scales, self.offsets, self.axis)

    def holding(self, shape: Shape, contents: Contents) -> "Slot":
        """This tensor as a constant, whose `contents` are its `values`."""
        unscaled = {"scales": _NO_SCALES, "offsets": _NO_SCALES, "type": self.dtype.storage.name}
        return replace(self, shape=shape, contents=contents, **unscaled)  # type: ignore[arg-type]


class Options(dict[str, Any]):
    """An operator's options, by the schema's names. As in LiteRT, those of a table that is left out are zero."""

    def __missing__(self, name: str) -> int:
        return 0


@dataclass(frozen=True)
class Operator:
    kind: str
    inputs: list[Slot | None]  # None for one that is left out
    outputs: list[Slot]
    options: Options


@dataclass(frozen=True)
class Model:
    inputs: list[Slot]
    outputs: list[Slot]
    operators: list[Operator]
    metadata: Mapping[str, str]
