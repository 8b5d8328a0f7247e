"""What the kernels can do. Whatever is not listed here is declined, a subclass of a listed operator too."""

from zoo.backend import may_overflow_int32
from zoo.graph import Tensor, ops

# The cases of `activate` in epilogue.cl, of `combine` in elementwise.cl, and of pool.cl and reduce.cl.
FUNCTIONS: dict[type[ops.Op], tuple[str, ...]] = {
    ops.Unary: (
        "abs", "clip", "elu", "erf", "exp", "gelu", "gelu_tanh", "hard_swish", "leaky_relu", "linear", "log", "power",
        "sigmoid", "softplus", "sqrt", "square", "swish", "tanh",
    ),
    ops.Binary: ("add", "sub", "mul", "div", "max", "min", "prelu"),
    ops.Pool: ("max", "average", "l2"),
    ops.Reduce: ("sum", "mean", "max", "min"),
}  # fmt: skip
OPERATORS = {
    *FUNCTIONS,
    ops.Attention,
    ops.BatchMatMul,
    ops.Concat,
    ops.Conv,
    ops.Deconv,
    ops.Dequantize,
    ops.MatMul,
    ops.Normalize,
    ops.Pad,
    ops.Quantize,
    ops.Reshape,
    ops.Resize,
    ops.Slice,
    ops.Softmax,
    ops.Transpose,
}


def missing_kernel(node: Tensor) -> str | None:
    """Why no kernel can compute `node`, or None if one can."""
    operator, function = type(node.op), getattr(node.op, "function", None)
    if operator not in OPERATORS:
        return f"it has no kernel for {node.op.kind}"
    if function and function not in FUNCTIONS[operator]:
        return f"it has no kernel for {function}"
    if may_overflow_int32(node):
        return "its sums could overflow int32"
    return None
