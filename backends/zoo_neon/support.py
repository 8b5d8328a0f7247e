"""Which nodes neon runs. Whatever is not listed here is declined."""

from zoo.backend import may_overflow_int32
from zoo.graph import DType, Tensor, ops

DTYPES = frozenset({DType.F32, DType.BF16, DType.F16, DType.U8})

# Each operator, with the functions or modes of it that there are kernels for. A subclass may mean anything.
OPERATORS: dict[type[ops.Op], tuple[str, ...]] = {
    ops.Conv: (),
    ops.Deconv: (),
    ops.MatMul: (),
    ops.BatchMatMul: (),
    ops.Attention: (),
    ops.Normalize: (),
    ops.Pool: ("max", "average", "l2"),
    ops.Reduce: ("sum", "mean", "max", "min"),
    ops.Unary: (
        *("abs", "clip", "elu", "erf", "exp", "gelu", "gelu_tanh", "hard_swish", "leaky_relu", "linear", "log"),
        *("power", "sigmoid", "softplus", "sqrt", "square", "swish", "tanh"),
    ),
    ops.Binary: ("add", "sub", "mul", "div", "max", "min", "prelu"),
    ops.Softmax: (),
    ops.Resize: (),
    ops.Pad: ("constant", "reflect", "edge"),
    ops.Slice: (),
    ops.Concat: (),
    ops.Reshape: (),
    ops.Transpose: (),
    ops.Quantize: (),
    ops.Dequantize: (),
}
# Of 8-bit products, whatever they are. The bias is added in 64 bits if need be.
_LONGEST_SAFE_SUM = 2**31 // (255 * 255)
# A layer keeps one running float32 sum, which on a flat map is off by 0.1% at this length.
_LONGEST_FLOAT_SUM = 2**17
_FARTHEST_TAP = 2**24  # positions in a map are 32-bit


def reason_to_decline(node: Tensor) -> str | None:
    op = node.op
    if type(op) not in OPERATORS:
        return f"it has no {op.kind} operator"
    if choices := OPERATORS[type(op)]:
        choice = op.mode if isinstance(op, ops.Pad) else op.function  # type: ignore[attr-defined]
        if choice not in choices:
            return f"it has no {choice} {op.kind}"
    if isinstance(op, ops.Filter | ops.Pool) and _reach(node) > _FARTHEST_TAP:
        return "its stride, padding or dilation is too large"
    if isinstance(op, ops.Filter | ops.MatMul):
        weights = node.inputs[1]
        taps = weights.type.size // weights.shape[0]
        if node.dtype != DType.U8:
            return "its sums are so long that they could drift" if taps > _LONGEST_FLOAT_SUM else None
        return "its sums could overflow 32 bits" if taps > _LONGEST_SAFE_SUM and may_overflow_int32(node) else None
    for x in node.inputs:
        if x.dtype not in DTYPES:
            return f"it has no {x.dtype}"
        if x.type.quantization and isinstance(x.type.quantization.scale, tuple):
            return "only its weights can have a scale for each channel"
    return None


def _reach(node: Tensor) -> int:
    op = node.op
    assert isinstance(op, ops.Filter | ops.Pool)
    dilated = op.window(node.inputs[1].shape) + op.dilation if isinstance(op, ops.Filter) else ()
    return max(*op.stride, *op.padding[0], *op.padding[1], *dilated)
