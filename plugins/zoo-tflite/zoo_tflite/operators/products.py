"""Matrix products, and the weights of every layer that has some."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

import zoo
from zoo.graph import DType, Quantization, Tensor, TensorType, add, constant, matmul, ops
from zoo_tflite.layer import Layer, NeedsHost, real_constant, transposed_constant
from zoo_tflite.model import Contents, Slot
from zoo_tflite.values import Value, with_batch


def weighted(layer: Layer, source: int, bias_at: int, order: Sequence[int]) -> tuple[Value, Tensor, Tensor]:
    """The input, the weights with their axes in `order`, and the bias, in number types that go together."""
    x, weights = layer.value(source), layer.constant(1)
    if not weights.is_real:
        raise zoo.Error(f"its weights {weights.name!r} are {weights.type}, with no scale")
    shape = tuple(weights.shape[axis] for axis in order)
    bias = layer.constant(bias_at) if layer.has(bias_at) else None
    type = _integer_type(weights, shape, order[0])
    if (steps := x.tensor.type.quantization) and type and type.quantization and layer.output.quantization:
        if bias and bias.type != "int32":
            raise zoo.Error(f"its bias {bias.name!r} is {bias.type}, and 8-bit layers need int32")
        bias_type = TensorType(shape[:1], DType.I32, steps.times(type.quantization))
    else:
        if weights.type == "uint8" and not steps:
            weights = _as_signed(weights)
        x, type, bias_type = layer.floats(source), TensorType(shape), TensorType(shape[:1])
    if bias is None:
        biases = constant(np.zeros(shape[0]), "bias", bias_type.dtype, bias_type.quantization)
    else:
        biases = transposed_constant(bias, range(len(bias.shape)), replace(bias_type, shape=(math.prod(bias.shape),)))
    return x, transposed_constant(weights, order, type), biases


def _integer_type(weights: Slot, shape: tuple[int, ...], output_axis: int) -> TensorType | None:
    """As zoo's 8-bit layers take these weights, if they can."""
    one_scale = len(weights.scales) == 1
    if weights.type == "int8" and not weights.offsets.any() and (one_scale or weights.axis == output_axis):
        return TensorType(shape, DType.I8, Quantization(tuple(np.broadcast_to(weights.scales, shape[0]).tolist())))
    if weights.type == "uint8" and one_scale:
        return TensorType(shape, DType.U8, weights.quantization)
    return None


def _as_signed(weights: Slot) -> Slot:
    """Early converters typed a float layer's weights as uint8. LiteRT reads those bytes as int8, with no offset."""
    assert weights.contents
    contents = Contents(lambda: weights.stored().view(np.int8), weights.contents.digest)
    return replace(weights, type="int8", offsets=np.zeros_like(weights.offsets), contents=contents)


def fully_connected(layer: Layer) -> Value:
    if layer.options["WeightsFormat"]:
        raise zoo.Error("its weights are shuffled")
    source = layer.value().shape
    outputs, inputs = layer.value(1).shape
    rows = source[:-1] if layer.options["KeepNumDims"] else (math.prod(source) // inputs,)
    if layer.is_constant(1):
        x, weights, bias = weighted(layer, 0, 2, (0, 1))
        y = layer.apply(ops.MatMul(), x.viewed(with_batch((*rows, inputs))), weights, bias)
    else:
        columns = layer.floats(1).transposed((1, 0)).viewed((1, inputs, outputs))
        y = matmul(layer.floats().viewed((1, math.prod(rows), inputs)), columns, layer.name)
        if layer.has(2):
            y = add(y, real_constant(layer.constant(2), (outputs,)), layer.name)
    return Value(layer.activate(y), (*rows, outputs), layer.name)


def batch_matmul(layer: Layer) -> Value:
    x, y = layer.floats(0), layer.floats(1)
    if layer.options["AdjX"]:
        x = _flipped(x)
    if layer.is_constant(1) and math.prod(y.shape[:-2]) == 1 and len(y.shape) <= len(x.shape):
        order = range(len(y.shape)) if layer.options["AdjY"] else _last_two_swapped(len(y.shape))
        shape = tuple(y.shape[axis] for axis in order)[-2:]
        weights = transposed_constant(layer.constant(1), order, TensorType(shape))
        product = layer.apply(ops.MatMul(), x.viewed(with_batch(x.shape)), weights, constant(np.zeros(shape[0])))
        return Value(product, (*x.shape[:-1], shape[0]), layer.name)
    if layer.is_constant(0) or layer.is_constant(1) or x.shape[:-2] != y.shape[:-2]:
        raise NeedsHost("it broadcasts a matrix")
    if layer.options["AdjY"]:
        y = _flipped(y)
    (left, shift), (right, _) = x.along(len(x.shape) - 2), y.along(len(y.shape) - 2)
    return x.becomes(matmul(left, right, layer.name), shift)


def _flipped(x: Value) -> Value:
    return x.transposed(_last_two_swapped(len(x.shape)))


def _last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


CONVERTERS: dict[str, Callable[[Layer], Value]] = {"BATCH_MATMUL": batch_matmul, "FULLY_CONNECTED": fully_connected}
