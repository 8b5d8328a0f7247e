"""A TFLite flatbuffer's main graph, as plain data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

import zoo
from zoo.graph import Quantization, Shape

INT8_SHIFT = 128  # zoo's feature maps are uint8, and an int8 value plus this is the same step on the same scale


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper() or name.endswith("Options")}


TYPES, OPERATORS, OPTIONS = map(names_of, (tflite.TensorType, tflite.BuiltinOperator, tflite.BuiltinOptions))


@dataclass(frozen=True, eq=False)
class Slot:
    """One of the file's tensors."""

    name: str
    shape: Shape
    type: str  # such as "float32" or "int8"
    scales: np.ndarray  # none, one, or one for each index of `axis`
    offsets: np.ndarray
    axis: int
    data: np.ndarray  # a constant's bytes
    sparse: bool

    @property
    def quantization(self) -> Quantization | None:
        """As a feature map of zoo's."""
        if self.type == "float32":
            return None
        if self.type not in ("uint8", "int8") or len(self.scales) != 1:
            raise zoo.Error(f"{self.name!r} is {self.type}, and not float32, or uint8 or int8 with one scale")
        return Quantization(float(self.scales[0]), int(self.offsets[0]) + (INT8_SHIFT if self.type == "int8" else 0))

    def stored(self) -> np.ndarray:
        if self.sparse or not self.data.size:
            raise zoo.Error(f"its input {self.name!r} must be a dense constant")
        if self.type not in ("float32", "float16", "uint8", "int8", "int32", "int64"):
            raise zoo.Error(f"its input {self.name!r} is {self.type}")
        return self.data.view(self.type).reshape(self.shape)

    def real(self) -> np.ndarray:
        values = self.stored()
        if values.dtype.kind != "f" and len(self.scales):
            along = [-1 if axis == self.axis else 1 for axis in range(values.ndim)]
            values = (values - self.offsets.reshape(along)) * self.scales.reshape(along)
        return values.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Operator:
    kind: str
    inputs: list[Slot | None]  # None for one that is left out
    outputs: list[Slot]
    options: Any  # the flatbuffer's table for this kind, if it has one


@dataclass(frozen=True)
class Subgraph:
    inputs: list[Slot]
    outputs: list[Slot]
    operators: list[Operator]


def parse(content: bytes) -> Subgraph:
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    slots = [_slot(graph.Tensors(index), model, content) for index in range(graph.TensorsLength())]
    operators = [_operator(graph.Operators(index), model, slots) for index in range(graph.OperatorsLength())]
    inputs, outputs = (
        [slots[index] for index in _vector(end)] for end in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
    )
    return Subgraph(inputs, outputs, operators)


def _slot(tensor: tflite.Tensor, model: tflite.Model, content: bytes) -> Slot:
    buffer, steps = model.Buffers(tensor.Buffer()), tensor.Quantization()
    if buffer.Offset() > 1:  # newer converters put the values after the flatbuffer
        data = np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    else:
        data = _vector(buffer.DataAsNumpy())
    return Slot(
        name=(tensor.Name() or b"").decode(errors="replace"),
        shape=tuple(_vector(tensor.ShapeAsNumpy()).tolist()),
        type=TYPES.get(tensor.Type(), "of an unknown type").lower(),
        scales=_vector(steps and steps.ScaleAsNumpy()),
        offsets=_vector(steps and steps.ZeroPointAsNumpy()),
        axis=steps.QuantizedDimension() if steps else 0,
        data=data,
        sparse=tensor.Sparsity() is not None,
    )


def _operator(operator: tflite.Operator, model: tflite.Model, slots: list[Slot]) -> Operator:
    code = model.OperatorCodes(operator.OpcodeIndex())
    kind = OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
    if kind == "CUSTOM":
        kind = f"CUSTOM {code.CustomCode().decode(errors='replace')!r}"
    options = None
    if (table := operator.BuiltinOptions()) and operator.BuiltinOptionsType() in OPTIONS:
        options = getattr(tflite, OPTIONS[operator.BuiltinOptionsType()])()
        options.Init(table.Bytes, table.Pos)
    inputs = [slots[index] if index >= 0 else None for index in _vector(operator.InputsAsNumpy())]
    return Operator(kind, inputs, [slots[index] for index in _vector(operator.OutputsAsNumpy())], options)


def _vector(values: Any) -> np.ndarray:
    """The reader gives 0 for a vector that is left out."""
    return values if isinstance(values, np.ndarray) else np.empty(0, int)
