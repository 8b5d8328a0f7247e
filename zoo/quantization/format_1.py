"""Translates the keys of ranges that were stored in format 1.

Those were the names of the 8-bit tensors of the *simplified* graph, with "#2", "#3" and so on where a name repeated. So
this file keeps that release's rules for simplifying and narrowing, as far as they decided names. It must not share
them with today's code, which is free to change.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, dropwhile, takewhile

from zoo.compiler.origins import only_moves, value_keys
from zoo.graph import DType, Graph, Tensor, ops
from zoo.quantization.ranges import Range

_WEIGHTED = ops.Filter | ops.MatMul
_COPIES = ops.Pad | ops.Slice | ops.Concat | ops.Reshape | ops.Transpose | ops.Resize
_OPERATORS = _WEIGHTED | _COPIES | ops.Input | ops.Pool | ops.Reduce | ops.Unary | ops.Binary | ops.Softmax
_UNBOUNDED = frozenset({"div", "exp", "log", "power", "sqrt", "square", "sum"})


def with_new_keys(ranges: Mapping[str, Range], graph: Graph) -> dict[str, Range]:
    """`graph` is the model as given. An importer may by now make other nodes of a layer than it did then."""
    simplified, given = _simplified(graph)
    held = _held_in_8_bits(simplified)
    layers = defaultdict(list)
    for x in simplified.tensors:
        if x.batched:
            layers[x.name].append(x)

    exact: list[tuple[Tensor, Range]] = []
    inputs: list[tuple[Tensor, Range]] = []
    results: list[tuple[Tensor, Range]] = []
    for name, nodes in layers.items():
        entries, expected = _entries(ranges, name), [x for x in nodes if x in held]
        if len(entries) == len(expected) and all(isinstance(x.op, _OPERATORS) for x in nodes):
            exact += zip(expected, entries, strict=True)
        elif entries and (steps := list(dropwhile(only_moves, nodes))):
            results += _from_the_end(steps, entries, simplified)
            if _has_weights(steps[0]) and len(entries) > len(steps):  # its input was moved under its own name
                inputs.append((steps[0].inputs[0], entries[0]))

    keys = value_keys(graph)
    translated: dict[str, Range] = {}
    for x, found in [*exact, *inputs, *results]:  # the surest first
        translated.setdefault(keys[given[x]], found)
    return translated


def _entries(ranges: Mapping[str, Range], name: str) -> list[Range]:
    keys = (name if number == 1 else f"{name}#{number}" for number in count(1))
    return [ranges[key] for key in takewhile(ranges.__contains__, keys)]


def _from_the_end(steps: Sequence[Tensor], entries: Sequence[Range], graph: Graph) -> Iterator[tuple[Tensor, Range]]:
    """For a layer whose nodes have changed. Its result is still the last."""
    if len(entries) >= len(steps) and all(map(_is_bounded, steps)):
        yield from zip(steps, entries[-len(steps) :], strict=True)
    elif all(reader.name == x.name for x in steps[:-1] for reader in graph.readers[x]):
        yield steps[-1], entries[-1]


def _simplified(graph: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Right in its names and connections alone. With it, the given tensor whose values each holds."""
    given = {x: x for x in graph.inputs}

    def rewrite(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
        node = replace(old, inputs=inputs)
        flowing = [x for x in old.inputs if x.batched]
        if len(flowing) == 1 and flowing[0] not in graph.inputs and graph.only_reader(flowing[0]):
            node = _merged(node, next(x for x in inputs if x.batched))
        given[node] = old
        return node

    return graph.rewrite(rewrite), given


def _merged(node: Tensor, source: Tensor) -> Tensor:
    match node.op, source.op:
        case ops.Binary("mul" | "add"), _ if _has_weights(source) and source.shape == node.shape:
            other = next(x for x in node.inputs if not x.batched)
            per_channel = other.dtype == DType.F32 and all(size == 1 for size in other.shape[:-1])
            if per_channel and source.hints.target == node.hints.target and not node.hints.dummy:
                return replace(source)
        case ops.Conv(), ops.Pad((_, _, _, (0, 0)), "constant", 0):
            return replace(node, inputs=(source.inputs[0], *node.inputs[1:]))
        case ops.Reshape(), ops.Reshape():
            return replace(node, inputs=source.inputs)
        case ops.Transpose(second), ops.Transpose(first):
            return replace(node, op=ops.Transpose(tuple(first[axis] for axis in second)), inputs=source.inputs)
        case ops.Transpose(order), _:
            moved = [axis for axis in order if source.shape[axis] > 1]
            if moved == sorted(moved):
                return replace(node, op=ops.Reshape(node.shape[1:]))
    return node


def _held_in_8_bits(graph: Graph) -> set[Tensor]:
    feeds_weights: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if _has_weights(node) or node in feeds_weights:
            feeds_weights.update(node.inputs)
    narrow: set[Tensor] = set()
    for node in graph.nodes:
        follows = node.batched and _is_bounded(node) and narrow.issuperset(x for x in node.inputs if x.batched)
        if _has_weights(node) or (follows and (node in feeds_weights or _ends_block(node))):
            narrow.add(node)
    return narrow.union(*(node.inputs for node in narrow))


def _has_weights(node: Tensor) -> bool:
    return isinstance(node.op, _WEIGHTED) and node.dtype == DType.F32


def _is_bounded(node: Tensor) -> bool:
    existed = isinstance(node.op, _OPERATORS) and node.dtype == DType.F32
    return existed and not isinstance(node.op, ops.Softmax) and getattr(node.op, "function", None) not in _UNBOUNDED


def _ends_block(node: Tensor) -> bool:
    match node.op:
        case ops.Unary("clip" | "leaky_relu") | ops.Pool() | ops.Reduce():
            return True
    return node.op == ops.Binary("add") and all(x.batched for x in node.inputs)
