"""The nodes that ONNX Runtime's optimizers write. Each is read as its parts, which our backends fuse again."""

from collections.abc import Sequence
from typing import Any

from zoo.formats.onnx.constants import Constant
from zoo.formats.onnx.operators import elementwise, normalization, products, shaping, windows
from zoo.formats.onnx.operators.table import converts, support
from zoo.formats.onnx.value import Operand, Value

_SCALAR_PARAMETERS = {"Clip": ("min", "max"), "LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}
_ACTIVATIONS: dict[str, Any] = {
    "Clip": elementwise.clip,
    "Elu": elementwise.elu,
    "HardSigmoid": elementwise.hard_sigmoid,
    "LeakyRelu": elementwise.leaky_relu,
    "Selu": elementwise.selu,
    "Softsign": elementwise.softsign,
}


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    residual: Operand | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    y = windows.conv(x, weights, bias, **attributes)
    parameters = dict(zip(_SCALAR_PARAMETERS.get(activation, ()), activation_params, strict=True))
    return _activate(y + residual if residual else y, activation, parameters)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    x: Operand, weights: Operand, bias: Operand | None = None, *, activation: str = "", **attributes: Any
) -> Value:
    names = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in names}
    return _activate(products.gemm(x, weights, bias, **attributes), activation, parameters)


def _activate(x: Value, activation: str, parameters: dict[str, float]) -> Value:
    if activation in elementwise.UNARY:
        return elementwise.unary(x, operator=activation)
    support(not activation or activation in _ACTIVATIONS, f"its activation is {activation!r}")
    return _ACTIVATIONS[activation](x, **parameters) if activation else x


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    x: Operand,
    y: Operand,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    x, y = _with_rows_moved(x) if transBatchA else x, _with_rows_moved(y) if transBatchB else y
    return products.gemm(x, y, alpha=alpha, transA=transA, transB=transB)


def _with_rows_moved(x: Operand) -> Operand:
    """From (rows, leading axes, columns) to (leading axes, rows, columns)."""
    return x.transpose((*range(1, x.ndim - 1), 0, x.ndim - 1))


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(x: Value, bias: Operand | None = None, *, operator: str) -> Value:
    return elementwise.gelu(x + bias if bias else x, approximate="tanh" if operator.endswith("FastGelu") else "none")


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x.unary("swish", alpha)


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Value,
    skip: Operand,
    scale: Constant,
    shift: Constant | None = None,
    bias: Constant | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = (x + bias if bias else x) + skip
    return [normalization.layer_norm(total, scale, shift, epsilon=epsilon), None, None, total]


@converts("com.microsoft.Attention")
def packed_attention(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    *masks: Operand,
    num_heads: int,
    mask_filter_value: float = 0.0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Value:
    support(not any(masks) and not unidirectional, "it has a mask or a cache")
    queries, keys, values = shaping.split(products.dense(x, weights, bias), qkv_hidden_sizes, axis=-1, outputs=3)
    return products.attend(queries, keys, values, num_heads, scale or None, None)


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    queries: Value,
    keys: Value,
    values: Value,
    *masks: Operand,
    num_heads: int,
    mask_filter_value: float = 0.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Value:
    support(not any(masks) and not unidirectional and keys.ndim == 3, "it has a bias, a mask or a cache")
    return products.attend(queries, keys, values, num_heads, scale or None, None)
