"""Reads the flatbuffer once. Nothing that comes out of here keeps the file's bytes in memory."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tflite

import zoo
import zoo_tflite
from zoo import limits
from zoo.backend import cache as stored_weights
from zoo.graph import Shape, digest_of
from zoo_tflite.metadata import read_metadata
from zoo_tflite.model import Contents, Model, Operator, Options, Slot
from zoo_tflite.sparse import Level, densify

FILE_BYTES = 2**31
_KEPT_BYTES = 64  # constants this small, such as axes, are read again for each input size, and so stay in memory
_NUMERIC_TYPES = ("float16", "float32", "uint8", "int8", "int16", "int32", "int64", "bool")
_REMEDY = "Download or convert it again."

Read = Callable[[], np.ndarray]


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_TYPES, _OPERATORS = _names(tflite.TensorType), _names(tflite.BuiltinOperator)
_OPTION_TABLES, _INDEX_VECTORS = _names(tflite.BuiltinOptions), _names(tflite.SparseIndexVector)


def pin(path: Path) -> zoo.PinnedFile:
    if path.is_file():
        limits.enforce(repr(str(path)), path.stat().st_size, FILE_BYTES, "bytes")
    return zoo.PinnedFile(path)


def parse(file: zoo.PinnedFile) -> Model:
    content = file.array(0, np.uint8, (file.size,))
    if content[4:8].tobytes() != b"TFL3":
        raise zoo.Error(f"{file.path} is no TFLite model. {_REMEDY}")
    try:
        return _Parser(file, content).model()
    except zoo.Refusals.MALFORMED:
        raise zoo.Error(f"{file.path} is cut short or damaged. {_REMEDY}") from None


class _Parser:
    def __init__(self, file: zoo.PinnedFile, content: np.ndarray) -> None:
        self.file, self.content = file, content
        self.root = tflite.Model.GetRootAs(content.data)

    def model(self) -> Model:
        graph = self.root.Subgraphs(0)
        for count in (graph.TensorsLength(), graph.OperatorsLength()):
            if count > self.file.size:
                raise ValueError("more tables than bytes")
            limits.enforce(repr(str(self.file.path)), count, limits.NODES, "nodes")
        slots = [self._slot(graph.Tensors(index), index) for index in range(graph.TensorsLength())]
        operators = [self._operator(graph.Operators(index), slots) for index in range(graph.OperatorsLength())]
        inputs = [slots[index] for index in _vector(graph.InputsAsNumpy())]
        outputs = [slots[index] for index in _vector(graph.OutputsAsNumpy())]
        return Model(inputs, outputs, operators, read_metadata(self.file, self._description(), inputs))

    def _description(self) -> bytes:
        for entry in map(self.root.Metadata, range(self.root.MetadataLength())):
            if entry.Name() == b"TFLITE_METADATA":
                return self._buffer(entry.Buffer()).tobytes()
        return b""

    def _buffer(self, index: int) -> np.ndarray:
        if index >= self.root.BuffersLength():
            raise IndexError(index)
        buffer = self.root.Buffers(index)
        if buffer.Offset() > 1:  # newer converters put the values after the flatbuffer
            return np.frombuffer(self.content.data, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer.DataAsNumpy())

    def _slot(self, tensor: tflite.Tensor, index: int) -> Slot:
        name = (tensor.Name() or b"").decode(errors="replace")
        shape = tuple(_vector(tensor.ShapeAsNumpy()).tolist())
        open_axes = tuple(np.flatnonzero(_vector(tensor.ShapeSignatureAsNumpy()) < 0).tolist())
        kind = _TYPES.get(tensor.Type(), "of an unknown type").lower()
        contents = None
        if read := self._constant(tensor, name, kind, shape):
            contents = Contents(read, partial(_digest, self.file, index))
        scales, offsets, axis = _steps(tensor.Quantization(), kind, shape)
        return Slot(name, shape, open_axes, kind, scales, offsets, axis, contents)

    def _constant(self, tensor: tflite.Tensor, name: str, kind: str, shape: Shape) -> Read | None:
        data, sparsity = self._buffer(tensor.Buffer()), tensor.Sparsity()
        if kind not in _NUMERIC_TYPES or not (data.size or sparsity or 0 in shape):
            return None
        values = data.view(kind)
        if sparsity:
            limits.enforce(repr(name), math.prod(shape) * values.itemsize, limits.TENSOR_BYTES, "bytes")
            levels = [self._level(sparsity.DimMetadata(index)) for index in range(sparsity.DimMetadataLength())]
            order, blocked = (
                _vector(x).tolist() for x in (sparsity.TraversalOrderAsNumpy(), sparsity.BlockMapAsNumpy())
            )
            return partial(densify, name, self._later(values), shape, order, blocked, levels)
        if min(shape, default=0) < 0:
            raise ValueError(shape)
        return self._later(values.reshape(shape))

    def _level(self, level: tflite.DimensionMetadata) -> Level:
        if level.Format() == tflite.DimensionType.DENSE:
            return level.DenseSize()
        segments = _table(_INDEX_VECTORS[level.ArraySegmentsType()], level.ArraySegments())
        indices = _table(_INDEX_VECTORS[level.ArrayIndicesType()], level.ArrayIndices())
        return self._later(_vector(segments.ValuesAsNumpy())), self._later(_vector(indices.ValuesAsNumpy()))

    def _later(self, view: np.ndarray) -> Read:
        """A function that gives this view of the content, once the content has gone."""
        if view.nbytes <= _KEPT_BYTES:
            return view.copy().copy
        return partial(self.file.array, view.ctypes.data - self.content.ctypes.data, view.dtype, view.shape)

    def _operator(self, operator: tflite.Operator, slots: list[Slot]) -> Operator:
        code = self.root.OperatorCodes(operator.OpcodeIndex())
        kind = _OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
        options = Options()
        if kind == "CUSTOM":
            kind = code.CustomCode().decode(errors="replace")
            options["Custom"] = _vector(operator.CustomOptionsAsNumpy()).tobytes()
        elif (table := operator.BuiltinOptions()) and operator.BuiltinOptionsType() in _OPTION_TABLES:
            options = _options(_table(_OPTION_TABLES[operator.BuiltinOptionsType()], table))
        inputs = [slots[index] if index >= 0 else None for index in _vector(operator.InputsAsNumpy())]
        return Operator(kind, inputs, [slots[index] for index in _vector(operator.OutputsAsNumpy())], options)


def _digest(file: zoo.PinnedFile, tensor: int) -> bytes:
    return digest_of(stored_weights.code_digest(zoo_tflite), file.digest, tensor)


def _steps(steps: tflite.QuantizationParameters | None, kind: str, shape: Shape) -> tuple[np.ndarray, np.ndarray, int]:
    """A tensor's scales, its offsets, and their axis. Some converters leave scales on floats, or write a scale of 0."""
    scales = _vector(steps and steps.ScaleAsNumpy())
    if not steps or "int" not in kind or not scales.any():
        return np.empty(0), np.empty(0), 0
    axis = steps.QuantizedDimension() if len(shape) > 1 else 0  # a depthwise layer's bias may give that of its weights
    if len(scales) > 1 and len(scales) != shape[axis]:
        raise ValueError("the scales do not suit their axis")
    return scales.copy(), np.broadcast_to(_vector(steps.ZeroPointAsNumpy()), scales.shape).copy(), axis


def _table(name: str, union: Any) -> Any:
    table = getattr(tflite, name)()
    table.Init(union.Bytes, union.Pos)
    return table


def _options(table: Any) -> Options:
    options = Options()
    for getter in _getters(type(table).__name__):
        value = getattr(table, getter)()
        options[getter.removesuffix("AsNumpy")] = _vector(value).tolist() if getter.endswith("AsNumpy") else value
    return options


@cache
def _getters(table: str) -> list[str]:
    """The generated class has a method for each field."""
    methods = {name: method for name, method in vars(getattr(tflite, table)).items() if hasattr(method, "__code__")}
    return [name for name, method in methods.items() if method.__code__.co_argcount == 1]


def _vector(values: Any) -> np.ndarray:
    """The reader gives 0 for a vector that is left out."""
    return values if isinstance(values, np.ndarray) else np.empty(0, np.uint8)
