"""One pass over a file's nodes, for one set of input shapes."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from zoo.catalogue.refusals import Refusals
from zoo.errors import Error
from zoo.formats.onnx.axes import plain
from zoo.formats.onnx.batches import Batch, MixesItems
from zoo.formats.onnx.blocks import Block, find_blocks
from zoo.formats.onnx.constants import Constant, held, widened
from zoo.formats.onnx.evaluation import Evaluation, Inferred
from zoo.formats.onnx.files import Body, Declared, Node
from zoo.formats.onnx.hosting import (
    PLAIN_TYPES,
    Computed,
    HostValue,
    Known,
    Quantized,
    named,
    on_host,
    reshape_item,
    type_of,
)
from zoo.formats.onnx.operators import CONVERTERS, Unsupported
from zoo.formats.onnx.operators.quantized import as_integers
from zoo.formats.onnx.value import Value
from zoo.graph import DType, Graph, Quantization, Shape, Tensor, TensorType, apply, constant, host, input, ops
from zoo.graph.ops import require

_MEASURES = ("Shape", "Size")


class NeedsWholeItems(Exception):
    """An input or output has no first axis of size 1 that could double as our batch."""


class Source:
    """A file's graph, with all that is the same for every input size worked out once."""

    def __init__(self, body: Body) -> None:
        self.evaluation = cache(Evaluation)
        known: dict[str, Known] = {"": None, **body.constants}
        nodes = []
        for node in body.nodes:
            results = None
            if node.operator != "If" and all(name in known for name in node.reads):
                with suppress(Error, *Refusals.MALFORMED):  # each reading will report it
                    results = self.compute(node, [known[name] for name in node.reads], body.needed)
            if results is None:
                nodes.append(node)
            else:
                known.update(results)
        constants = {name: x for name, x in known.items() if isinstance(x, Constant)}
        self.body = replace(body, nodes=tuple(nodes), constants=constants).pruned()

    @cached_property
    def blocks(self) -> dict[Node, Block]:
        return find_blocks(self.body)

    def compute(self, node: Node, operands: Sequence[Known], needed: frozenset[str]) -> dict[str, Known]:
        """The needed outputs: by our own operators if they can, or else now or on the host, by the onnx package."""
        wanted = [place for place, name in enumerate(node.outputs) if name in needed]
        if node.operator in _MEASURES and operands[0] and type_of(operands[0]).is_static:
            return {node.outputs[0]: _measure(node, operands[0].shape)}
        operands = [named(x, node.name) for x in operands]
        if converter := CONVERTERS.get(node.operator):
            try:
                results = converter.convert(node, operands)
                if missing := [place for place in wanted if place >= len(results) or results[place] is None]:
                    raise Unsupported(f"its output number {missing[0] + 1} is not supported")
                return {node.outputs[place]: results[place] for place in wanted}
            except Unsupported as reason:
                if not converter.is_standard:
                    raise Error(str(reason)) from None
        if any(isinstance(x, Computed) for x in operands):
            return {node.outputs[place]: x for place, x in on_host(self.evaluation(node), operands, wanted).items()}
        arrays = self.evaluation(node).run_checked([x.read() if isinstance(x, Constant) else x for x in operands])
        return {node.outputs[place]: _folded(arrays[place], node.name) for place in wanted}


class Reading:
    """batch: how many items the inputs' first axis holds. With 1, nodes may do as they like with that axis.
    whole_items: our batch is an axis of its own, in front of the file's, as `Network.fixed_batch` says.
    again: it is for another size, so it may copy blocks that are simplified already.
    """

    def __init__(self, source: Source, batch: int, whole_items: bool, again: bool = False) -> None:
        self.source = source
        self.blocks = source.blocks if again else {}
        self.copied: set[Node] = set()
        self.batch = Batch(batch) if batch > 1 else None
        self.whole_items = whole_items
        self.values: dict[str, Known] = {"": None}
        self.lost: set[str] = set()  # the results of refused nodes, and all that depends on them
        self.refusals = Refusals()

    def graph(self, shapes: Sequence[Shape]) -> Graph:
        body = self.source.body
        inputs = [self._input(declared, shape) for declared, shape in zip(body.inputs, shapes, strict=True)]
        self._walk(body)
        self.refusals.check("Export the model without them, or cut it in front of them with outputs=.")
        return Graph(inputs, [self._output(declared.name) for declared in body.outputs])

    def _input(self, declared: Declared, shape: Shape) -> Tensor:
        name, dtype = declared.name, widened(np.dtype(declared.dtype))
        item = self.batch.item(shape) if self.batch else shape
        tensor = input(self._after_our_batch(item), name, PLAIN_TYPES[dtype])
        if dtype == np.float32:
            self.values[name] = Value(tensor, shape, plain(len(shape)), self.batch, name)
        elif dtype == np.uint8:  # with a scale, pixels can go straight to a backend
            tensor = replace(tensor, type=TensorType(tensor.shape, DType.U8, Quantization(1.0)))
            real = Value(apply(ops.Dequantize(), tensor, name=name), shape, plain(len(shape)), self.batch, name)
            self.values[name] = Quantized(real, 1.0, 0, dtype)
        else:
            self.values[name] = HostValue(reshape_item(tensor, item), Inferred(dtype, shape), self.batch)
        return tensor

    def _output(self, name: str) -> Tensor:
        if (x := self.values.get(name)) is None:
            raise Error(f"Nothing computes the output {name!r}. Export the model again.")
        if isinstance(x, Constant):
            return self._constant_output(x, name)
        if x.batch and x.batch != Batch(x.batch.size, 0, x.shape[0] // x.batch.size):  # results join along axis 0
            raise MixesItems
        if isinstance(x, Quantized):
            x = as_integers(x, name)
        if isinstance(x, Value):
            return x.named(name).shaped(plain(x.ndim), self._after_our_batch(x.item))
        if x.tensor.dtype != DType.OPAQUE:
            item = x.batch.item(x.shape) if x.batch else x.shape
            return reshape_item(x.tensor, self._after_our_batch(item))
        if x.batch:
            raise MixesItems
        return x.tensor

    def _constant_output(self, x: Constant, name: str) -> Tensor:
        if self.batch:
            raise MixesItems
        if not self.whole_items:
            raise NeedsWholeItems
        if x.dtype == np.float32 and x.size:
            return constant(x.read()[None], name)
        first = cast(Computed, self.values[self.source.body.inputs[0].name])
        trigger = first.real.tensor if isinstance(first, Quantized) else first.tensor  # a host node needs an input
        is_plain = x.dtype in PLAIN_TYPES and x.size
        type = TensorType((1, *x.shape), PLAIN_TYPES[x.dtype]) if is_plain else TensorType((1,), DType.OPAQUE)
        values = x.values
        return host("Constant", lambda _: values, trigger, type=type, name=name)

    def _after_our_batch(self, item: Shape) -> Shape:
        if self.whole_items:
            return item
        if len(item) < 2 or item[0] != 1:
            raise NeedsWholeItems
        return item[1:]

    def _walk(self, body: Body) -> None:
        self.values.update(body.constants)
        for node in body.nodes:
            if node in self.copied:
                continue
            with self.refusals.catching(node.operator, node.name, (), ()):
                if self.lost.isdisjoint(node.reads):
                    self.values.update(self._copy_block(node) or self._compute(node, body.needed))
                    continue
                self._check_alone(node)
            self.lost.update(filter(None, node.outputs))

    def _check_alone(self, node: Node) -> None:
        """For a node after a refused one. What is wrong with it whatever its inputs is a cause of its own."""
        converter = CONVERTERS.get(node.operator)
        is_known = converter and not (converter.is_standard and converter.unknown_attributes(node))
        if not is_known and node.operator not in _MEASURES:
            self.source.evaluation(node).check()

    def _copy_block(self, node: Node) -> dict[str, Known] | None:
        """The result of the block that starts at `node`, if there is one."""
        if (block := self.blocks.get(node)) is None:
            return None
        if (result := block.result(self.values, partial(self.source.compute, needed=self.source.body.needed))) is None:
            return None
        self.copied.update(block.followers)
        return {block.output: result}

    def _compute(self, node: Node, needed: frozenset[str]) -> dict[str, Known]:
        if missing := [name for name in node.reads if name not in self.values]:
            raise Error(f"nothing before it computes its input {missing[0]!r}")
        operands = [self.values[name] for name in node.reads]
        if node.operator != "If" or not isinstance(operands[0], Constant):
            return self.source.compute(node, operands, needed)
        # Exporters write an If where a squeeze depends on a size.
        branch = node.attributes["then_branch" if operands[0].values.item() else "else_branch"]
        self._walk(branch)
        if self.lost.intersection(x.name for x in branch.outputs):
            self.lost.update(node.outputs)
            return {}
        return {name: self.values[x.name] for name, x in zip(node.outputs, branch.outputs, strict=True)}


def _measure(node: Node, shape: Shape) -> Constant:
    if node.operator == "Size":
        return held(np.int64(math.prod(shape)))
    return held(np.array(shape[node.attributes.get("start") : node.attributes.get("end")], np.int64))


def _folded(result: object, name: str) -> Constant:
    require(isinstance(result, np.ndarray), "a constant sequence is not supported")
    return held(cast(np.ndarray, result), name)
