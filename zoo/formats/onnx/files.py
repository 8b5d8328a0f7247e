"""Reads an ONNX file into plain objects. The numbers of its messages' fields are those of onnx.proto."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo import limits
from zoo.catalogue.refusals import Refusals
from zoo.errors import Error
from zoo.formats.onnx.constants import Constant, held, widened
from zoo.formats.onnx.storage import Storage
from zoo.formats.onnx.wire import LONGEST_HELD, Field, Message, Span, contents, length
from zoo.graph import Shape
from zoo.host.pinning import PinnedFile

OLDEST_OPSET = 7
LARGEST_FILE = 2**31 - 1  # bytes, by protobuf's rule

# The number types that NumPy has, by ONNX's codes.
_TYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
DTYPES = {code: np.dtype(name) for code, name in _TYPE_NAMES.items()}


class _Model:
    PRODUCER, DOMAIN, VERSION, DESCRIPTION, GRAPH, OPSETS, METADATA, FUNCTIONS = 2, 4, 5, 6, 7, 8, 14, 25


class _Graph:
    NODES, NAME, INITIALIZERS, DESCRIPTION, INPUTS, OUTPUTS = 1, 2, 5, 10, 11, 12


class _Node:
    INPUTS, OUTPUTS, NAME, OPERATOR, ATTRIBUTES, DOMAIN = 1, 2, 3, 4, 5, 7


class _Attribute:
    NAME, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TYPE = 1, 2, 3, 4, 5, 6, 7, 8, 9, 20


class _Tensor:
    DIMS, TYPE, FLOATS, INT32S, INT64S, NAME, RAW, EXTERNAL, IS_EXTERNAL = 1, 2, 4, 5, 7, 8, 9, 13, 14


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
        self.data_files: dict[str, Storage] = {}
        self.storage: Storage | None = None
        if isinstance(source, bytes):
            self.title = "The model"
            self.whole = Span(lambda offset, size: source[offset : offset + size], 0, len(source))
            return
        self.title = os.fspath(source)
        if Path(source).is_file():
            limits.enforce(self.title, Path(source).stat().st_size, LARGEST_FILE, "bytes")
        self.storage = Storage(PinnedFile(source))
        self.whole = Span(self.storage.read, 0, self.storage.pinned.size)

    def file(self) -> File:
        model = Message(self.whole)
        graph = model.message(_Model.GRAPH)
        if _Graph.OUTPUTS not in graph or _Model.OPSETS not in model:
            raise ValueError("a model has outputs and an opset")
        opsets = {entry.text(1): entry.integer(2) for entry in model.messages(_Model.OPSETS)}
        self.opset = opsets.get("", opsets.get("ai.onnx", OLDEST_OPSET))
        if self.opset < OLDEST_OPSET:
            oldest = f"the oldest supported is {OLDEST_OPSET}"
            raise Error(f"{self.title} has opset {self.opset}, and {oldest}. Export it again.")
        body = self._body(graph, self._inlined() if _Model.FUNCTIONS in model else graph)
        files = (self.storage, *map(self.data_files.__getitem__, sorted(self.data_files))) if self.storage else ()
        for file in files:
            file.pinned.require_untouched()
        about = About(
            producer_name=model.text(_Model.PRODUCER),
            graph_name=graph.text(_Graph.NAME),
            domain=model.text(_Model.DOMAIN),
            description=model.text(_Model.DESCRIPTION),
            graph_description=graph.text(_Graph.DESCRIPTION),
            version=model.integer(_Model.VERSION),
            custom_metadata_map=_entries(model.messages(_Model.METADATA)),
        )
        return File(self.title, body, about, files)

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
        tensors = map(Message, graph.all(_Graph.INITIALIZERS))
        constants = {x.name: x for x in map(self._constant, tensors)}
        inputs = [x for x in map(_declared, graph.messages(_Graph.INPUTS)) if x.name not in constants]
        outputs = map(_declared, graph.messages(_Graph.OUTPUTS))
        nodes = []
        for node in map(self._node, map(Message, with_nodes.all(_Graph.NODES))):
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
        operator = operator if domain in ("", "ai.onnx") else f"{domain}.{operator}"
        name = node.text(_Node.NAME) or next(iter(outputs), "")
        return Node(operator, name, tuple(inputs), tuple(outputs), attributes, self.opset)

    def _attribute(self, attribute: Message) -> Any:
        """None for the kinds that no vision operator has, such as sparse tensors."""
        match attribute.integer(_Attribute.TYPE) + 1:  # each type's code is one less than the number of its field
            case _Attribute.FLOAT:
                return next(iter(_floats(attribute, _Attribute.FLOAT)), 0.0)
            case _Attribute.INT:
                return attribute.integer(_Attribute.INT)
            case _Attribute.STRING:
                return attribute.text(_Attribute.STRING)
            case _Attribute.TENSOR:
                return self._constant(attribute.message(_Attribute.TENSOR))
            case _Attribute.GRAPH:
                graph = attribute.message(_Attribute.GRAPH)
                return self._body(graph, graph)
            case _Attribute.FLOATS:
                return _floats(attribute, _Attribute.FLOATS)
            case _Attribute.INTS:
                return attribute.integers(_Attribute.INTS)
            case _Attribute.STRINGS:
                return attribute.texts(_Attribute.STRINGS)
        return None

    def _constant(self, tensor: Message) -> Constant:
        name = tensor.text(_Tensor.NAME) or "constant"
        shape, dtype = tuple(tensor.integers(_Tensor.DIMS)), DTYPES.get(tensor.integer(_Tensor.TYPE))
        if min(shape, default=0) < 0:
            raise self._damaged(name, f"the shape {shape}")
        if tensor.integer(_Tensor.IS_EXTERNAL):
            return self._external(name, shape, dtype, _entries(tensor.messages(_Tensor.EXTERNAL)))
        data = tensor.all(_Tensor.RAW) or (tensor.all(_Tensor.FLOATS) if dtype == np.float32 else [])
        if dtype is not None and len(data) == 1:
            if length(data[0]) != math.prod(shape) * dtype.itemsize:
                raise self._damaged(name, f"{length(data[0]):,} bytes for {dtype} of the shape {shape}")
            if self.storage and isinstance(data[0], Span):
                return _in_file(self.storage, data[0].offset, dtype, shape, name)
            return held(np.frombuffer(contents(data[0]), dtype).reshape(shape), name)
        if dtype is not None and self.storage and isinstance(tensor.encoded, Span):
            decode = partial(self._decode, tensor.encoded, name)
            return Constant(shape, widened(dtype), decode, (self.storage.pinned.digest, tensor.encoded.offset), name)
        if (
            dtype is not None
            and (dtype.kind in "biu" or dtype == np.float32)
            and length(tensor.encoded) <= LONGEST_HELD
        ):
            values = (
                tensor.integers(_Tensor.INT64S) or tensor.integers(_Tensor.INT32S) or _floats(tensor, _Tensor.FLOATS)
            )
            if len(values) == math.prod(shape):
                return held(np.array(values).astype(dtype).reshape(shape), name)
        return held(self._decode(tensor.encoded, name), name)

    def _decode(self, tensor: Field, name: str) -> np.ndarray:
        """For the rarer encodings and number types."""
        import onnx
        from google.protobuf.message import DecodeError

        try:
            values = onnx.numpy_helper.to_array(onnx.TensorProto.FromString(contents(tensor)))
        except (DecodeError, *Refusals.MALFORMED) as error:
            raise self._damaged(name, str(error)) from None
        return values.astype(widened(values.dtype), copy=False)

    def _external(self, name: str, shape: Shape, dtype: np.dtype | None, entries: Mapping[str, str]) -> Constant:
        try:
            if dtype is None:
                raise Error(f"{name!r} is of a type that NumPy lacks.")
            storage = self._data_file(entries.get("location", ""))
            offset, size = int(entries.get("offset", 0)), math.prod(shape) * dtype.itemsize
            if int(entries.get("length", size)) != size or not 0 <= offset <= storage.pinned.size - size:
                raise Error(f"{storage.pinned.path.name!r} does not hold all of {name!r}.")
        except Error as error:
            remedy = "Put a whole copy of it beside the model."
            raise Error(f"Cannot read the external data of {self.title}: {str(error).strip()} {remedy}") from None
        found = _in_file(storage, offset, dtype, shape, name)
        return found if size > LONGEST_HELD else held(found.read(), name)

    def _data_file(self, location: str) -> Storage:
        """A model from elsewhere must not make us read any other of the user's files."""
        if not self.storage:
            raise Error("it was given as bytes, and not by its path.")
        if location not in self.data_files:
            folder = os.path.realpath(self.storage.pinned.path.parent)
            path = os.path.normpath(Path(folder, location))
            if Path(location).is_absolute() or not Path(path).is_relative_to(folder) or os.path.realpath(path) != path:
                raise Error(f"{location!r} is a link, or lies outside the model's folder.")
            self.data_files[location] = Storage(PinnedFile(path, remedy=""))
        return self.data_files[location]

    def _damaged(self, name: str, cause: str) -> Error:
        return Error(f"{self.title}: the weights {name!r} are damaged ({cause}). Export the model again.")


def _in_file(storage: Storage, offset: int, dtype: np.dtype, shape: Shape, name: str) -> Constant:
    def read() -> np.ndarray:
        return storage.array(offset, dtype, shape).astype(widened(dtype), copy=False)

    return Constant(shape, widened(dtype), read, (storage.pinned.digest, offset, dtype.str, shape), name)


def _value_of(attributes: Mapping[str, Any]) -> Constant | None:
    """That of a Constant node."""
    for name, value in attributes.items():
        if isinstance(value, Constant):
            return value
        if name.startswith(("value_int", "value_float")):
            return held(np.array(value, np.int64 if name.startswith("value_int") else np.float32))
    return None


def _floats(message: Message, number: int) -> list[float]:
    return np.frombuffer(message.joined(number), "<f4").tolist()


def _entries(messages: Iterable[Message]) -> dict[str, str]:
    return {entry.text(1): entry.text(2) for entry in messages}


def _declared(info: Message) -> Declared:
    name, tensor_type = info.text(1), info.message(2).message(1)
    element_type, shape = 1, 2
    dimensions = tensor_type.message(shape).messages(1)
    sizes = tuple(size.integer(1) if size.integer(1) > 0 else size.text(2) or None for size in dimensions)
    return Declared(name, tensor_type.integer(element_type), sizes if shape in tensor_type else None)
