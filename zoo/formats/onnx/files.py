"""Reads an ONNX file into plain objects. The numbers of its messages' fields are those of onnx.proto."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo import limits
from zoo.catalogue.refusals import Refusals
from zoo.errors import Error
from zoo.formats.onnx.constants import Constant, held
from zoo.formats.onnx.storage import Storage
from zoo.formats.onnx.tensors import DTYPES, TensorReader
from zoo.formats.onnx.wire import Message, Span, contents
from zoo.host.pinning import PinnedFile

OLDEST_OPSET = 7
LARGEST_FILE = 2**31 - 1  # bytes, by protobuf's rule

# ONNX Runtime's own twins of these are for the 16-bit types, which ONNX has from this opset.
_TWINS, _OPSET_OF_TWINS = ("QuantizeLinear", "DequantizeLinear"), 21


class _Model:
    PRODUCER, DOMAIN, VERSION, DESCRIPTION, GRAPH, OPSETS, METADATA, FUNCTIONS = 2, 4, 5, 6, 7, 8, 14, 25


class _Opset:
    DOMAIN, VERSION = 1, 2


class _Graph:
    NODES, NAME, INITIALIZERS, DESCRIPTION, INPUTS, OUTPUTS, SPARSE_INITIALIZERS = 1, 2, 5, 10, 11, 12, 15


class _Node:
    INPUTS, OUTPUTS, NAME, OPERATOR, ATTRIBUTES, DOMAIN = 1, 2, 3, 4, 5, 7


class _Attribute:
    NAME, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TYPE = 1, 2, 3, 4, 5, 6, 7, 8, 9, 20


class _Info:
    """A ValueInfoProto, and the messages inside it."""

    NAME, TYPE = 1, 2
    TENSOR_TYPE = 1  # of a type
    ELEMENT_TYPE, SHAPE = 1, 2  # of a tensor type
    AXES = 1  # of a shape
    SIZE, SIZE_NAME = 1, 2  # of an axis


@dataclass(frozen=True)
class Declared:
    """An input or output of a graph."""

    name: str
    type_code: int  # 0 for what is no tensor
    sizes: tuple[int | str | None, ...] | None  # an open size is its name, if it has one; None if the rank is unknown

    @property
    def dtype(self) -> np.dtype | None:
        return DTYPES.get(self.type_code)


@dataclass(frozen=True, eq=False)
class Node:
    operator: str  # after its domain and a dot, unless that is ONNX's own
    name: str
    inputs: tuple[str, ...]  # the empty name is that of one left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    opset: int

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and then the names that its subgraphs take from around them."""
        bodies = [body for body in self.attributes.values() if isinstance(body, Body)]
        return (*self.inputs, *dict.fromkeys(name for body in bodies for name in body.captured))


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, or the subgraph of an If or a Loop."""

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, Constant]  # its initializers and Constant nodes

    @cached_property
    def needed(self) -> frozenset[str]:
        return frozenset(name for node in self.nodes for name in node.reads).union(x.name for x in self.outputs) - {""}

    @cached_property
    def captured(self) -> list[str]:
        own = {name for node in self.nodes for name in node.outputs}.union(
            self.constants, (x.name for x in self.inputs)
        )
        return sorted(self.needed - own)

    def pruned(self) -> "Body":
        """Without what no output depends on."""
        needed, nodes = {x.name for x in self.outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(filter(None, node.reads))
                nodes.append(node)
        constants = {name: x for name, x in self.constants.items() if name in needed}
        return replace(self, nodes=tuple(reversed(nodes)), constants=constants)


@dataclass(frozen=True)
class About:
    """What a file says about itself, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class File:
    title: str  # for messages
    body: Body
    about: About
    storages: tuple[Storage, ...]  # itself, unless it was given as bytes, and then its external data


def open_file(source: str | os.PathLike[str] | bytes) -> File:
    """`source` is a path, or a file's bytes."""
    reader = _Reader(source)
    try:
        return reader.file()
    except (*Refusals.MALFORMED, RecursionError):
        raise Error(f"{reader.title} is cut short, or is no ONNX model. Download or export it again.") from None


class _Reader:
    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        self.opset = OLDEST_OPSET
        self.node_count = 0
        if isinstance(source, bytes):
            self.title, storage = "The model", None
            self.whole = Span(lambda offset, size: source[offset : offset + size], 0, len(source))
        else:
            self.title = os.fspath(source)
            if Path(source).is_file():
                limits.enforce(self.title, Path(source).stat().st_size, LARGEST_FILE, "bytes")
            storage = Storage(PinnedFile(source))
            self.whole = Span(storage.read, 0, storage.pinned.size)
        self.tensors = TensorReader(self.title, storage)

    def file(self) -> File:
        model = Message(self.whole)
        graph = model.message(_Model.GRAPH)
        if _Graph.OUTPUTS not in graph or _Model.OPSETS not in model:
            raise ValueError("a model has outputs and an opset")
        opsets = {x.text(_Opset.DOMAIN): x.integer(_Opset.VERSION) for x in model.messages(_Model.OPSETS)}
        self.opset = opsets.get("", opsets.get("ai.onnx", OLDEST_OPSET))
        if self.opset < OLDEST_OPSET:
            oldest = f"the oldest supported is {OLDEST_OPSET}"
            raise Error(f"{self.title} has opset {self.opset}, and {oldest}. Export it again.")
        body = self._body(graph, self._inlined() if _Model.FUNCTIONS in model else graph)
        storages = self.tensors.storages()
        for storage in storages:
            storage.pinned.require_untouched()
        about = About(
            producer_name=model.text(_Model.PRODUCER),
            graph_name=graph.text(_Graph.NAME),
            domain=model.text(_Model.DOMAIN),
            description=model.text(_Model.DESCRIPTION),
            graph_description=graph.text(_Graph.DESCRIPTION),
            version=model.integer(_Model.VERSION),
            custom_metadata_map=model.entries(_Model.METADATA),
        )
        return File(self.title if storages else "the model", body, about, storages)

    def _inlined(self) -> Message:
        """The graph with the file's own functions written out in place of their calls."""
        import onnx
        from google.protobuf.message import DecodeError
        from onnx import inliner

        try:
            model = onnx.load_from_string(contents(self.whole))
            model.graph.ClearField("initializer")
            return Message(inliner.inline_local_functions(model).graph.SerializeToString())
        except (DecodeError, RuntimeError, onnx.checker.ValidationError) as error:
            raise ValueError from error

    def _body(self, graph: Message, with_nodes: Message) -> Body:
        self.node_count += len(with_nodes.all(_Graph.NODES))
        limits.enforce(self.title, self.node_count, limits.NODES, "nodes")
        dense = map(self.tensors.dense, graph.messages(_Graph.INITIALIZERS))
        sparse = map(self.tensors.sparse, graph.messages(_Graph.SPARSE_INITIALIZERS))
        constants = {x.name: x for x in (*dense, *sparse)}
        inputs = [x for x in map(_declared, graph.messages(_Graph.INPUTS)) if x.name not in constants]
        outputs = map(_declared, graph.messages(_Graph.OUTPUTS))
        nodes = []
        for node in map(self._node, with_nodes.messages(_Graph.NODES)):
            if node.operator == "Constant" and (value := _value_of(node.attributes)):
                constants[node.outputs[0]] = value
            else:
                nodes.append(node)
        return Body(tuple(inputs), tuple(outputs), tuple(nodes), constants)

    def _node(self, node: Message) -> Node:
        operator, domain = node.text(_Node.OPERATOR), node.text(_Node.DOMAIN)
        inputs, outputs = node.texts(_Node.INPUTS), node.texts(_Node.OUTPUTS)
        while inputs and not inputs[-1]:
            inputs.pop()
        attributes = {x.text(_Attribute.NAME): self._attribute(x) for x in node.messages(_Node.ATTRIBUTES)}
        opset = self.opset
        if domain == "com.microsoft" and operator in _TWINS:
            opset = _OPSET_OF_TWINS
        elif domain not in ("", "ai.onnx"):
            operator = f"{domain}.{operator}"
        name = node.text(_Node.NAME) or next(iter(outputs), "")
        return Node(operator, name, tuple(inputs), tuple(outputs), attributes, opset)

    def _attribute(self, attribute: Message) -> Any:
        """None for the kinds that no vision operator has, such as sparse tensors."""
        match attribute.integer(_Attribute.TYPE) + 1:  # each type's code is one less than the number of its field
            case _Attribute.FLOAT:
                return next(reversed(attribute.floats(_Attribute.FLOAT)), 0.0)
            case _Attribute.INT:
                return attribute.integer(_Attribute.INT)
            case _Attribute.STRING:
                return attribute.text(_Attribute.STRING)
            case _Attribute.TENSOR:
                return self.tensors.dense(attribute.message(_Attribute.TENSOR))
            case _Attribute.GRAPH:
                graph = attribute.message(_Attribute.GRAPH)
                return self._body(graph, graph)
            case _Attribute.FLOATS:
                return attribute.floats(_Attribute.FLOATS)
            case _Attribute.INTS:
                return attribute.integers(_Attribute.INTS)
            case _Attribute.STRINGS:
                return attribute.texts(_Attribute.STRINGS)
        return None


def _value_of(attributes: Mapping[str, Any]) -> Constant | None:
    """That of a Constant node."""
    for name, value in attributes.items():
        if isinstance(value, Constant):
            return value
        if name.startswith(("value_int", "value_float")):
            return held(np.array(value, np.int64 if name.startswith("value_int") else np.float32))
    return None


def _declared(info: Message) -> Declared:
    tensor_type = info.message(_Info.TYPE).message(_Info.TENSOR_TYPE)
    axes = tensor_type.message(_Info.SHAPE).messages(_Info.AXES)
    sizes = tuple(map(_size, axes)) if _Info.SHAPE in tensor_type else None
    return Declared(info.text(_Info.NAME), tensor_type.integer(_Info.ELEMENT_TYPE), sizes)


def _size(axis: Message) -> int | str | None:
    """Some exporters write an open size as -1 or 0."""
    if (size := axis.integer(_Info.SIZE)) > 0:
        return size
    return axis.text(_Info.SIZE_NAME) or None
