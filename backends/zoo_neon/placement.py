"""Gives each tensor its place. Reshapes and slices stay where they are, and producers write straight into a concat."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from zoo.graph import Graph, Tensor, ops
from zoo_neon.layers.base import Layer, pixels_of
from zoo_neon.memory import Buffer, Heap, Place


def place_constants(layers: Sequence[Layer], heap: Heap) -> dict[Tensor, Place]:
    """Those that kernels read as they are. Weights are packed by their layers."""
    operands = (x for layer in layers if not layer.node.multiplies for x in layer.node.inputs if not x.batched)
    return {x: Place(heap.keep(x.read()), _row_bytes(x)) for x in dict.fromkeys(operands)}


def place(region: Graph, layers: Sequence[Layer], batch: int) -> dict[Tensor, Place]:
    dense = {*region.inputs, *region.outputs, *(node.inputs[0] for node in region.nodes if _needs_dense_input(node))}
    guests = _guests(region, dense)
    homes: dict[Tensor, Place] = {}

    def home(x: Tensor) -> Place:
        nested = []
        while x not in homes and x in guests:
            nested.append(x)
            x = guests[x].host
        if x not in homes:
            pitch = _row_bytes(x) if x in dense else roomy_pitch(x)
            homes[x] = Place(Buffer(batch * pixels_of(x) * pitch).at(), pitch)
        for guest in reversed(nested):
            homes[guest] = Place(homes[x].start + guests[guest].offset, guests[guest].pitch or homes[x].pitch)
            x = guest
        return homes[x]

    places = {x: home(x) for x in region.inputs}
    for layer in layers:
        by_columns = layer.shares_columns(batch)
        by_columns = places[layer.x].by_columns if by_columns is None else by_columns
        places[layer.output] = replace(home(layer.output), by_columns=by_columns)
    return places


class _Guest(NamedTuple):
    host: Tensor
    offset: int  # into each of the host's rows
    pitch: int | None = None  # if not the host's


def _guests(region: Graph, dense: set[Tensor]) -> dict[Tensor, _Guest]:
    """The tensors that can lie inside another."""
    guests = {}
    for node in region.nodes:
        x, along_rows = node.inputs[0], getattr(node.op, "axis", None) == len(node.shape) - 1
        if isinstance(node.op, ops.Reshape):
            if _same_numbers(x, node) and node not in region.outputs:  # each output is an array of its own
                guests[node] = _Guest(x, 0, _row_bytes(node))
        elif isinstance(node.op, ops.Slice) and along_rows:
            if _same_numbers(x, node) and node not in dense and node.op.indices.step == 1:
                guests[node] = _Guest(x, node.op.indices.start * node.dtype.storage.itemsize)
        elif isinstance(node.op, ops.Concat) and along_rows:
            for part, offset in zip(node.inputs, accumulate(map(_row_bytes, node.inputs), initial=0), strict=False):
                if _same_numbers(part, node) and part.batched and part not in dense and part not in guests:
                    guests[part] = _Guest(node, offset)
    return guests


def roomy_pitch(x: Tensor) -> int:
    """Rows a large power of two apart would crowd into a few of the cache's sets."""
    return _row_bytes(x) + (64 if _row_bytes(x) % 512 == 0 else 0)


def _row_bytes(x: Tensor) -> int:
    return x.type.nbytes // pixels_of(x)


def _same_numbers(x: Tensor, y: Tensor) -> bool:
    return (x.dtype, x.type.quantization) == (y.dtype, y.type.quantization)


def _needs_dense_input(node: Tensor) -> bool:
    spans_rows = isinstance(node.op, ops.Reduce) and node.op.axes[0] < node.op.axes[-1] == len(node.shape) - 1
    return spans_rows or isinstance(node.op, ops.Reshape)
