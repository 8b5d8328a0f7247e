"""An ONNX tensor that depends on no input. Large ones stay in the file until a backend packs them."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from zoo import limits
from zoo.formats.onnx.axes import arrange, plain, reshaped
from zoo.graph import DType, Quantization, Shape, Tensor, TensorType, apply, digest_of, lazy_constant, ops

INT8_SHIFT = 128  # our offsets are those of uint8, and an int8 value plus this is the same step on the same scale

_LARGEST_HELD = 4096  # elements of a derived constant that is computed at once
_DEEPEST = 16  # lazy steps in a row, since a read recurses through them
_DERIVED_KEPT = 16  # for each constant, since some depend on the input's size


class Constant:
    """It remembers what is derived from it, so that importing again for another size computes and hashes nothing."""

    __array_ufunc__ = None

    def __init__(
        self, shape: Shape, dtype: DTypeLike, read: Callable[[], np.ndarray], key: Sequence[object] | None, name: str
    ) -> None:
        """`key` is all that decides the values, as parts of a digest. Without one, they are in memory."""
        self.shape, self.dtype, self.read, self.name = shape, np.dtype(dtype), read, name
        self.ndim, self.size = len(shape), math.prod(shape)
        self._key = key
        self._depth: int = 0 if key is None else 1 + max(getattr(part, "_depth", 0) for part in key)
        self._derived: dict[Hashable, Constant] = {}

    @cached_property
    def values(self) -> np.ndarray:
        """These stay in memory from now on, which those of `read()` do not."""
        return self.read()

    @cached_property
    def digest(self) -> bytes:
        if self._key is None:
            return digest_of(self.values)
        return digest_of(*(part.digest if isinstance(part, Constant) else part for part in self._key))

    @cached_property
    def tensor(self) -> Tensor:
        return self._as_tensor(TensorType(self.shape))

    @property
    def weights(self) -> Tensor:
        """As the weights of a filter, whose outputs are along axis 0."""
        return self.tensor

    def derive(self, function: Callable[..., Any], *arguments: Hashable, shape: Shape, dtype: DTypeLike) -> "Constant":
        """function(self, *arguments), given each constant's values. `function` is known by its name."""
        if found := self._derived.get((function, *arguments)):
            return found
        limits.enforce("Its result", math.prod(shape) * np.dtype(dtype).itemsize, limits.TENSOR_BYTES, "bytes")

        def read() -> np.ndarray:
            with np.errstate(all="ignore"):
                given = (x.read() if isinstance(x, Constant) else x for x in arguments)
                return np.asarray(function(self.read(), *given), dtype)

        found = Constant(shape, dtype, read, (function.__name__, self, *arguments), self.name)
        if found.size <= _LARGEST_HELD or found._depth > _DEEPEST:
            found = held(read(), self.name)
        if len(self._derived) >= _DERIVED_KEPT:
            self._derived.clear()
        self._derived[function, *arguments] = found
        return found

    def reshape(self, shape: Sequence[int]) -> "Constant":
        shape = reshaped(self.shape, shape)
        return self if shape == self.shape else self.derive(np.reshape, shape, shape=shape, dtype=self.dtype)

    def transpose(self, order: Sequence[int]) -> "Constant":
        ops.require(sorted(order) == list(range(self.ndim)), f"{order} is no order of the axes of {self.shape}")
        if tuple(order) == plain(self.ndim):
            return self
        return self.derive(np.transpose, tuple(order), shape=arrange(self.shape, order), dtype=self.dtype)

    def broadcast_to(self, shape: Shape) -> "Constant":
        ops.require(np.broadcast_shapes(self.shape, shape) == shape, f"{self.shape} does not broadcast to {shape}")
        return self if shape == self.shape else self.derive(np.broadcast_to, shape, shape=shape, dtype=self.dtype)

    def _as_tensor(self, type: TensorType) -> Tensor:
        def read() -> np.ndarray:
            return np.asarray(self.read(), type.dtype.storage, order="C")

        return lazy_constant(read, type, self.name, lambda: self.digest)


class Dequantized(Constant):
    """Real values that the file stores in 8 bits, with one zero point, and one scale or one for each step of `axis`."""

    def __init__(self, real: Constant, stored: Constant, scales: np.ndarray, zero_point: int, axis: int) -> None:
        super().__init__(real.shape, real.dtype, real.read, real._key, real.name)
        self._real, self._stored, self._scales, self._zero_point, self._axis = real, stored, scales, zero_point, axis

    @property
    def weights(self) -> Tensor:
        """In their 8 bits too, so that the filter can run on those."""
        if self._scales.size > 1 and self._axis != 0:
            return self.tensor
        stored, offset, dtype = self._stored, self._zero_point, DType.U8
        if stored.dtype == np.int8 and offset:
            stored, offset = stored.derive(_as_uint8, shape=stored.shape, dtype=np.uint8), offset + INT8_SHIFT
        elif stored.dtype == np.int8:
            dtype = DType.I8
        steps = Quantization(self._scales.tolist() if self._scales.size > 1 else self._scales.item(), offset)
        return apply(ops.Dequantize(), stored._as_tensor(TensorType(self.shape, dtype, steps)), name=self.name)

    def reshape(self, shape: Sequence[int]) -> Constant:
        real = self._real.reshape(shape)
        if self._scales.size > 1 and real.shape[: self._axis + 1] != self.shape[: self._axis + 1]:
            return real
        return Dequantized(real, self._stored.reshape(shape), self._scales, self._zero_point, self._axis)

    def transpose(self, order: Sequence[int]) -> Constant:
        real, stored = self._real.transpose(order), self._stored.transpose(order)
        axis = list(order).index(self._axis) if self._scales.size > 1 else 0
        return Dequantized(real, stored, self._scales, self._zero_point, axis)


def widened(dtype: DTypeLike) -> np.dtype:
    """The type in which we compute: float16 files run in float32, as they do on ONNX Runtime's CPU provider."""
    return np.dtype(np.float32 if dtype == np.float16 else dtype)


def held(values: ArrayLike, name: str = "constant") -> Constant:
    array = np.asarray(values)
    array = array.astype(widened(array.dtype), copy=False)
    return Constant(array.shape, array.dtype, lambda: array, None, name)


@lru_cache(256)
def filled(shape: Shape, value: float) -> Constant:
    return held(np.broadcast_to(np.float32(value), shape))


def _as_uint8(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int16) + INT8_SHIFT
