"""A convolution with its batch norm and activation, converted and simplified once for all input sizes.

A file with open sizes is read again for each new size. Most of its nodes are in such blocks, and what they simplify to
does not depend on the size, so later readings only copy it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

from zoo.catalogue import plugins
from zoo.compiler.origins import value_keys
from zoo.compiler.simplify import simplify
from zoo.formats.onnx.constants import Constant, Dequantized
from zoo.formats.onnx.files import Body, Node
from zoo.formats.onnx.hosting import Known
from zoo.formats.onnx.operators.elementwise import BINARY, UNARY
from zoo.formats.onnx.value import Value
from zoo.graph import Graph, Tensor, input, ops

_POINTWISE = frozenset({*UNARY, *BINARY, "BatchNormalization", "Clip", "HardSigmoid", "Identity", "LeakyRelu"})
_LONGEST = 32  # nodes after the convolution

Compute = Callable[[Node, list[Known]], dict[str, Known]]


class Block:
    """`followers` read only the block's own tensors, and constants with one value or one for each channel."""

    def __init__(self, head: Node, followers: list[Node]) -> None:
        self.head, self.followers = head, followers
        self.output = followers[-1].outputs[0]
        self._steps: list[Tensor] | None = None  # the simplified block, once it has been read
        self._names: dict[Tensor, str] = {}
        self._can_copy = True

    def result(self, values: dict[str, Known], compute: Compute) -> Value | None:
        """None if its nodes must be read one by one."""
        x = values.get(self.head.inputs[0])
        if not self._can_copy or not isinstance(x, Value) or x.ndim != 4 or x.item[0] > 1:
            return None
        if self._steps and not self.head.attributes.get("auto_pad", "").startswith("SAME"):
            conv = x.named(self.head.name).on_maps(self._steps[0].op, *self._steps[0].inputs[1:])
        else:  # the padding follows from the size
            conv = cast(Value, compute(self.head, [values[name] for name in self.head.inputs])[self.head.outputs[0]])
        if self._steps is None:
            self._steps = self._simplified(conv, values, compute)
            self._can_copy = bool(self._steps)
        return self._copy(conv, *self._steps) if self._can_copy else None

    def _copy(self, conv: Value, first: Tensor, *others: Tensor) -> Value:
        last = Tensor(conv.tensor.op, (conv.tensor.inputs[0], *first.inputs[1:]), conv.tensor.type, self._names[first])
        copies = {first: last}
        for step in others:
            inputs = tuple(copies.get(x, x) for x in step.inputs)
            last = copies[step] = Tensor(step.op, inputs, last.type, self._names[step])
        return Value(last, conv.shape, conv.order, conv.batch, conv.name)

    def _simplified(self, conv: Value, constants: dict[str, Known], compute: Compute) -> list[Tensor]:
        """The block's nodes, or none if they cannot be copied to another size."""
        source = input(conv.tensor.inputs[0].shape[1:])
        alone = replace(conv.tensor, inputs=(source, *conv.tensor.inputs[1:]))
        values: dict[str, Known] = {self.head.outputs[0]: Value(alone, conv.shape, conv.order, conv.batch, conv.name)}
        for node in self.followers:
            values |= compute(node, [values[name] if name in values else constants[name] for name in node.inputs])
        result = values[self.output]
        if not isinstance(result, Value) or (result.shape, result.order) != (conv.shape, conv.order):
            return []
        graph = simplify(Graph(source, result.tensor), plugins.reference())
        self._names = dict(value_keys(graph))  # as names, so that int8 ranges still find their tensors
        first, *others = graph.nodes
        is_pointwise = all(isinstance(x.op, ops.Unary | ops.Binary) and x.type == alone.type for x in others)
        can_copy = is_pointwise and first.op == alone.op and self._names.keys() >= set(graph.nodes)
        return list(graph.nodes) if can_copy else []


def find_blocks(body: Body) -> dict[Node, Block]:
    """By their convolutions."""
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in body.nodes:
        for name in node.reads:
            readers[name].append(node)
    outputs = Counter(x.name for x in body.outputs)
    blocks = {}
    for head in body.nodes:
        if not _can_lead(head, body):
            continue
        followers: list[Node] = []
        unread = Counter({head.outputs[0]: len(readers[head.outputs[0]]) + outputs[head.outputs[0]]})
        for node in _followers(head, body, readers):
            followers.append(node)
            unread.subtract(name for name in node.inputs if name in unread)
            if not any(unread.values()):  # nothing outside needs any tensor before this one
                blocks[head] = Block(head, followers.copy())
            unread[node.outputs[0]] = len(readers[node.outputs[0]]) + outputs[node.outputs[0]]
    return blocks


def _can_lead(node: Node, body: Body) -> bool:
    """Whether it is a 2-D convolution with constant weights in floats."""
    if node.operator != "Conv" or len(node.inputs) < 2 or len(node.outputs) != 1:
        return False
    if not all(name in body.constants for name in node.inputs[1:]):
        return False
    weights = body.constants[node.inputs[1]]
    return weights.ndim == 4 and not isinstance(weights, Dequantized)


def _followers(head: Node, body: Body, readers: dict[str, list[Node]]) -> Iterator[Node]:
    own = [head.outputs[0]]
    for name in own:  # it grows as we go
        for node in readers[name]:
            if len(own) > _LONGEST or node.operator not in _POINTWISE or len(node.outputs) != 1:
                continue
            others = [body.constants.get(source) for source in node.inputs if source and source not in own]
            if node.outputs[0] not in own and all(x and _is_by_channel(x, node) for x in others):
                own.append(node.outputs[0])
                yield node


def _is_by_channel(x: Constant, node: Node) -> bool:
    if node.operator == "BatchNormalization":
        return x.ndim == 1
    return x.size == 1 or (x.ndim in (3, 4) and x.size == x.shape[-3])
