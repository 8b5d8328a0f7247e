"""softmax(scale * queries @ keys + bias) @ values, wherever the scale is applied and however the heads are moved."""

import math
from typing import NamedTuple

import numpy as np

from zoo.compiler.patterns.moves import View, node_like, reshaped, view_of
from zoo.compiler.patterns.scalars import as_line
from zoo.graph import DType, Shape, Tensor, TensorType, digest_of, lazy_constant, ops

_LONGEST_SCORING = 8  # nodes between the first product and the softmax


class _Bias(NamedTuple):
    values: Tensor
    factor: float
    scores: Shape  # as they were where it was added


def attention(node: Tensor) -> Tensor | None:
    if not isinstance(node.op, ops.BatchMatMul):
        return None
    left, right = node.inputs
    # Networks that keep their channels in front compute the transpose: values @ weights transposed.
    for weights, values, transposed in ((left, right, False), (right, left, True)):
        view = view_of(weights).then(_swap(weights)) if transposed else view_of(weights)
        if not view or not view.is_whole or not isinstance(view.base.op, ops.Softmax):
            continue
        if view.shape[-1] == view.base.shape[-1] and (scoring := _scoring(view.base, view.shape[-2:])):
            return _fused(node, *scoring, values, transposed)
    return None


def _scoring(softmax: Tensor, matrix: Shape) -> tuple[Tensor, float, list[_Bias]] | None:
    """The product that `softmax` weighs, with what it is scaled and shifted by on the way."""
    assert isinstance(softmax.op, ops.Softmax)
    x, scale = softmax.inputs[0], softmax.op.beta
    biases: list[_Bias] = []
    for _ in range(_LONGEST_SCORING):
        if x.shape[-2:] != matrix:
            return None
        if isinstance(x.op, ops.BatchMatMul):
            return x, scale, biases
        if isinstance(x.op, ops.Reshape):
            x = x.inputs[0]
        elif (line := as_line(x)) and not line.offset:
            x, scale = line.x, scale * line.slope
        elif x.op == ops.Binary("add"):
            scores, bias = x.inputs if x.inputs[0].batched else x.inputs[::-1]
            if bias.batched or bias.dtype != DType.F32 or scores.shape != x.shape:
                return None
            biases.append(_Bias(bias, scale, x.shape))
            x = scores
        else:
            return None
    return None


def _fused(
    node: Tensor, product: Tensor, scale: float, biases: list[_Bias], values: Tensor, transposed: bool
) -> Tensor:
    queries, keys = product.inputs
    heads = _heads(queries)
    groups = math.prod(queries.shape[:-2]) // heads  # such as windows, which attend apart
    leading = (1, groups) if groups > 1 else (1,)

    q, q_factor = _by_token(queries, leading, heads, node, scaled=True, transposed=False)
    k, k_factor = _by_token(keys, leading, heads, node, scaled=True, transposed=True)
    v, _ = _by_token(values, leading, heads, node, scaled=False, transposed=transposed)
    bias = [_total(biases, (*leading, heads), node.name)] if biases else []
    result = node_like(node, ops.Attention(heads, scale * q_factor * k_factor), q, k, v, *bias)

    # Back to the product's own layout. The moves that follow in the graph usually cancel these.
    by_head = reshaped(result, (1, groups, q.shape[-2], heads, v.shape[-1] // heads), node)
    moved = node_like(node, ops.Transpose((0, 1, 3, 4, 2) if transposed else (0, 1, 3, 2, 4)), by_head)
    return reshaped(moved, node.shape, node)


def _heads(queries: Tensor) -> int:
    """How many of the matrices lie side by side within each token, which `Attention` then reads in place."""
    *leading, tokens, _ = view_of(queries, scaled=True).runs_by_axis() or [[], []]
    runs = [run for axis in leading for run in axis]
    return runs[-1].size if runs and (not tokens or runs[-1].stride < tokens[-1].stride) else 1


def _by_token(
    x: Tensor, leading: Shape, heads: int, like: Tensor, *, scaled: bool, transposed: bool
) -> tuple[Tensor, float]:
    """The matrices `x` as (*leading, tokens, heads * width), and the factor that was taken out of them."""
    tokens, width = x.shape[:-3:-1] if transposed else x.shape[-2:]
    steps = [
        ops.Reshape((math.prod(leading), heads, *x.shape[-2:])),
        ops.Transpose((0, 1, 4, 2, 3) if transposed else (0, 1, 3, 2, 4)),
        ops.Reshape((*leading[1:], tokens, heads * width)),
    ]
    view: View | None = view_of(x, scaled=scaled)
    for op in steps:
        view = view and view.then(op)
    if view and (shortest := view.tensor(like)):
        return shortest, view.factor
    for op in steps:
        x = node_like(like, op, x)
    return x, 1.0


def _total(biases: list[_Bias], leading: Shape, name: str) -> Tensor:
    """Their sum, as a lazy constant that broadcasts to scores with these `leading` axes."""

    def matrix(bias: _Bias) -> Shape:
        return (1, 1, *bias.values.shape)[-2:]

    def arranged(bias: _Bias) -> np.ndarray:
        values = bias.values.read() * np.float32(bias.factor)
        if values.size == math.prod(matrix(bias)):
            return values.reshape(matrix(bias))
        return np.broadcast_to(values, (*bias.scores[:-2], *matrix(bias))).reshape(*leading, *matrix(bias))

    def read() -> np.ndarray:
        return np.ascontiguousarray(sum(map(arranged, biases)), np.float32)

    def digest() -> bytes:
        return digest_of("attention bias", [(bias.values.digest, bias.factor, bias.scores) for bias in biases])

    is_shared = all(bias.values.type.size == math.prod(matrix(bias)) for bias in biases)
    shape = (*(() if is_shared else leading), *np.broadcast_shapes(*map(matrix, biases)))
    return lazy_constant(read, TensorType(shape), name, digest)


def _swap(x: Tensor) -> ops.Transpose:
    rank = len(x.shape)
    return ops.Transpose((*range(rank - 2), rank - 1, rank - 2))
