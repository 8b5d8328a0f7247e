"""One operator of the file, with what its converter needs at hand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from tflite import ActivationFunctionType as Fused

import zoo
from zoo.graph import (
    Shape,
    Tensor,
    TensorType,
    apply,
    clip,
    dequantize,
    digest_of,
    lazy_constant,
    linear,
    ops,
    quantize,
    reshape,
    tanh,
)
from zoo_tflite.model import Operator, Options, Slot
from zoo_tflite.values import Ragged, Value, with_batch

Operand = Slot | Value | Ragged  # a `Slot` is a constant

_BOUNDS = {Fused.RELU: (0, math.inf), Fused.RELU6: (0, 6), Fused.RELU_N1_TO_1: (-1, 1)}


class NeedsHost(zoo.Error):
    """Zoo's operators cannot compute this node. It runs on the host, if we have NumPy code for its kind."""


@dataclass(frozen=True)
class Layer:
    operator: Operator
    known: Mapping[Slot, Operand]  # the file's inputs, and the results of earlier operators

    @property
    def options(self) -> Options:
        return self.operator.options

    @property
    def output(self) -> Slot:
        return self.operator.outputs[0]

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def input_numbers(self) -> range:
        return range(len(self.operator.inputs))

    def has(self, index: int) -> bool:
        return index in self.input_numbers and self.operator.inputs[index] is not None

    def slot(self, index: int) -> Slot:
        if not self.has(index):
            raise zoo.Error(f"it lacks input {index}")
        return self.operator.inputs[index]  # type: ignore[return-value]

    def operand(self, index: int) -> Operand:
        slot = self.slot(index)
        if slot not in self.known and not slot.contents:
            raise zoo.Error(f"its input {slot.name!r}, which is {slot.type}, is neither computed nor a constant number")
        return self.known.get(slot, slot)

    def is_constant(self, index: int) -> bool:
        return isinstance(self.operand(index), Slot)

    def constant(self, index: int) -> Slot:
        operand = self.operand(index)
        if not isinstance(operand, Slot):
            raise NeedsHost(f"its input {self.slot(index).name!r} must be a constant")
        return operand

    def integers(self, index: int) -> list[int]:
        return self.constant(index).stored().ravel().tolist()

    def value(self, index: int = 0) -> Value:
        """An input of real numbers, whose shape is known."""
        operand = self.operand(index)
        if isinstance(operand, Ragged):
            raise NeedsHost(f"the shape of its input {self.slot(index).name!r} depends on the data")
        if not self.slot(index).is_real:
            raise NeedsHost(f"its input {self.slot(index).name!r} is {self.slot(index).type}, with no scale")
        if isinstance(operand, Slot):
            return Value(real_constant(operand, with_batch(operand.shape)), operand.shape, self.name)
        return replace(operand, name=self.name)

    def floats(self, index: int = 0) -> Value:
        """`value` in float, for a result of several nodes that is rounded only once."""
        x = self.value(index)
        return replace(x, tensor=dequantize(x.tensor, f"{self.name}/real"))

    def apply(self, op: ops.Op, *inputs: Tensor) -> Tensor:
        """A node that rounds straight to the output's steps, if it is given 8 bits."""
        in_8_bits = any(x.batched and x.type.quantization for x in inputs)
        return apply(op, *inputs, name=self.name, quantization=self.output.quantization if in_8_bits else None)

    def activate(self, x: Tensor) -> Tensor:
        """Applies the activation that is fused into the operator."""
        if self.options["FusedActivationFunction"] == Fused.TANH and not x.type.quantization:
            return tanh(x, x.name)
        low, high = fused_bounds(self.options)
        first, last = -math.inf, math.inf
        if steps := x.type.quantization:
            first, last = np.multiply(steps.scale, np.subtract((0.5, 254.5), steps.offset))
        return x if low <= first and high >= last else clip(x, low, high, x.name)  # saturation may do it already


def fused_bounds(options: Options) -> tuple[float, float]:
    function = options["FusedActivationFunction"]
    if function != Fused.NONE and function not in _BOUNDS:
        raise zoo.Error(f"its fused activation, number {function}, is not supported")
    return _BOUNDS.get(function, (-math.inf, math.inf))


def axis_of(axis: int, shape: Sequence[int]) -> int:
    return normalize_axis_index(axis, len(shape))


def real_constant(slot: Slot, shape: Shape) -> Tensor:
    return lazy_constant(lambda: slot.values().reshape(shape), TensorType(shape), slot.name, slot.digest)


def transposed_constant(slot: Slot, order: Sequence[int], type: TensorType) -> Tensor:
    """Of the stored integers if `type` is quantized, and otherwise of the real values."""

    def read() -> np.ndarray:
        values = slot.stored() if type.quantization else slot.values()
        return np.ascontiguousarray(values.transpose(order), type.dtype.storage).reshape(type.shape)

    return lazy_constant(read, type, slot.name, lambda: digest_of(slot.digest(), slot.type, tuple(order)))


def settled(x: Value, slot: Slot) -> Value:
    """`x` in the number type that the file gives to `slot`."""
    tensor = x.tensor
    if tensor.type.is_real:
        have, want = tensor.type.quantization, slot.quantization
        if not want:
            tensor = dequantize(tensor, slot.name)
        elif not have:
            tensor = quantize(tensor, want, slot.name)
        elif have != want:  # operators that only move values keep the integers, which then mean something else
            ratio = np.divide(want.scale, have.scale).item()
            shift = np.multiply(want.scale, have.offset - want.offset).item()
            tensor = linear(tensor, ratio, shift, slot.name, quantization=want)
        tensor = reshape(tensor, with_batch(x.shape)[1:], slot.name)
    return Value(tensor, x.shape, slot.name)
