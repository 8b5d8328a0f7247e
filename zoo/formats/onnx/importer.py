"""Reads an ONNX model as a graph that takes and gives arrays as the file does."""

import enum
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from zoo.catalogue.network import Network
from zoo.errors import Error
from zoo.formats.onnx.activations import recover_activations
from zoo.formats.onnx.axes import plain
from zoo.formats.onnx.files import OWN_DOMAINS, declared_inputs, open_model, opset_of, settle_shapes
from zoo.formats.onnx.folding import fold, result_shapes
from zoo.formats.onnx.operators import CONVERTERS, convert
from zoo.formats.onnx.value import TouchesBatch, Value
from zoo.graph import Graph, Shape, Tensor, constant, input
from zoo.graph.ops import require

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)  # what nonsense in a node causes
NODES_NAMED = 5  # for each reason in the error
COLOUR_CHANNELS = (1, 3, 4)


class Lost(enum.Enum):
    """What stands for a value once a node before it has been refused."""

    COMPUTED = enum.auto()
    CONSTANT = enum.auto()


def read(path: Path, shapes: Mapping[str, Sequence[int]] | None = None) -> Network:
    model, data_files = open_model(Path(path))
    try:
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        return replace(to_network(model, shapes), data_files=data_files, metadata=metadata)
    except Error as error:
        raise Error(f"Cannot import {path}. {error}") from None


def to_network(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]] | None = None) -> Network:
    declared = declared_inputs(model.graph)
    inputs = settle_shapes(declared, shapes or {})
    open_batch = any(sizes and not sizes[0] and name not in (shapes or {}) for name, sizes in declared.items())
    first = next(iter(inputs.values()))
    channels_last = len(first) == 4 and first[3] in COLOUR_CHANNELS and first[1] not in COLOUR_CHANNELS
    layout: Any = "nhwc" if channels_last else "nchw"
    if all(len(shape) > 1 and shape[0] == first[0] for shape in inputs.values()):
        with suppress(TouchesBatch):
            return Network(Reading(model, first[0], open_batch).graph(inputs), layout=layout)
    return Network(Reading(model, None, open_batch).graph(inputs), layout=layout, fixed_batch=True)


class Reading:
    """One pass over the file. `batch` is the size of the first axis, if that is to become our batch axis."""

    def __init__(self, model: onnx.ModelProto, batch: int | None, open_batch: bool) -> None:
        self.source = model.graph
        self.opset = opset_of(model)
        self.batch = batch
        self.open_batch = open_batch
        self.values: dict[str, Any] = {"": None}  # the empty name is that of an input left out
        self.refused: dict[tuple[str, str], list[str]] = {}  # the nodes of each operator, for each reason
        self.needed = {info.name for info in model.graph.output}

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        inputs = {name: self._input(name, shape) for name, shape in shapes.items()}
        self.values.update(inputs)
        self._walk(self.source)
        if self.refused:
            raise Error(self._report())
        outputs = [self._output(info.name) for info in self.source.output]
        return recover_activations(Graph([value.tensor for value in inputs.values()], outputs))

    def _input(self, name: str, shape: Shape) -> Value:
        tensor = input(self._item(shape), name)
        return Value(tensor, shape, plain(len(shape)), self.batch or 1, name)

    def _output(self, name: str) -> Tensor:
        if (value := self.values.get(name)) is None:
            raise Error(f"Nothing computes the output {name!r}. Export the model again.")
        if isinstance(value, Value):
            return replace(value, name=name).shaped(plain(value.ndim), self._item(value.shape))
        require(value.dtype.kind == "f", f"Output {name!r} is {value.dtype}, and only floats are supported. Remove it.")
        if self.batch:
            raise TouchesBatch
        return constant(value[None], name)

    def _item(self, shape: Shape) -> Shape:
        if self.batch and (len(shape) < 2 or shape[0] != self.batch):
            raise TouchesBatch
        return shape[1:] if self.batch else shape

    def _walk(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            try:
                self.values[tensor.name] = numpy_helper.to_array(tensor)
            except MALFORMED as error:
                raise Error(f"The weights {tensor.name!r} are damaged ({error}). Export the model again.") from None
        self.needed.update(name for node in graph.node for name in node.input if name)
        for node in graph.node:
            name = node.name or next(iter(node.output), "")
            try:
                results = self._compute(node, name)
                for position, output in enumerate(node.output[len(results) :], len(results) + 1):
                    require(output not in self.needed, f"its output number {position} is not supported")
            except (Error, *MALFORMED) as error:
                operator = node.op_type if node.domain in OWN_DOMAINS else f"{node.domain}.{node.op_type}"
                reason = str(error).removeprefix(f"Layer {name!r} ").rstrip(".")
                self.refused.setdefault((operator, reason), []).append(name)
                results = self._stand_ins(node)
            self.values.update((output, x) for output, x in zip(node.output, results, strict=False) if output)

    def _compute(self, node: onnx.NodeProto, name: str) -> list[Any]:
        for source in node.input:
            require(source in self.values, f"nothing before it computes its input {source!r}")
        inputs = [self.values[source] for source in node.input]
        computed = any(isinstance(x, Value) or x is Lost.COMPUTED for x in inputs)
        if node.op_type == "CastLike" and isinstance(inputs[0], np.ndarray) and computed:
            return [inputs[0].astype(np.float32)]
        require(node.domain in OWN_DOMAINS, "the operator is not supported")
        require(not computed or node.op_type in CONVERTERS, "the operator is not supported")
        if any(isinstance(x, Lost) for x in inputs):
            lost = Lost.COMPUTED if computed and node.op_type not in ("Shape", "Size") else Lost.CONSTANT
            return [lost] * len(node.output)
        if node.op_type == "If":  # exporters write one where a squeeze depends on a size
            branch = _attributes(node)["then_branch" if inputs[0] else "else_branch"]
            self.needed.update(info.name for info in branch.output)
            self._walk(branch)
            return [self.values[info.name] for info in branch.output]
        if not computed:
            return fold(node, self._inputs_of(node), self.opset)
        while inputs[-1] is None:
            inputs.pop()
        inputs = [replace(x, name=name) if isinstance(x, Value) else x for x in inputs]
        context = {"opset": self.opset, "outputs": len(node.output), "open_batch": self.open_batch}
        return convert(node.op_type, inputs, _attributes(node), **context)

    def _inputs_of(self, node: onnx.NodeProto) -> dict[str, Any]:
        return {name: self.values.get(name, Lost.COMPUTED) for name in node.input if name}

    def _stand_ins(self, node: onnx.NodeProto) -> list[Any]:
        """For a refused node's outputs, so that the nodes after it are still checked as fully as they can be."""
        inputs = self._inputs_of(node)
        results: dict[str, Any] = dict.fromkeys(node.output, Lost.COMPUTED)
        if not any(isinstance(x, Lost) for x in inputs.values()):
            with suppress(Error, *MALFORMED):
                results |= {
                    name: self._input(name, shape) for name, shape in result_shapes(node, inputs, self.opset).items()
                }
        return [results[name] for name in node.output]

    def _report(self) -> str:
        lines = []
        for (operator, reason), names in self.refused.items():
            more = f" and {len(names) - NODES_NAMED} more" if names[NODES_NAMED:] else ""
            line = f"{operator} at {', '.join(map(repr, names[:NODES_NAMED]))}{more}: {reason}"
            lines.append(f"  {line if line.isprintable() else ascii(line)}")  # a file must not drive the terminal
        remedy = "Export the model without them, or cut them off with onnx.utils.extract_model."
        return "\n".join(["These nodes are not supported:", *lines, remedy])


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
