"""Gives each tensor its place. Reshapes and slices stay where they are, and producers write straight into a concat."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zoo.backend import nest_channels, same_numbers
from zoo.graph import Graph, Tensor, ops
from zoo_neon.packing.weights import pack_as_stored
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.layers.base import Layer, pixels_of
from zoo_neon.runtime.memory import ALIGNMENT

CROWDING_PITCH = 512  # rows a multiple of this many bytes apart would crowd into a few of the cache's sets


def place(region: Graph, layers: Sequence[Layer], context: Context) -> dict[Tensor, Place]:
    homes = {x: Place(context.space.end(), _row_bytes(x)) for x in (*region.inputs, *region.outputs)}
    nesting = _Nesting(region, context.batch)
    dense, guests = nesting.dense, nesting.guests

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
    offset: int  # in bytes
    pitch: int | None = None  # if not the host's


class _Nesting:
    """Finds the tensors that can lie inside another, from the outputs back."""

    def __init__(self, region: Graph, batch: int) -> None:
        self.guests: dict[Tensor, _Guest] = {}
        self._ends, self._batch = {*region.inputs, *region.outputs}, batch
        self.dense = set(self._ends)  # those that must have no gaps between their rows
        for node in reversed(region.nodes):
            x = node.inputs[0]
            if isinstance(node.op, ops.Reshape):
                if node in self.dense or x.shape[-1] != node.shape[-1]:
                    self.dense |= {x, node}
            elif isinstance(node.op, ops.Reduce) and node.op.axes[0] < node.op.axes[-1] == len(node.shape) - 1:
                self.dense.add(x)
            elif self._stacks_rows(node):
                self.dense.add(node)
        for x, (host, first) in nest_channels(region, lambda x, _: x not in self.dense).items():
            self.guests[x] = _Guest(host, first * x.dtype.storage.itemsize)
        for node in reversed(region.nodes):
            self._nest(node)

    def _nest(self, node: Tensor) -> None:
        op, x, itemsize = node.op, node.inputs[0], node.dtype.storage.itemsize
        if isinstance(op, ops.Reshape) and same_numbers(x, node):
            keeps_rows = x.shape[-1] == node.shape[-1]
            if self._is_free(node):
                self.guests[node] = _Guest(x, 0, None if keeps_rows else _row_bytes(node))
            elif self._is_free(x) and (node in self.dense or x not in self.dense):
                self.guests[x] = _Guest(node, 0, None if keeps_rows else _row_bytes(x))
        elif isinstance(op, ops.Pad) and op.mode == "constant" and not any(map(any, op.widths[:-1])):
            if self._is_free(x) and x not in self.dense and same_numbers(x, node):
                self.guests[x] = _Guest(node, op.widths[-1][0] * itemsize)
        elif self._stacks_rows(node):
            offset = 0
            for part in node.inputs:
                if self._is_free(part) and same_numbers(part, node):
                    self.guests[part] = _Guest(node, offset)
                    self.dense.add(part)
                offset += part.type.size * itemsize

    def _is_free(self, x: Tensor) -> bool:
        return x.batched and x not in self._ends and x not in self.guests

    def _stacks_rows(self, node: Tensor) -> bool:
        """Whether it is a concat in which each part is one run of whole rows."""
        if not isinstance(node.op, ops.Concat) or node.op.axis == len(node.shape) - 1:
            return False
        return self._batch * math.prod(node.shape[: node.op.axis]) == 1


def roomy_pitch(x: Tensor) -> int:
    row_bytes = _row_bytes(x)
    return row_bytes + ALIGNMENT if row_bytes % CROWDING_PITCH == 0 else row_bytes


def _row_bytes(x: Tensor) -> int:
    return (x.shape[-1] if x.shape else 1) * x.dtype.storage.itemsize
