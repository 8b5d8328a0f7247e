"""Moves a bound, simplified f32 graph to 16 or 8 bits. Its inputs and outputs stay f32, and its constants stay lazy."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache

from zoo.errors import Error
from zoo.graph import DType, Graph, Quantization, Tensor, TensorType, digest_of, encode, lazy_constant, ops
from zoo.quantization.equalizing import equalize
from zoo.quantization.scales import Ranges, activation_scales, look_up, symmetric_weights

NUMBER_TYPES = {"f32": DType.F32, "bf16": DType.BF16, "f16": DType.F16, "int8": DType.U8, "qasymm8": DType.U8}

# Their results span too many powers of two for 8 bits, and can overflow f16.
UNBOUNDED = frozenset({"div", "exp", "log", "power", "sqrt", "square", "sum"})

WeightScheme = Callable[[Tensor, Tensor, Quantization], TensorType]


def number_type(name: str) -> DType:
    """The type of the feature maps that `dtype=name` asks for."""
    if name == DType.U8:
        return DType.U8
    if str(name).lower() not in NUMBER_TYPES:
        raise Error(f"There is no number type {name!r}. Choose from: {', '.join(NUMBER_TYPES)}.")
    return NUMBER_TYPES[str(name).lower()]


def convert(graph: Graph, dtype: str, ranges: Ranges | None = None) -> Graph:
    """`graph` in the number type `dtype`. int8 needs `ranges`, from `calibrate`. What is not f32 already is left."""
    target = number_type(dtype)
    if target == DType.F32 or not can_narrow(graph):
        return graph
    if target != DType.U8:
        return retype(graph, narrow_nodes(graph), target, {})
    measured = look_up(graph, narrow_nodes(graph), ranges or {})
    graph = equalize(graph, {x: found.gains for x, found in measured.items()})
    narrow = narrow_nodes(graph)
    return retype(graph, narrow, target, activation_scales(graph, narrow, ranges or {}))


def can_narrow(graph: Graph) -> bool:
    """Whether `convert` would change `graph`, which need not be bound. One quantized already needs no ranges."""
    return any(map(_has_weights, graph.nodes))


def narrow_nodes(graph: Graph) -> frozenset[Tensor]:
    """The nodes that leave f32: those with weights, and what runs between them.

    What comes before the first weights stays f32. After the last, so does all but the end of their block (activation,
    residual add, pooling), which keeps softmax and box decoding exact whatever the model is called.
    """
    feeds_weights: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if _has_weights(node) or node in feeds_weights:
            feeds_weights.update(node.inputs)
    narrow: set[Tensor] = set()
    for node in graph.nodes:
        follows = narrow.issuperset(x for x in node.inputs if x.batched) and _is_bounded(node)
        if _has_weights(node) or (follows and (node in feeds_weights or _ends_block(node))):
            narrow.add(node)
    return frozenset(narrow)


def retype(
    graph: Graph,
    narrow: Collection[Tensor],
    dtype: DType,
    scales: Mapping[Tensor, Quantization],
    weight_scheme: WeightScheme = symmetric_weights,
) -> Graph:
    """Gives the `narrow` nodes the type `dtype`, and converts each value once where it crosses to or from the rest."""
    new = {x: x for x in graph.tensors}

    def narrow_type(x: Tensor) -> TensorType:
        return TensorType(x.shape, dtype, scales.get(x))

    @cache
    def crossed(x: Tensor) -> Tensor:
        op, type = (ops.Dequantize(), x.type) if x in narrow else (ops.Quantize(), narrow_type(x))
        return Tensor(op, (new[x],), type, f"{x.name}/{op.kind}", x.hints)

    def operand(x: Tensor, node: Tensor | None) -> Tensor:
        if x.batched:
            return new[x] if (x in narrow) == (node in narrow) else crossed(x)
        if node and node in narrow and isinstance(node.op, ops.Concat):
            return _encoded(x, replace(narrow_type(node), shape=x.shape))
        return x

    for node in graph.nodes:
        inputs = [operand(x, node) for x in node.inputs]
        if node in narrow and _has_weights(node):
            inputs[1:] = _parameters(inputs[0].type, inputs[1], inputs[2], weight_scheme)
        new[node] = replace(node, inputs=tuple(inputs), type=narrow_type(node) if node in narrow else node.type)
    return Graph(graph.inputs, [operand(x, None) for x in graph.outputs])


def _parameters(x: TensorType, weights: Tensor, bias: Tensor, scheme: WeightScheme) -> tuple[Tensor, Tensor]:
    if not x.quantization:
        return _encoded(weights, TensorType(weights.shape, x.dtype)), bias
    type = scheme(weights, bias, x.quantization)
    assert type.quantization
    sums = TensorType(bias.shape, DType.I32, x.quantization.times(type.quantization))
    return _encoded(weights, type), _encoded(bias, sums)


def _encoded(source: Tensor, type: TensorType) -> Tensor:
    return lazy_constant(
        lambda: encode(source.read(), type), type, source.name, lambda: digest_of("encoded", source.digest)
    )


def _has_weights(node: Tensor) -> bool:
    return isinstance(node.op, ops.Filter | ops.MatMul) and node.dtype == DType.F32


def _is_bounded(node: Tensor) -> bool:
    unbounded = isinstance(node.op, ops.Softmax | ops.Host) or getattr(node.op, "function", None) in UNBOUNDED
    return not unbounded and node.dtype == DType.F32


def _ends_block(node: Tensor) -> bool:
    rectifies = isinstance(node.op, ops.Unary) and node.op.function in ("clip", "leaky_relu")
    residual = node.op == ops.Binary("add") and all(x.batched for x in node.inputs)
    return rectifies or residual or isinstance(node.op, ops.Pool | ops.Reduce)
