"""One operator of the file, with what its converter needs at hand."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tflite import ActivationFunctionType as Fused

import zoo
from zoo.graph import DType, Quantization, Tensor, TensorType, apply, clip, constant, lazy_constant, ops, tanh
from zoo_tflite.file import Operator, Slot

BOUNDS = {Fused.RELU: (0, math.inf), Fused.RELU6: (0, 6), Fused.RELU_N1_TO_1: (-1, 1)}


@dataclass(frozen=True)
class Layer:
    operator: Operator
    computed: Mapping[Slot, Tensor]
    expanded: Mapping[Slot, Slot]  # float weights that the file makes from smaller ones

    @property
    def options(self) -> Any:
        return self.operator.options

    @property
    def output(self) -> Slot:
        return self.operator.outputs[0]

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def slot(self, index: int) -> Slot:
        slot = self.operator.inputs[index]
        if slot is None:
            raise zoo.Error(f"it lacks input {index}")
        return self.expanded.get(slot, slot)

    def tensor(self, index: int = 0) -> Tensor:
        slot = self.slot(index)
        return self.computed[slot] if slot in self.computed else constant(slot.real(), slot.name)

    def integers(self, index: int) -> list[int]:
        return self.slot(index).stored().ravel().tolist()

    def apply(self, op: ops.Op, *inputs: Tensor) -> Tensor:
        return apply(op, *inputs, name=self.output.name, quantization=self.output.quantization)

    def activate(self, x: Tensor) -> Tensor:
        """Applies the activation that is fused into the operator."""
        function = self.options.FusedActivationFunction() if self.options else Fused.NONE
        if function == Fused.NONE:
            return x
        if function == Fused.TANH and not x.type.quantization:
            return tanh(x, x.name)
        if function not in BOUNDS:
            raise zoo.Error(f"its fused activation, number {function}, is not supported")
        low, high = BOUNDS[function]
        if steps := x.type.quantization:
            first, last = np.rint(np.divide((low, high), steps.scale)) + steps.offset
            if first <= 0 and last >= 255:  # saturation does it already
                return x
        return clip(x, low, high, x.name)

    def parameters(self, x: Tensor, bias_index: int, order: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """The weights, with their axes in `order`, and the bias, in the number types that go with `x`."""
        slot = self.slot(1)
        stored = slot.stored().transpose(order)
        bias = self.slot(bias_index) if self.has(bias_index) else None
        zeros = np.zeros(len(stored))
        if not x.type.quantization:
            weights = lazy_constant(lambda: slot.real().transpose(order).copy(), TensorType(stored.shape), slot.name)
            return weights, constant(bias.real() if bias else zeros)
        if slot.type == "int8" and not slot.offsets.any():
            dtype, steps = DType.I8, Quantization(tuple(np.broadcast_to(slot.scales, len(stored)).tolist()))
        elif slot.type == "uint8" and slot.quantization:
            dtype, steps = DType.U8, slot.quantization
        else:
            raise zoo.Error(f"its weights {slot.name!r} must be uint8, or int8 with no offset")
        weights = lazy_constant(stored.copy, TensorType(stored.shape, dtype, steps), slot.name)
        return weights, constant(bias.stored() if bias else zeros, "bias", DType.I32, x.type.quantization.times(steps))
