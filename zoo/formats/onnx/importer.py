"""Reads an ONNX model as a network that takes and gives arrays as the file does."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from zoo.catalogue.network import Network
from zoo.errors import Error
from zoo.formats.onnx.batches import MixesItems
from zoo.formats.onnx.constants import widened
from zoo.formats.onnx.dynamic import on_real_values
from zoo.formats.onnx.files import Body, Declared, File, open_file
from zoo.formats.onnx.hosting import PLAIN_TYPES
from zoo.formats.onnx.qdq import in_eight_bits
from zoo.formats.onnx.reading import NeedsWholeItems, Reading, Source
from zoo.graph import Graph, Shape, ops
from zoo.signature import Layout

COLOUR_CHANNELS = (1, 3, 4)
TYPICAL_SIDES = (224, 256, 384, 448, 512, 518, 640, 128, 96, 64, 48, 32)  # tried in turn for a file's open sizes
TRIAL_BATCH = 17  # an open batch is independent if this many items give the graph that one does

Shapes = Mapping[str, Sequence[int]]


class NeedsShapes(Error):
    """The file leaves sizes open, and we found none that it takes."""


def read(path: Path, shapes: Shapes | None = None, outputs: Sequence[str] | None = None) -> Network:
    return to_network(open_file(path), shapes, outputs)


def to_network(
    file: File, shapes: Shapes | None = None, outputs: Sequence[str] | None = None, typical: Shapes | None = None
) -> Network:
    """`shapes` fixes the sizes of some inputs. `typical` gives sizes that the file takes, and leaves them open."""
    try:
        return _Importer(file, shapes or {}, outputs).network(typical)
    except Error as error:
        raise type(error)(f"Cannot import {file.title}. {error}") from None


class _Importer:
    def __init__(self, file: File, shapes: Shapes, outputs: Sequence[str] | None) -> None:
        _check_inputs(file.body.inputs)
        _check_portable(file.body)
        body = replace(file.body, inputs=_with_shapes(file.body.inputs, shapes))
        if outputs is not None:
            body = replace(body, outputs=tuple(_named_tensor(body, name) for name in outputs))
        self.source = Source(on_real_values(body.pruned()).pruned())
        self.inputs = body.inputs
        self.metadata, self.storages = file.about.custom_metadata_map, file.storages
        self.pinned = tuple(storage.pinned for storage in file.storages)

    def network(self, typical: Shapes | None) -> Network:
        shapes, network = self._at_typical_size(typical)
        open_axes = [_open_axes(x, shape) for x, shape in zip(self.inputs, shapes, strict=True)]
        has_open_batch = all(0 in axes and shape[0] == 1 for axes, shape in zip(open_axes, shapes, strict=True))
        if has_open_batch and self._items_are_independent(shapes, network):
            open_axes = [axes[1:] for axes in open_axes]
        if not any(open_axes):
            return network
        for storage in self.storages:  # a backend may pack the weights in another way for a size that comes much later
            storage.keep()
        return replace(network, open_axes=tuple(open_axes), resized=partial(self.at, again=True))

    def at(self, shapes: Sequence[Shape], again: bool = False) -> Network:
        first = shapes[0]
        if any(0 in shape for shape in shapes):
            raise Error("An input is empty.")
        graph, whole_items = self._graph(shapes, again)
        channels_last = len(first) == 4 and first[3] in COLOUR_CHANNELS and first[1] not in COLOUR_CHANNELS
        layout: Layout = "nhwc" if channels_last else "nchw"
        graph = in_eight_bits(graph)
        return Network(
            graph,
            layout=layout,
            fixed_batch=whole_items,
            data_files=tuple(file.path for file in self.pinned[1:]),
            pinned=self.pinned,
            metadata=self.metadata,
        )

    def _graph(self, shapes: Sequence[Shape], again: bool) -> tuple[Graph, bool]:
        """For one item if it can be. Otherwise for the file's whole batch, with ours as an axis in front of that."""
        if all(shape and shape[0] == shapes[0][0] for shape in shapes):
            with suppress(MixesItems, NeedsWholeItems):
                return Reading(self.source, shapes[0][0], whole_items=False, again=again).graph(shapes), False
        return Reading(self.source, 1, whole_items=True, again=again).graph(shapes), True

    def _items_are_independent(self, shapes: Sequence[Shape], network: Network) -> bool:
        """`network` is for `shapes`, which have a batch of 1."""
        try:
            reading = Reading(self.source, TRIAL_BATCH, network.fixed_batch)
            several = reading.graph([(TRIAL_BATCH, *shape[1:]) for shape in shapes])
        except (MixesItems, NeedsWholeItems, Error):
            return False
        return _same_graph(network.graph, in_eight_bits(several))

    def _at_typical_size(self, typical: Shapes | None) -> tuple[list[Shape], Network]:
        if typical:
            shapes = [_checked_shape(x, typical[x.name]) for x in self.inputs]
            return shapes, self.at(shapes)
        errors: list[str] = []
        for shapes in self._trial_shapes():
            try:
                return shapes, self.at(shapes)
            except Error as error:
                errors.append(str(error))
        if len(set(errors)) == 1:  # the size is not the cause
            raise Error(errors[0])
        unsettled = next(x for x in self.inputs if x.sizes is None or _open_axes(x, x.sizes))
        name, problem = unsettled.name, f"Input {unsettled.name!r} takes {_shape_text(unsettled)}"
        if errors:
            problem += ", and none of the usual sizes suits the model"
        remedy = f"Give its sizes with shapes={{{name!r}: (...)}}."
        raise NeedsShapes(" ".join([f"{problem}. {remedy}", *(f"At the first: {error}" for error in errors[:1])]))

    def _trial_shapes(self) -> Iterator[list[Shape]]:
        if any(x.sizes is None for x in self.inputs):
            return
        trained_at = re.fullmatch(r"\[(\d{1,4}), (\d{1,4})\]", self.metadata.get("imgsz", ""))  # Ultralytics' key
        maps = [(int(trained_at[1]), int(trained_at[2]))] if trained_at else []
        maps += [(side, side) for side in TYPICAL_SIDES]
        tried = []
        for batch, channels, (height, width) in product((1, 2), (3, 1), maps):
            shapes = [_filled(x.sizes or (), batch, channels, height, width) for x in self.inputs]
            if shapes not in tried:
                tried.append(shapes)
                yield shapes


def _check_inputs(inputs: Sequence[Declared]) -> None:
    if not inputs:
        raise Error("The file has no inputs, so there is nothing to run. Export the model again.")
    for x in inputs:
        if x.dtype is None or widened(x.dtype) not in PLAIN_TYPES:
            found = f"of type {x.type_code}" if x.dtype is None else x.dtype
            supported = ", ".join(["float16", *map(str, PLAIN_TYPES)])
            raise Error(f"Input {x.name!r} is {found}. Export the model with one of: {supported}.")


def _check_portable(body: Body) -> None:
    """Such a file's weights are in blocks as wide as one CPU's vectors, and it does not say how wide."""
    if any(node.operator.startswith("com.microsoft.nchwc.") for node in body.nodes):
        remedy = "Load the original file, or save it again at the level ORT_ENABLE_EXTENDED."
        raise Error(f"ONNX Runtime optimized it for one kind of CPU, in its NCHWc layout. {remedy}")


def _with_shapes(inputs: Sequence[Declared], shapes: Shapes) -> tuple[Declared, ...]:
    names = [x.name for x in inputs]
    if not isinstance(shapes, Mapping) or shapes.keys() - names:
        raise Error(f"shapes must map input names to shapes, not be {shapes!r}. The inputs are {names}.")
    return tuple(replace(x, sizes=_checked_shape(x, shapes[x.name])) if x.name in shapes else x for x in inputs)


def _checked_shape(x: Declared, shape: Sequence[int]) -> Shape:
    fits = isinstance(shape, Sequence) and all(isinstance(size, int) and size > 0 for size in shape)
    if fits and x.sizes is not None:
        fixed = {axis: size for axis, size in enumerate(x.sizes) if isinstance(size, int)}
        fits = len(shape) == len(x.sizes) and all(shape[axis] == size for axis, size in fixed.items())
    if fits:
        return tuple(shape)
    is_fixed = x.sizes is not None and not _open_axes(x, x.sizes) and len(x.sizes) == np.size(shape)
    remedy = "The file fixes it: export the model at that size." if is_fixed else "Give every axis, the batch too."
    raise Error(f"Input {x.name!r} takes {_shape_text(x)}, not {shape!r}. {remedy}")


def _shape_text(x: Declared) -> str:
    if x.sizes is None:
        return "any shape"
    return f"the shape ({', '.join(str(size) if isinstance(size, int) else '?' for size in x.sizes)})"


def _open_axes(x: Declared, shape: Sequence[object]) -> tuple[int, ...]:
    return tuple(axis for axis in range(len(shape)) if x.sizes is None or not isinstance(x.sizes[axis], int))


def _filled(sizes: Sequence[int | str | None], batch: int, channels: int, height: int, width: int) -> Shape:
    """A shape to try, with a likely size for each that is open."""
    if len(sizes) != 4:
        likely = [batch] + [width] * len(sizes)
    elif sizes[3] in COLOUR_CHANNELS:
        likely = [batch, height, width, channels]
    else:
        likely = [batch, channels, height, width]
    return tuple(size if isinstance(size, int) else likely[axis] for axis, size in enumerate(sizes))


def _named_tensor(body: Body, name: str) -> Declared:
    """The tensor of this name, or else the result of the node of this name, as plans and summaries show it."""
    names = [*(x.name for x in body.inputs), *body.constants, *(x for node in body.nodes for x in node.outputs if x)]
    tensors = {node.name: node.outputs[0] for node in body.nodes if node.outputs} | {x: x for x in names}
    if name not in tensors:
        similar = difflib.get_close_matches(name, tensors)
        hint = f"Similar names: {', '.join(map(repr, similar))}." if similar else "`zoo info` lists its layers."
        raise Error(f"The model has no tensor named {name!r}. {hint}")
    return Declared(tensors[name], 0, None)


def _same_graph(first: Graph, second: Graph) -> bool:
    if len(first.tensors) != len(second.tensors):
        return False
    twin = dict(zip(first.tensors, second.tensors, strict=True))
    for x, y in twin.items():
        if x.type != y.type or tuple(twin[source] for source in x.inputs) != y.inputs:
            return False
        if isinstance(x.op, ops.Constant) and isinstance(y.op, ops.Constant):
            if x is not y and x.digest != y.digest and not np.array_equal(x.read(), y.read()):
                return False
        elif x.op != y.op:
            return False
    return tuple(twin[x] for x in first.outputs) == second.outputs
