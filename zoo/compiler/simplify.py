"""Rewrites that leave a bound graph's results as they are, with less to compute. Constants stay lazy throughout."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from zoo.backend.interface import Backend
from zoo.compiler.adjusting import by_output
from zoo.compiler.origins import rewrite_keeping_keys
from zoo.compiler.patterns import possible_patterns, recover
from zoo.graph import DType, Graph, Tensor, digest_of, lazy_constant, ops
from zoo.host import cache

Rule = Callable[[Tensor], Tensor | None]


def simplify(graph: Graph, reference: Backend) -> Graph:
    """`reference` computes the nodes that depend on constants alone."""
    patterns = possible_patterns(graph)

    def fold_or_recover(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if not inputs:
            return None
        if not old.batched:  # not over its folded inputs, whose reads would nest as deep as the graph
            return fold_constant(old, reference)
        node = old if inputs == old.inputs else replace(old, inputs=inputs)
        return recover(node, patterns) or node

    recovered = rewrite_keeping_keys(graph, fold_or_recover)

    def apply_rules(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
        node = old if inputs == old.inputs else replace(old, inputs=inputs)
        # A rule absorbs the one input that flows into its node, so nothing else may need that input.
        flowing = [source for source in old.inputs if source.batched]
        if len(flowing) == 1 and flowing[0] not in graph.inputs and recovered.only_reader(flowing[0]):
            return next(filter(None, (rule(node) for rule in RULES)), node)
        return node

    return rewrite_keeping_keys(recovered, apply_rules)


def fold_constant(node: Tensor, reference: Backend) -> Tensor:
    """`node`, which depends on constants alone, as a constant."""

    def read() -> np.ndarray:
        return reference.compile(Graph((), node)).run(())[0]

    def digest() -> bytes:
        return digest_of(Graph((), node).digest, cache.code_digest(cache.package_of(type(reference))))

    return lazy_constant(read, node.type, node.name, digest)


def scale_after_filter(node: Tensor) -> Tensor | None:
    """filter(x) * factor, as in batch norm. Like a filter, a norm ends in a scale and a shift for each channel."""
    if not (match := _per_channel(node, "mul")) or not _has_float_bias(match[0]):
        return None
    producer, factor = match
    x, weights, bias = producer.inputs
    return replace(producer, inputs=(x, *(by_output(np.multiply, part, factor) for part in (weights, bias))))


def shift_after_filter(node: Tensor) -> Tensor | None:
    """filter(x) + shift."""
    if not (match := _per_channel(node, "add")) or not _has_float_bias(match[0]):
        return None
    producer, shift = match
    x, weights, bias = producer.inputs
    return replace(producer, inputs=(x, weights, by_output(np.add, bias, shift)))


def padding_before_conv(node: Tensor) -> Tensor | None:
    """conv(pad(x)), where the padding is zeros around the map."""
    source = node.inputs[0]
    if not (isinstance(node.op, ops.Conv) and isinstance(source.op, ops.Pad)):
        return None
    _, rows, columns, channels = source.op.widths
    if source.op.mode != "constant" or source.op.value or any(channels) or _requantizes(source):
        return None
    (top, bottom), (left, right) = np.add(node.op.padding, (rows, columns)).tolist()
    op = replace(node.op, padding=((top, bottom), (left, right)))
    return replace(node, op=op, inputs=(source.inputs[0], *node.inputs[1:]))


def reshape_twice(node: Tensor) -> Tensor | None:
    source = node.inputs[0]
    if isinstance(node.op, ops.Reshape) and isinstance(source.op, ops.Reshape) and not _requantizes(source):
        return replace(node, inputs=source.inputs)
    return None


def transpose_twice(node: Tensor) -> Tensor | None:
    source = node.inputs[0]
    if isinstance(node.op, ops.Transpose) and isinstance(source.op, ops.Transpose) and not _requantizes(source):
        order = tuple(source.op.order[axis] for axis in node.op.order)
        return replace(node, op=ops.Transpose(order), inputs=source.inputs)
    return None


def transpose_of_nothing(node: Tensor) -> Tensor | None:
    """A transpose that moves only axes of size 1 is a reshape."""
    if not isinstance(node.op, ops.Transpose):
        return None
    moved = [axis for axis in node.op.order if node.inputs[0].shape[axis] > 1]
    return replace(node, op=ops.Reshape(node.shape[1:])) if moved == sorted(moved) else None


# A scale or shift in front of a convolution stays: the shift would also move the zeros that pad it.
RULES: tuple[Rule, ...] = (
    scale_after_filter,
    shift_after_filter,
    padding_before_conv,
    reshape_twice,
    transpose_twice,
    transpose_of_nothing,
)


def _per_channel(node: Tensor, function: ops.BinaryFunction) -> tuple[Tensor, Tensor] | None:
    """(x, constant) if `node` combines x with one value, or with one for each channel."""
    if not isinstance(node.op, ops.Binary) or node.op.function != function:
        return None
    x, other = node.inputs if node.inputs[0].batched else node.inputs[::-1]
    fits = x.shape == node.shape and other.dtype == DType.F32 and all(size == 1 for size in other.shape[:-1])
    return (x, other) if fits and x.hints.target == node.hints.target and not node.hints.dummy else None


def _has_float_bias(node: Tensor) -> bool:
    return isinstance(node.op, ops.Filter | ops.MatMul | ops.Normalize) and node.dtype == DType.F32


def _requantizes(node: Tensor) -> bool:
    return node.type.quantization != node.inputs[0].type.quantization
