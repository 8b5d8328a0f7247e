"""Decides which nodes of a graph leave f32."""

from collections.abc import Callable

from zoo.graph import DType, Graph, Tensor, ops

# Their results span too many powers of two for 8 bits, and can overflow f16.
_UNBOUNDED = frozenset({"div", "exp", "log", "power", "sqrt", "square", "sum"})
# They work in f32 inside. In 8 bits their inputs' outliers would cost more accuracy than they save time.
_FLOATS_ONLY = ops.Normalize | ops.Attention | ops.BatchMatMul


def narrow_nodes(graph: Graph, dtype: DType, may: Callable[[Tensor], bool] = lambda node: True) -> frozenset[Tensor]:
    """The nodes that take `dtype`: those with weights and what runs between them, of those that `may`.

    What comes before the first weights stays f32. After the last, so does all but the end of their block (activation,
    residual add, pooling), which keeps softmax and box decoding exact whatever the model is called.
    """
    feeds_weights = before_weights(graph)
    at_risk = _may_overflow(graph) if dtype == DType.F16 else set()
    narrow: set[Tensor] = set()
    for node in graph.nodes:
        suits = (
            _is_bounded(node) and node not in at_risk and not (dtype == DType.U8 and isinstance(node.op, _FLOATS_ONLY))
        )
        follows = suits and narrow.issuperset(x for x in node.inputs if x.batched and not _is_gate(x, node))
        if (has_weights(node) or (follows and (node in feeds_weights or _ends_block(node)))) and may(node):
            narrow.add(node)
    return frozenset(narrow)


def can_narrow(graph: Graph) -> bool:
    """Whether `convert` would change `graph`, which need not be bound. One quantized already needs no ranges."""
    return any(map(has_weights, graph.nodes))


def has_weights(node: Tensor) -> bool:
    return isinstance(node.op, ops.Filter | ops.MatMul) and node.dtype == DType.F32


def before_weights(graph: Graph) -> set[Tensor]:
    """The tensors that a layer with weights depends on."""
    found: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if has_weights(node) or node in found:
            found.update(node.inputs)
    return found


def _may_overflow(graph: Graph) -> set[Tensor]:
    """The arithmetic that leads to a division, a root or the like: a variance, say, or scores with a mask."""
    leads_there: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if not _is_bounded(node) or (node in leads_there and not has_weights(node)):
            leads_there.update(node.inputs)
    return {x for x in leads_there if isinstance(x.op, ops.Binary | ops.BatchMatMul)}


def _is_bounded(node: Tensor) -> bool:
    unbounded = isinstance(node.op, ops.Softmax | ops.Host) or getattr(node.op, "function", None) in _UNBOUNDED
    return not unbounded and node.dtype == DType.F32


def _is_gate(x: Tensor, node: Tensor) -> bool:
    """Whether `x` weighs a much larger map, as in squeeze and excitation. It is cheaper to convert than that map."""
    is_bounded = isinstance(x.op, ops.Unary) and x.op.function in ("sigmoid", "clip")
    is_small = x.type.size < node.type.size and any(y.batched and y.shape == node.shape for y in node.inputs)
    return node.op == ops.Binary("mul") and is_bounded and is_small


def _ends_block(node: Tensor) -> bool:
    rectifies = isinstance(node.op, ops.Unary) and node.op.function in ("clip", "leaky_relu")
    residual = node.op == ops.Binary("add") and all(x.batched for x in node.inputs)
    return rectifies or residual or isinstance(node.op, ops.Pool | ops.Reduce)
