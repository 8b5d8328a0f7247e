"""Reads a file's tensors, in each of the ways that ONNX stores them. Field numbers are those of onnx.proto."""

import math
import os
from functools import partial
from pathlib import Path

import numpy as np

from zoo import limits
from zoo.catalogue.refusals import Refusals
from zoo.errors import Error
from zoo.formats.onnx.constants import Constant, held, widened
from zoo.formats.onnx.storage import Storage
from zoo.formats.onnx.wire import LONGEST_HELD, Field, Message, Span, contents, length
from zoo.graph import Shape
from zoo.host.pinning import PinnedFile

# The number types that NumPy has, by ONNX's codes.
_TYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
DTYPES = {code: np.dtype(name) for code, name in _TYPE_NAMES.items()}


class _Tensor:
    DIMS, TYPE, FLOATS, INT32S, INT64S, NAME, RAW, EXTERNAL, IS_EXTERNAL = 1, 2, 4, 5, 7, 8, 9, 13, 14


class _SparseTensor:
    VALUES, INDICES, DIMS = 1, 2, 3


class TensorReader:
    """`storage` is the model file, unless the model was given as bytes."""

    def __init__(self, title: str, storage: Storage | None) -> None:
        self._title, self._storage = title, storage
        self._data_files: dict[str, Storage] = {}

    def storages(self) -> tuple[Storage, ...]:
        """The model file, and then the external data of the tensors read so far."""
        if not self._storage:
            return ()
        return self._storage, *(self._data_files[location] for location in sorted(self._data_files))

    def dense(self, tensor: Message) -> Constant:
        name = tensor.text(_Tensor.NAME) or "constant"
        shape, dtype = tuple(tensor.integers(_Tensor.DIMS)), DTYPES.get(tensor.integer(_Tensor.TYPE))
        if min(shape, default=0) < 0:
            raise self._damaged(name, f"the shape {shape}")
        if tensor.integer(_Tensor.IS_EXTERNAL):
            return self._external(tensor, name, shape, dtype)
        if dtype is None:
            return held(self._decode(tensor.encoded, name), name)
        parts = tensor.all(_Tensor.RAW)
        if not parts and dtype == np.float32:  # packed floats are raw bytes too
            parts = tensor.all(_Tensor.FLOATS)
        if len(parts) == 1:
            return self._raw(parts[0], name, shape, dtype)
        if self._storage and isinstance(tensor.encoded, Span):
            decode = partial(self._decode, tensor.encoded, name)
            return Constant(shape, widened(dtype), decode, (self._storage.pinned.digest, tensor.encoded.offset), name)
        integers = tensor.integers(_Tensor.INT64S) or tensor.integers(_Tensor.INT32S)
        if len(integers) == math.prod(shape) and (dtype.kind != "f" or not integers):  # float16 has its bits there
            return held(np.array(integers).astype(dtype).reshape(shape), name)
        return held(self._decode(tensor.encoded, name), name)

    def sparse(self, tensor: Message) -> Constant:
        values, indices = (self.dense(tensor.message(part)) for part in (_SparseTensor.VALUES, _SparseTensor.INDICES))
        shape = tuple(tensor.integers(_SparseTensor.DIMS))
        size = math.prod(shape) * values.dtype.itemsize
        limits.enforce(f"The sparse tensor {values.name!r}", size, limits.TENSOR_BYTES, "bytes")

        def read() -> np.ndarray:
            whole = np.zeros(shape, values.dtype)
            try:
                places = indices.read()  # flat indices, or else rows of coordinates
                whole.flat[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = values.read()
            except Refusals.MALFORMED as error:
                raise self._damaged(values.name, str(error)) from None
            return whole

        return Constant(shape, values.dtype, read, ("sparse", values, indices, shape), values.name)

    def _raw(self, data: Field, name: str, shape: Shape, dtype: np.dtype) -> Constant:
        if length(data) != math.prod(shape) * dtype.itemsize:
            raise self._damaged(name, f"{length(data):,} bytes for {dtype} of the shape {shape}")
        if self._storage and isinstance(data, Span):
            return _in_file(self._storage, data.offset, name, shape, dtype)
        return held(np.frombuffer(contents(data), dtype).reshape(shape), name)

    def _decode(self, tensor: Field, name: str, external_bytes: bytes | None = None) -> np.ndarray:
        """For the rarer encodings and number types."""
        import onnx
        from google.protobuf.message import DecodeError

        try:
            proto = onnx.TensorProto.FromString(contents(tensor))
            proto.ClearField("data_location")  # the onnx package must open no file
            if external_bytes is not None:
                proto.raw_data = external_bytes
            values = onnx.numpy_helper.to_array(proto)
        except (DecodeError, *Refusals.MALFORMED) as error:
            raise self._damaged(name, str(error)) from None
        return values.astype(widened(values.dtype), copy=False)

    def _external(self, tensor: Message, name: str, shape: Shape, dtype: np.dtype | None) -> Constant:
        entries = tensor.entries(_Tensor.EXTERNAL)
        try:
            storage = self._data_file(entries.get("location", ""))
            offset, stated = int(entries.get("offset", 0)), entries.get("length")
            left = storage.pinned.size - offset
            size = int(stated or left) if dtype is None else math.prod(shape) * dtype.itemsize
            if offset < 0 or not 0 <= size <= left or int(stated or size) != size:
                raise Error(f"{storage.pinned.path.name!r} does not hold all of {name!r}.")
        except Error as error:
            remedy = "Put a whole copy of it beside the model."
            raise Error(f"{self._title} has external data: {str(error).strip()} {remedy}") from None
        if dtype is None:
            return held(self._decode(tensor.encoded, name, storage.read(offset, size)), name)
        found = _in_file(storage, offset, name, shape, dtype)
        return found if size > LONGEST_HELD else held(found.read(), name)

    def _data_file(self, location: str) -> Storage:
        """A model from elsewhere must not make us read any other of the user's files."""
        if not self._storage:
            raise Error("it was given as bytes, and not by its path.")
        if location not in self._data_files:
            model = self._storage.pinned.path
            folder = _real(model.parent)
            path = Path(os.path.normpath(folder / location))
            # In Hugging Face's cache, the model and its data are both links into one other folder.
            is_beside = _real(path) == path or (model.is_symlink() and _real(path).parent == _real(model).parent)
            if Path(location).is_absolute() or not path.is_relative_to(folder) or not is_beside:
                raise Error(f"{location!r} is a link, or lies outside the model's folder.")
            self._data_files[location] = Storage(PinnedFile(path, remedy=""))
        return self._data_files[location]

    def _damaged(self, name: str, cause: str) -> Error:
        return Error(f"{self._title}: the weights {name!r} are damaged ({cause}). Export the model again.")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises on a loop of links


def _in_file(storage: Storage, offset: int, name: str, shape: Shape, dtype: np.dtype) -> Constant:
    def read() -> np.ndarray:
        return storage.array(offset, dtype, shape).astype(widened(dtype), copy=False)

    return Constant(shape, widened(dtype), read, (storage.pinned.digest, offset, dtype.str, shape), name)
