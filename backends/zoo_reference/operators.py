"""Each operator on real values."""

import math
from collections.abc import Callable
from functools import singledispatch

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zoo.graph import ops, resize_taps

Array = np.ndarray

_QUERIES_AT_ONCE = 128


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[np.float32])(x)


UNARY: dict[str, Callable[[Array, np.float32, np.float32], Array]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "erf": lambda x, a, b: _erf(x),
    "exp": lambda x, a, b: np.exp(x),
    "gelu": lambda x, a, b: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x, a, b: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "hard_swish": lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "power": lambda x, a, b: np.power(x, a),
    "sigmoid": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "softplus": lambda x, a, b: np.logaddexp(x, 0),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "tanh": lambda x, a, b: np.tanh(x),
}
BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
}


@singledispatch
def evaluate(op: ops.Op, *inputs: Array) -> Array:
    raise NotImplementedError(op)


def is_defined(op: ops.Op) -> bool:
    return type(op) in evaluate.registry


@evaluate.register
def _conv(op: ops.Conv, x: Array, weights: Array, bias: Array) -> Array:
    windows = _windows(x, op.window(weights.shape), op.stride, op.padding, 0)
    taps = windows[..., :: op.dilation[0], :: op.dilation[1]]
    return sum(_mix(taps[..., i, j], weights[..., i, j], op.groups) for i, j in np.ndindex(weights.shape[2:])) + bias


@evaluate.register
def _deconv(op: ops.Deconv, x: Array, weights: Array, bias: Array) -> Array:
    batch, height, width, channels = op.shape(x.shape, weights.shape, bias.shape)
    (top, bottom), (left, right) = op.padding
    canvas = np.zeros((batch, top + height + bottom, left + width + right, channels), x.dtype)
    for i, j in np.ndindex(weights.shape[2:]):
        targets = canvas[:, i * op.dilation[0] :: op.stride[0], j * op.dilation[1] :: op.stride[1]]
        targets[:, : x.shape[1], : x.shape[2]] += _mix(x, weights[..., i, j], op.groups)
    return canvas[:, top : top + height, left : left + width] + bias


@evaluate.register
def _matmul(op: ops.MatMul, x: Array, weights: Array, bias: Array) -> Array:
    return x @ weights.T + bias


@evaluate.register
def _batch_matmul(op: ops.BatchMatMul, x: Array, y: Array) -> Array:
    return x @ y


@evaluate.register
def _attention(op: ops.Attention, *inputs: Array) -> Array:
    """A block of queries at a time, so that memory is linear in the tokens."""
    queries, keys, values = (x.reshape(*x.shape[:-1], op.heads, -1).swapaxes(-2, -3) for x in inputs[:3])
    bias = np.broadcast_to(inputs[3] if len(inputs) > 3 else np.float32(0), (*queries.shape[:-1], keys.shape[-2]))
    blocks = []
    for first in range(0, queries.shape[-2], _QUERIES_AT_ONCE):
        block = np.s_[..., first : first + _QUERIES_AT_ONCE, :]
        scores = queries[block] @ keys.swapaxes(-1, -2) * np.float32(op.scale) + bias[block]
        blocks.append(_softmax(ops.Softmax(), scores) @ values)
    return np.concatenate(blocks, axis=-2).swapaxes(-2, -3).reshape(*inputs[0].shape[:-1], -1)


@evaluate.register
def _normalize(op: ops.Normalize, x: Array, scale: Array, shift: Array) -> Array:
    groups = x.astype(np.float64).reshape(*x.shape[: op.axis], -1, op.groups, x.shape[-1] // op.groups)
    centred = groups - groups.mean(axis=(-3, -1), keepdims=True)
    deviation = np.sqrt((centred * centred).mean(axis=(-3, -1), keepdims=True) + op.epsilon)
    return ((centred / deviation).reshape(x.shape) * scale + shift).astype(x.dtype)


@evaluate.register
def _pool(op: ops.Pool, x: Array) -> Array:
    if op.function == "max":
        return _windows(x, op.size, op.stride, op.reach, -np.inf).max(axis=(4, 5))

    def total(values: Array, padding: ops.Padding) -> Array:
        return _windows(values, op.size, op.stride, padding, 0).sum(axis=(4, 5), dtype=np.float64).astype(x.dtype)

    counted = np.pad(np.ones_like(x[:1, ..., :1]), ((0, 0), *op.padding, (0, 0)), constant_values=op.count_padding)
    count = total(counted, ((0, op.overhang[0]), (0, op.overhang[1])))
    return total(x, op.reach) / count if op.function == "average" else np.sqrt(total(x * x, op.reach) / count)


@evaluate.register
def _reduce(op: ops.Reduce, x: Array) -> Array:
    # In f32, one running sum over a large flat map drifts by a percent.
    return getattr(np, op.function)(x.astype(np.float64), axis=op.axes, keepdims=True).astype(x.dtype)


@evaluate.register
def _unary(op: ops.Unary, x: Array) -> Array:
    return UNARY[op.function](x, np.float32(op.a), np.float32(op.b))


@evaluate.register
def _binary(op: ops.Binary, x: Array, y: Array) -> Array:
    return BINARY[op.function](x, y)


@evaluate.register
def _softmax(op: ops.Softmax, x: Array) -> Array:
    scaled = x * op.beta
    powers = np.exp(scaled - scaled.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


@evaluate.register
def _resize(op: ops.Resize, x: Array) -> Array:
    rows, row_weights = resize_taps(op, 0, x.shape[1])
    columns, column_weights = resize_taps(op, 1, x.shape[2])
    x = (x[:, rows] * row_weights[:, :, None, None]).sum(axis=2)
    return (x[:, :, columns] * column_weights[:, :, None]).sum(axis=3)


@evaluate.register
def _pad(op: ops.Pad, x: Array) -> Array:
    return np.pad(x, op.widths, constant_values=op.value) if op.mode == "constant" else np.pad(x, op.widths, op.mode)


@evaluate.register
def _slice(op: ops.Slice, x: Array) -> Array:
    return x.take(op.indices, op.axis)


@evaluate.register
def _concat(op: ops.Concat, *inputs: Array) -> Array:
    batch = max(map(len, inputs))  # a constant has none of its own
    return np.concatenate([np.broadcast_to(x, (batch, *x.shape[1:])) for x in inputs], op.axis)


@evaluate.register
def _reshape(op: ops.Reshape, x: Array) -> Array:
    return x.reshape(len(x), *op.sizes)


@evaluate.register
def _transpose(op: ops.Transpose, x: Array) -> Array:
    return x.transpose(op.order)


@evaluate.register
def _convert(op: ops.Quantize | ops.Dequantize, x: Array) -> Array:
    return x


def _windows(x: Array, size: tuple[int, ...], stride: ops.Pair, padding: ops.Padding, fill: float) -> Array:
    """(batch, rows, columns, channels, window height, window width)."""
    padded = np.pad(x, ((0, 0), *padding, (0, 0)), constant_values=fill)
    return sliding_window_view(padded, size, axis=(1, 2))[:, :: stride[0], :: stride[1]]


def _mix(x: Array, weights: Array, groups: int) -> Array:
    """One tap of a convolution: each group's channels times that group's (outputs, inputs) matrix."""
    by_group = x.reshape(-1, groups, weights.shape[1]).transpose(1, 0, 2)
    matrices = np.ascontiguousarray(weights.reshape(groups, -1, weights.shape[1]).transpose(0, 2, 1))
    return (by_group @ matrices).transpose(1, 0, 2).reshape(*x.shape[:3], -1)
