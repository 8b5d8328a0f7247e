"""Runs a kernel: now if its inputs are constants, and otherwise as a host node."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from zoo.graph import DType, Shape, Tensor, TensorType, dequantize, digest_of, host
from zoo_tflite.host import arithmetic, detection, indexing
from zoo_tflite.layer import Layer, Operand
from zoo_tflite.model import Contents, Operator, Slot
from zoo_tflite.values import Ragged, Value, with_batch

KERNELS = {**arithmetic.KERNELS, **detection.KERNELS, **indexing.KERNELS}
_OPAQUE = TensorType((1,), DType.OPAQUE)


def can_fold(layer: Layer) -> bool:
    if layer.operator.kind in ("RANK", "SHAPE"):
        return not isinstance(layer.operand(0), Ragged)
    return layer.operator.kind in KERNELS and all(map(layer.is_constant, layer.input_numbers))


def fold(layer: Layer) -> list[Slot]:
    results = _trial(layer)
    return [
        slot.holding(values.shape, Contents(values.view, partial(digest_of, values)))
        for slot, values in zip(layer.operator.outputs, results, strict=True)
    ]


def on_host(layer: Layer) -> list[Value | Ragged]:
    operator, kernel = layer.operator, KERNELS[layer.operator.kind]
    operands = list(map(layer.operand, layer.input_numbers))
    computed = [x for x in operands if not isinstance(x, Slot)]
    sources = [x.tensor for x in computed]
    if not kernel.only_compares:
        sources = [dequantize(x, f"{layer.name}/real") if x.type.quantization else x for x in sources]
    # Each entry is a constant's values, or the shape that the next of the node's inputs has in the file.
    arguments = [x.values() if isinstance(x, Slot) else getattr(x, "shape", None) for x in operands]
    compute = partial(_compute_item, operator, arguments)

    sized_by_data = any(layer.has(index) and not layer.is_constant(index) for index in kernel.sized_by)
    shapes: Sequence[Shape | None] = [None] * len(operator.outputs)
    if not sized_by_data and not any(isinstance(x, Ragged) for x in operands):
        shapes = [values.shape for values in _trial(layer)]
    if len(operator.outputs) == 1:
        return [_node(operator.kind, lambda *inputs: compute(*inputs)[0], sources, layer.output, shapes[0])]
    together = host(operator.kind, compute, *sources, type=_OPAQUE, name=f"{layer.name}/results")
    results = enumerate(zip(operator.outputs, shapes, strict=True))
    return [_node("pick", itemgetter(index), [together], slot, shape) for index, (slot, shape) in results]


def _node(
    kind: str, compute: Callable[..., np.ndarray], sources: Sequence[Tensor], slot: Slot, shape: Shape | None
) -> Value | Ragged:
    if shape is None:
        return Ragged(host(kind, compute, *sources, type=_OPAQUE, name=slot.name))
    type = TensorType(with_batch(shape), slot.dtype)
    tensor = host(kind, lambda *inputs: compute(*inputs).reshape(type.shape[1:]), *sources, type=type, name=slot.name)
    return Value(tensor, shape, slot.name)


def _trial(layer: Layer) -> list[np.ndarray]:
    """The results with zeros for what is not known yet. They have the right shapes."""

    def stand_in(index: int, operand: Operand) -> np.ndarray:
        if isinstance(operand, Slot):
            return operand.values()
        assert isinstance(operand, Value)
        dtype = np.uint8 if KERNELS[layer.operator.kind].only_compares else layer.slot(index).dtype.storage
        return np.broadcast_to(np.zeros((), dtype), operand.shape)

    with np.errstate(all="ignore"):
        return _compute(layer.operator, [stand_in(index, layer.operand(index)) for index in layer.input_numbers])


def _compute_item(operator: Operator, arguments: Sequence[Any], *inputs: np.ndarray) -> list[np.ndarray]:
    arrays, given = [], iter(inputs)
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            arrays.append(argument)
        else:
            arrays.append(next(given) if argument is None else next(given).reshape(argument))
    return _compute(operator, arrays)


def _compute(operator: Operator, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    kernel = KERNELS[operator.kind]
    if kernel.on_stored:
        arrays = [slot.to_stored(x) for slot, x in zip(filter(None, operator.inputs), arrays, strict=True)]
    results = kernel.compute(operator.options, *arrays)
    converted = []
    for slot, result in zip(operator.outputs, results if isinstance(results, list) else [results], strict=True):
        x = np.asarray(result)
        converted.append(slot.to_values(x.astype(slot.type) if kernel.on_stored else slot.to_stored(x)))
    return converted
