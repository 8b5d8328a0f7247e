"""One pass over a file's operators, for one set of input shapes."""

from collections.abc import Sequence

import numpy as np

import zoo
from zoo.graph import Graph, Shape, Tensor, TensorType, apply, dequantize, host, input, ops
from zoo_tflite.host.nodes import KERNELS, can_fold, fold, on_host
from zoo_tflite.layer import Layer, NeedsHost, Operand, settled
from zoo_tflite.model import Contents, Model, Slot
from zoo_tflite.operators import CONVERTERS
from zoo_tflite.values import Ragged, Value, leads_with_batch

SUPPORTED = frozenset({*CONVERTERS, *KERNELS, "DENSIFY"})


class Reading:
    """With `fixed_batch`, inputs and outputs have our batch axis in front of the file's whole shapes."""

    def __init__(self, model: Model, shapes: Sequence[Shape], fixed_batch: bool = False) -> None:
        self.model = model
        self.fixed_batch = fixed_batch or not all(map(leads_with_batch, shapes))
        self.inputs: list[Tensor] = []
        self.known: dict[Slot, Operand] = {}
        for slot, shape in zip(model.inputs, shapes, strict=True):
            self.inputs.append(input(shape if self.fixed_batch else shape[1:], slot.name, slot.dtype))
            self.known[slot] = settled(Value(self.inputs[-1], shape, slot.name), slot)

        refusals = zoo.Refusals()
        for operator in model.operators:
            name = operator.outputs[0].name
            if operator.kind not in SUPPORTED:
                refusals.add(operator.kind, name, operator.outputs)
                continue
            with refusals.catching(operator.kind, name, operator.inputs, operator.outputs):
                for slot, x in zip(operator.outputs, _results(Layer(operator, self.known)), strict=True):
                    self.known[slot] = settled(x, slot) if isinstance(x, Value) else x
        refusals.check("Convert the model without them, or cut it in front of them with outputs=.")

    @property
    def outputs_lead_with_batch(self) -> bool:
        results = (self.known.get(slot, slot) for slot in self.model.outputs)
        return all(isinstance(x, Ragged) or x.shape[:1] == (1,) for x in results)

    def graph(self) -> Graph:
        return Graph(self.inputs, list(map(self._output, self.model.outputs)))

    def _output(self, slot: Slot) -> Tensor:
        x = self.known.get(slot, slot)
        if isinstance(x, Ragged):
            return x.tensor
        if isinstance(x, Slot):
            if not x.contents:
                raise zoo.Error(f"Nothing computes the output {slot.name!r}. Convert the model again.")
            return self._constant_output(x, slot.name)
        shape = (1, *x.shape) if self.fixed_batch else x.shape
        tensor = dequantize(x.tensor, slot.name) if x.tensor.type.quantization else x.tensor
        if tensor.shape == shape and tensor.name == slot.name:
            return tensor
        if tensor.type.is_real and len(shape) > 1 and not isinstance(tensor.op, ops.Host):
            return apply(ops.Reshape(shape[1:]), tensor, name=slot.name)
        type = TensorType(shape, tensor.dtype)
        return host("reshape", lambda item: np.reshape(item, shape[1:]), tensor, type=type, name=slot.name)

    def _constant_output(self, slot: Slot, name: str) -> Tensor:
        """Such as a detector's anchors. Each item of a batch gets its own copy."""
        type = TensorType((1, *slot.shape) if self.fixed_batch else slot.shape, slot.dtype)
        values = slot.values().reshape(type.shape[1:])
        return host("constant", lambda _: values, self.inputs[0], type=type, name=name)


def _results(layer: Layer) -> Sequence[Operand]:
    kind = layer.operator.kind
    if kind == "DENSIFY":  # reading a sparse constant does that
        return [layer.constant(0)]
    if kind == "DEQUANTIZE" and layer.is_constant(0):  # folded lazily, since these are the weights
        weights = layer.constant(0)
        return [layer.output.holding(weights.shape, Contents(weights.values, weights.digest))]
    if can_fold(layer):
        return fold(layer)
    try:
        if kind not in CONVERTERS or not layer.output.is_real:
            raise NeedsHost(f"its result is {layer.output.type}, with no scale")
        results = CONVERTERS[kind](layer)
    except NeedsHost:
        if kind not in KERNELS:
            raise
        return on_host(layer)
    return results if isinstance(results, list) else [results]
