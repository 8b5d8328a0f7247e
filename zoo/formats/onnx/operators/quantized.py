"""Quantized operators, each read as its float twin between a Dequantize and a Quantize. `qdq` joins them again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.formats.onnx.axes import plain
from zoo.formats.onnx.constants import INT8_SHIFT, Constant, Dequantized, filled
from zoo.formats.onnx.evaluation import Inferred
from zoo.formats.onnx.hosting import HostValue, Quantized, cast_on_host, type_of
from zoo.formats.onnx.operators import elementwise, products, reducing, shaping, windows
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.tensors import DTYPES
from zoo.formats.onnx.value import Operand, Value
from zoo.graph import DType, Quantization, Tensor, apply, ops
from zoo.graph.ops import require

Integers = Quantized | HostValue | Constant
EIGHT_BITS = (np.dtype(np.uint8), np.dtype(np.int8))


@converts("QuantizeLinear")
def quantize(
    x: Value,
    scale: Constant,
    zero_point: Constant | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Quantized:
    dtype = zero_point.dtype if zero_point else DTYPES.get(output_dtype) if output_dtype else np.dtype(np.uint8)
    support(dtype is not None and dtype in EIGHT_BITS, "its result is not of 8-bit integers")
    support(scale.size == 1 and scale.values.item() > 0, "it has more than one scale, or no positive one")
    return _rounded(x, scale.values.item(), zero_point.values.item() if zero_point else 0, np.dtype(dtype))


@converts("DequantizeLinear", folds=True)
def dequantize(
    x: Integers,
    scale: Constant,
    zero_point: Constant | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node_name: str,
) -> Operand:
    support(not block_size and scale.dtype == np.float32, "its scales are by block, or not floats")
    if isinstance(x, Constant):
        return _real_weights(x, scale, zero_point or filled((), 0), axis)
    known = type_of(x)
    support(known.is_static and known.dtype in EIGHT_BITS and 0 not in x.shape, "its input is not of 8-bit integers")
    support(scale.size == 1 and scale.values.item() > 0, "it has more than one scale, or no positive one")
    steps = scale.values.item(), zero_point.values.item() if zero_point else 0, np.dtype(known.dtype)
    if isinstance(x, Quantized) and x.steps == steps:
        return x.real
    if isinstance(x, Quantized):
        integers = x.real / x.scale + x.zero_point
    else:
        integers = cast_on_host(x, np.dtype(np.float32), node_name)  # type: ignore[assignment]
    return _rounded((integers - steps[1]) * steps[0], *steps).real


def as_integers(x: Quantized, name: str) -> HostValue:
    """For an output of the graph."""
    if x.dtype == np.int8:  # our 8-bit maps are unsigned
        return cast_on_host(x, x.dtype, name)  # type: ignore[return-value]
    real = x.real.named(name)
    tensor = _quantize_node(real.shaped(plain(real.ndim), real.item), x.scale, x.zero_point, name)
    return HostValue(tensor, Inferred(x.dtype, x.shape), x.batch)


def _rounded(x: Value, scale: float, zero_point: int, dtype: np.dtype) -> Quantized:
    offset = zero_point + INT8_SHIFT if dtype == np.int8 else zero_point
    stored = _quantize_node(x.view(x.order), scale, offset, x.name)
    return Quantized(x.result(ops.Dequantize(), [stored], x.order), scale, zero_point, dtype)


def _quantize_node(x: Tensor, scale: float, offset: int, name: str) -> Tensor:
    return apply(ops.Quantize(), x, name=name, dtype=DType.U8, quantization=Quantization(scale, offset))


def _real_weights(stored: Constant, scale: Constant, zero_point: Constant, axis: int) -> Constant:
    support(stored.dtype.kind in "iu" and max(scale.ndim, zero_point.ndim) <= 1, "its input is not of integers")
    along = [1] * stored.ndim
    if max(scale.size, zero_point.size) > 1:
        along[axis], axis = -1, axis % stored.ndim
        sizes = {scale.size, zero_point.size} - {1}
        require(sizes == {stored.shape[axis]}, f"its scales do not suit axis {axis} of {stored.shape}")
    steps = scale.reshape(along), zero_point.reshape(along)
    real = stored.derive(_real_values, *steps, shape=stored.shape, dtype=np.float32)
    scales, zero_points = scale.values.ravel(), np.unique(zero_point.values)
    if stored.dtype not in EIGHT_BITS or len(zero_points) > 1 or not (np.isfinite(scales) & (scales > 0)).all():
        return real
    return Dequantized(real, stored, scales, int(zero_points[0]), axis)


def _real_values(stored: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    return (stored.astype(np.float32) - zero_point.astype(np.float32)) * scale


def _real_bias(bias: Constant | None, x_scale: Constant, weight_scale: Constant) -> Constant | None:
    return bias and bias.derive(_scaled_sums, x_scale, weight_scale, shape=bias.shape, dtype=np.float32)


def _scaled_sums(sums: np.ndarray, x_scale: np.ndarray, weight_scale: np.ndarray) -> np.ndarray:
    return sums * (x_scale.ravel() * weight_scale.ravel()).squeeze()


def _computed(x: Integers, scale: Constant, zero_point: Constant | None, name: str) -> Value:
    real = dequantize(x, scale, zero_point, node_name=name)
    support(isinstance(real, Value), "its first input must not be a constant")
    assert isinstance(real, Value)
    return real


def _like(x: Integers, y: Value, scale: Constant, zero_point: Constant | None) -> Quantized:
    """`y` in the number type of `x`, which is what a missing zero point stands for."""
    support(scale.size == 1, "its result has more than one scale")
    if zero_point:
        return quantize(y, scale, zero_point)
    return _rounded(y, scale.values.item(), 0, np.dtype(type_of(x).dtype))


@converts("QLinearConv", "com.microsoft.QLinearConv")
def conv(
    x: Integers,
    x_scale: Constant,
    x_zero_point: Constant,
    weights: Constant,
    weight_scale: Constant,
    weight_zero_point: Constant,
    scale: Constant,
    zero_point: Constant,
    bias: Constant | None = None,
    *,
    channels_last: int = 0,
    node_name: str,
    **attributes: Any,
) -> Quantized:
    maps = _channels_first(_computed(x, x_scale, x_zero_point, node_name), channels_last)
    real_weights = _real_weights(weights, weight_scale, weight_zero_point, 0)
    y = windows.conv(maps, real_weights, _real_bias(bias, x_scale, weight_scale), **attributes)
    return _like(x, _as_given(y, channels_last), scale, zero_point)


@converts("QLinearMatMul")
def matmul(
    x: Integers,
    x_scale: Constant,
    x_zero_point: Constant,
    y: Integers,
    y_scale: Constant,
    y_zero_point: Constant,
    scale: Constant,
    zero_point: Constant,
    *,
    node_name: str,
) -> Quantized:
    right = dequantize(y, y_scale, y_zero_point, axis=-1, node_name=node_name)
    return _like(x, products.matmul(_computed(x, x_scale, x_zero_point, node_name), right), scale, zero_point)


@converts("com.microsoft.QGemm")
def gemm(
    x: Integers,
    x_scale: Constant,
    x_zero_point: Constant,
    weights: Constant,
    weight_scale: Constant,
    weight_zero_point: Constant,
    bias: Constant | None = None,
    scale: Constant | None = None,
    zero_point: Constant | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    node_name: str,
) -> Quantized | Value:
    real_weights = _real_weights(weights, weight_scale, weight_zero_point, 0 if transB else 1)
    operands = _computed(x, x_scale, x_zero_point, node_name), real_weights, _real_bias(bias, x_scale, weight_scale)
    y = products.gemm(*operands, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _like(x, y, scale, zero_point) if scale else y


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    x: Value, weights: Constant, scale: Constant, zero_point: Constant | None = None, bias: Constant | None = None
) -> Value:
    y = products.matmul(x, _real_weights(weights, scale, zero_point or filled((), 0), -1))
    return y + bias if bias else y


@converts("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def arithmetic(
    x: Integers,
    x_scale: Constant,
    x_zero_point: Constant | None,
    y: Integers,
    y_scale: Constant,
    y_zero_point: Constant | None,
    scale: Constant,
    zero_point: Constant | None = None,
    *,
    operator: str,
    node_name: str,
) -> Quantized:
    first = dequantize(x, x_scale, x_zero_point, node_name=node_name)
    second = dequantize(y, y_scale, y_zero_point, node_name=node_name)
    return _like(x, elementwise.arithmetic(first, second, operator=_float_twin(operator)), scale, zero_point)


@converts("com.microsoft.QLinearConcat")
def concatenate(scale: Constant, zero_point: Constant, *triples: Integers, axis: int, node_name: str) -> Quantized:
    flat: tuple[Any, ...] = triples  # each part, its scale and its zero point
    parts = [dequantize(*flat[start : start + 3], node_name=node_name) for start in range(0, len(flat), 3)]
    return quantize(shaping.concatenate(*parts, axis=axis), scale, zero_point)


_ONE_INPUT: dict[str, Callable[..., Value]] = {
    "AveragePool": lambda x, **attributes: windows.pool(x, operator="AveragePool", **attributes),
    "GlobalAveragePool": lambda x: reducing.global_pool(x, operator="GlobalAveragePool"),
    "LeakyRelu": elementwise.leaky_relu,
    "Sigmoid": lambda x: x.unary("sigmoid"),
    "Softmax": lambda x, opset, axis=-1: reducing.softmax(x, axis=axis, operator="Softmax", opset=opset),
}


@converts(*(f"com.microsoft.QLinear{operator}" for operator in _ONE_INPUT))
def one_input(
    x: Integers,
    x_scale: Constant,
    x_zero_point: Constant | None,
    scale: Constant,
    zero_point: Constant | None = None,
    *,
    channels_last: int = 0,
    operator: str,
    node_name: str,
    **attributes: Any,
) -> Quantized:
    maps = _channels_first(_computed(x, x_scale, x_zero_point, node_name), channels_last)
    y = _ONE_INPUT[_float_twin(operator)](maps, **attributes)
    return _like(x, _as_given(y, channels_last), scale, zero_point)


def _float_twin(operator: str) -> str:
    return operator.removeprefix("com.microsoft.QLinear")


def _channels_first(x: Value, channels_last: int) -> Value:
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1))) if channels_last else x


def _as_given(y: Value, channels_last: int) -> Value:
    return y.transpose((0, *range(2, y.ndim), 1)) if channels_last else y
