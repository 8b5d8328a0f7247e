"""Layers in which one activation weighs another."""

from zoo.graph import ops
from zoo.graph.tensor import Tensor, apply, require_tensors


def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    name: str | None = None,
    *,
    heads: int = 1,
    scale: float | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Scaled dot-product attention over (batch, ..., tokens, heads * width). `scale` is by default 1 / sqrt(width)."""
    require_tensors(queries, keys, values)
    if scale is None:
        scale = (max(heads, 1) / queries.shape[-1]) ** 0.5
    inputs = (queries, keys, values) if bias is None else (queries, keys, values, bias)
    return apply(ops.Attention(heads, float(scale)), *inputs, name=name)


def matmul(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """x (batch, ..., M, K) times y (batch, ..., K, N). For trained weights, use `dense`."""
    return apply(ops.BatchMatMul(), x, y, name=name)
