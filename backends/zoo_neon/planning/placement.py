"""Gives each tensor its place. Reshapes and slices stay where they are, and producers write straight into a concat."""

from collections.abc import Sequence
from typing import NamedTuple

from zoo.graph import Graph, Tensor, ops
from zoo_neon.packing.weights import pack_as_stored
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.layers.base import Layer, pixels_of
from zoo_neon.runtime.memory import ALIGNMENT

CROWDING_PITCH = 512  # rows a multiple of this many bytes apart would crowd into a few of the cache's sets


def place(region: Graph, layers: Sequence[Layer], context: Context) -> dict[Tensor, Place]:
    homes = {x: Place(context.space.end(), _row_bytes(x)) for x in (*region.inputs, *region.outputs)}
    dense = {*homes, *(node.inputs[0] for node in region.nodes if _needs_dense_input(node))}
    guests = _guests(region, dense)

    def home(x: Tensor) -> Place:
        nested = []
        while x not in homes and x in guests:
            nested.append(x)
            x = guests[x].host
        if x not in homes:
            pitch = _row_bytes(x) if x in dense else roomy_pitch(x)
            homes[x] = Place(context.space.map(context.batch * pixels_of(x) * pitch), pitch)
        for guest in reversed(nested):
            homes[guest] = Place(homes[x].start + guests[guest].offset, guests[guest].pitch or homes[x].pitch)
            x = guest
        return homes[x]

    places = {x: home(x) for x in region.inputs}
    for layer in layers:
        for constant in layer.plain_constants:
            places[constant] = Place(context.packed(pack_as_stored, constant).values, _row_bytes(constant))
        by_columns = layer.shares_columns()
        if by_columns is None:
            by_columns = places[layer.x].by_columns
        start, pitch, _ = home(layer.output)
        places[layer.output] = Place(start, pitch, by_columns)
    return places


class _Guest(NamedTuple):
    host: Tensor
    offset: int  # into each of the host's rows
    pitch: int | None = None  # if not the host's


def _guests(region: Graph, dense: set[Tensor]) -> dict[Tensor, _Guest]:
    """The tensors that can lie inside another."""
    guests = {}
    for node in region.nodes:
        op, x = node.op, node.inputs[0]
        if isinstance(op, ops.Reshape):
            if _same_numbers(x, node) and not region.is_output(node):  # each output is an array of its own
                guests[node] = _Guest(x, 0, _row_bytes(node))
        elif isinstance(op, ops.Slice) and op.axis == len(node.shape) - 1:
            if _same_numbers(x, node) and node not in dense and op.indices.step == 1:
                guests[node] = _Guest(x, op.indices.start * node.dtype.storage.itemsize)
        elif isinstance(op, ops.Concat) and op.axis == len(node.shape) - 1:
            offset = 0
            for part in node.inputs:
                if _same_numbers(part, node) and part.batched and part not in dense and part not in guests:
                    guests[part] = _Guest(node, offset)
                offset += part.shape[-1] * node.dtype.storage.itemsize
    return guests


def roomy_pitch(x: Tensor) -> int:
    row_bytes = _row_bytes(x)
    return row_bytes + ALIGNMENT if row_bytes % CROWDING_PITCH == 0 else row_bytes


def _row_bytes(x: Tensor) -> int:
    return (x.shape[-1] if x.shape else 1) * x.dtype.storage.itemsize


def _same_numbers(x: Tensor, y: Tensor) -> bool:
    return (x.dtype, x.type.quantization) == (y.dtype, y.type.quantization)


def _needs_dense_input(node: Tensor) -> bool:
    spans_rows = isinstance(node.op, ops.Reduce) and node.op.axes[0] < node.op.axes[-1] == len(node.shape) - 1
    return spans_rows or isinstance(node.op, ops.Reshape)
