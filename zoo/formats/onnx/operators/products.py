"""Matrix products and attention."""

import math

import numpy as np

from zoo import limits
from zoo.formats.onnx.axes import plain
from zoo.formats.onnx.batches import common
from zoo.formats.onnx.constants import Constant, filled, held
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.value import Operand, Value, binary, with_rank
from zoo.graph import ops
from zoo.graph.ops import require


@converts("MatMul")
def matmul(x: Operand, y: Operand) -> Value:
    inner = y.shape[-2:][:1]
    require(inner and x.shape[-1:] == inner, f"the rows of {x.shape} do not suit the columns of {y.shape}")
    if isinstance(x, Value) and isinstance(y, Constant) and y.ndim == 2:
        return dense(x, y)
    if isinstance(x, Constant) and x.ndim == 2 and isinstance(y, Value) and y.ndim > 1:
        return y.along_last(y.ndim - 2, ops.MatMul(), x.weights, filled(x.shape[:1], 0).tensor)
    if isinstance(x, Value) and isinstance(y, Value) and min(x.ndim, y.ndim) > 1:
        return _product_of_activations(x, y)
    # No operator takes a vector, or a stack of constant matrices: make every product, and then sum.
    if y.ndim > 1:
        rows = x.reshape((*x.shape, 1))
        columns = y if x.ndim == 1 else y.reshape((*y.shape[:-2], 1, *y.shape[-2:]))
        products, axis = binary("mul", rows, columns), -2
    else:
        products, axis = binary("mul", x, y), -1
    axis = products.axis(axis)
    return products.reduce("sum", [axis]).reshape(products.shape[:axis] + products.shape[axis + 1 :])


def dense(x: Value, matrix: Constant, bias: Constant | None = None) -> Value:
    """x @ matrix + bias."""
    bias = bias or filled(matrix.shape[1:], 0)
    return x.along_last(x.axis(-1), ops.MatMul(), matrix.transpose((1, 0)).weights, bias.tensor)


def _product_of_activations(x: Value, y: Value) -> Value:
    leading = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = x.broadcast_to((*leading, *x.shape[-2:])), y.broadcast_to((*leading, *y.shape[-2:]))
    return _on_matrices(ops.BatchMatMul(), [x, y])


def _on_matrices(op: ops.Op, operands: list[Value], bias: Constant | None = None) -> Value:
    """Applies an operator to the last two axes of operands whose other axes are the same."""
    first = operands[0]
    order = plain(first.ndim)
    common(x.batch for x in operands)
    first.touch(order[-2:])
    tensors = [x.view(order, order[-2:]) for x in operands]
    return first.result(op, [*tensors, bias.tensor] if bias else tensors, order)


def swap_last_axes(x: Operand) -> Operand:
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if x.ndim > 1 else x


@converts("Gemm")
def gemm(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    support(isinstance(x, Value) or isinstance(weights, Value), "only its bias is computed")
    x = swap_last_axes(x) if transA else x
    weights = swap_last_axes(weights) if transB else weights
    is_layer = isinstance(weights, Constant) and weights.ndim == 2 and alpha == beta == 1
    if is_layer and isinstance(bias, Constant) and bias.shape == weights.shape[1:]:
        assert isinstance(x, Value) and isinstance(weights, Constant)
        return dense(x, weights, bias)
    y = matmul(x, weights)
    y = y if alpha == 1 else y * alpha
    if bias is None or not beta:
        return y
    if beta == 1:
        return y + bias
    if isinstance(bias, Value):
        return y + bias * beta
    return y + bias.derive(np.multiply, beta, shape=bias.shape, dtype=np.float32)


@converts("Attention")
def attention(
    queries: Value,
    keys: Value,
    values: Value,
    mask: Constant | None = None,
    *cache: Operand,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> Value:
    support(not any(cache) and not softcap, "it has a cache or a soft cap")
    has_head_axis = queries.ndim == 4
    if has_head_axis:
        q_num_heads, kv_num_heads = queries.shape[1], keys.shape[1]
        queries, keys, values = map(_heads_side_by_side, (queries, keys, values))
    support(q_num_heads == kv_num_heads > 0, "its heads share keys")
    bias = _score_bias(mask, bool(is_causal), queries.shape[1], keys.shape[1])
    y = attend(queries, keys, values, q_num_heads, scale, bias)
    return y.reshape((*y.shape[:2], q_num_heads, -1)).transpose((0, 2, 1, 3)) if has_head_axis else y


def attend(queries: Value, keys: Value, values: Value, heads: int, scale: float | None, bias: Constant | None) -> Value:
    """Over (batch, tokens, heads * width). `bias` broadcasts to (batch, heads, queries, keys)."""
    if bias and queries.batch:
        bias = queries.batch.cut(bias.reshape(with_rank(bias, 4).shape))
    op = ops.Attention(heads, math.sqrt(heads / queries.shape[-1]) if scale is None else scale)
    return _on_matrices(op, [queries, keys, values], bias)


def _heads_side_by_side(x: Value) -> Value:
    batch, _, tokens, _ = x.shape
    return x.transpose((0, 2, 1, 3)).reshape((batch, tokens, -1))


def _score_bias(mask: Constant | None, is_causal: bool, queries: int, keys: int) -> Constant | None:
    if mask is None and not is_causal:
        return None
    support(mask is None or mask.shape[-1:] == (keys,), "its mask is shorter than its keys")
    bias = np.zeros((), np.float32) if mask is None else mask.values
    if bias.dtype == bool:
        bias = np.where(bias, np.float32(0), -np.inf)
    if is_causal:
        limits.enforce("Its mask", 4 * queries * keys, limits.TENSOR_BYTES, "bytes")
        bias = np.where(np.tri(queries, keys, dtype=bool), bias, -np.inf)
    support(np.isfinite(bias).any(axis=-1).all(), "its mask hides every key from a query")
    return held(bias.astype(np.float32))
