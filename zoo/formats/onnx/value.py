"""An ONNX tensor of floats that depends on an input, held as one of ours. Its transposes and reshapes stay pending."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from zoo.errors import Error
from zoo.formats.onnx.axes import CHANNELS_LAST, Order, arrange, between, plain, reshaped, same_memory, through_reshape
from zoo.formats.onnx.batches import Batch, MixesItems, common
from zoo.formats.onnx.constants import Constant, filled
from zoo.graph import Shape, Tensor, apply, ops
from zoo.graph.ops import require


@dataclass(eq=False, slots=True)
class Value:
    tensor: Tensor  # one item, in any shape that has the right memory order
    shape: Shape  # as the file has it
    order: Order  # of the file's axes in memory
    batch: Batch | None  # None if there is one item, and operators may then treat axis 0 like any other
    name: str  # for the nodes that are made from it
    # A reader that can do with one of these leaves `tensor` unused, and its nodes then drop out of the graph.
    reshaped_from: "Value | None" = None
    expanded_from: "Value | None" = None
    views: dict[tuple[Order, Shape], Tensor] = field(default_factory=dict, repr=False)  # so that each is made once

    __array_ufunc__ = None
    dtype = np.dtype(np.float32)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def item(self) -> Shape:
        """The part of `shape` that one item of our batch holds."""
        return self.batch.item(self.shape) if self.batch else self.shape

    def named(self, name: str) -> "Value":
        links = self.reshaped_from, self.expanded_from, self.views
        return Value(self.tensor, self.shape, self.order, self.batch, name, *links)

    def axis(self, axis: int) -> int:
        require(-self.ndim <= axis < self.ndim, f"the shape {self.shape} has no axis {axis}")
        return int(axis) % self.ndim

    def touch(self, axes: Collection[int]) -> None:
        """Declares that an operator works along these axes."""
        if self.batch and self.batch.axis in axes:
            raise MixesItems

    def view(self, order: Order, kept: Collection[int] = ()) -> Tensor:
        """The tensor with its last axes in `order`. A first axis of size 1 doubles as our batch, unless `kept`."""
        sizes = arrange(self.item, order)
        doubles = len(sizes) > 1 and sizes[0] == 1 and order[0] not in kept
        return self.shaped(order, sizes[1:] if doubles else sizes or (1,))

    def shaped(self, order: Order, sizes: Shape) -> Tensor:
        """The tensor with its memory in `order`, and with `sizes` after our batch."""
        if (order, sizes) not in self.views:
            x = self.tensor if order == self.order or same_memory(self.item, self.order, order) else self._moved(order)
            self.views[order, sizes] = x if x.shape[1:] == sizes else apply(ops.Reshape(sizes), x, name=self.name)
        return self.views[order, sizes]

    def _moved(self, order: Order) -> Tensor:
        first_axis_moves = order[0] != self.order[0]
        x = self.view(self.order, kept=self.order[:1] if first_axis_moves else ())
        moves = between(self.order, order)
        if len(x.shape) > self.ndim:  # our batch is an axis of its own
            moves = (0, *(axis + 1 for axis in moves))
        return apply(ops.Transpose(moves), x, name=self.name)

    def result(self, op: ops.Op, operands: Sequence[Tensor], order: Order) -> "Value":
        """Applies an operator to views in `order`. Its result has the same axes, and the items in the same place."""
        tensor = apply(op, *operands, name=self.name)
        sizes = tensor.shape[len(tensor.shape) - len(order) :]
        item = tuple(sizes[order.index(axis)] for axis in range(len(order)))
        return Value(tensor, self.batch.whole(item) if self.batch else item, order, self.batch, self.name)

    def along(self, axes: Sequence[int], make: Callable[[list[int]], ops.Op]) -> "Value":
        """Applies the operator that `make` gives for the places in memory of `axes`."""
        self.touch(axes)
        x = self.view(self.order, axes)
        places = [self.order.index(axis) + len(x.shape) - self.ndim for axis in axes]
        return self.result(make(places), [x], self.order)

    def with_last(self, axis: int) -> Order:
        """The order that moves `axis` alone, to the end."""
        return (*(other for other in self.order if other != axis), axis)

    def along_last(self, axis: int, op: ops.Op, *constants: Tensor) -> "Value":
        """Applies an operator that works on the last axis."""
        self.touch([axis])
        order = self.with_last(axis)
        return self.result(op, [self.view(order, [axis]), *constants], order)

    def on_maps(self, op: ops.Op, *constants: Tensor, order: Order = CHANNELS_LAST) -> "Value":
        """Applies an operator that takes feature maps. If one item of ours holds several, each gets its own node."""
        self.touch(order[1:])
        if self.item[0] > 1:
            maps = [self.slice(0, range(index, index + 1)) for index in range(self.shape[0])]
            return concat([x.on_maps(op, *constants, order=order) for x in maps], 0)
        return self.result(op, [self.view(order), *constants], order)

    def unary(self, function: ops.UnaryFunction, a: float = 0.0, b: float = 0.0) -> "Value":
        tensor = apply(ops.Unary(function, float(a), float(b)), self.view(self.order), name=self.name)
        return Value(tensor, self.shape, self.order, self.batch, self.name)

    def reduce(self, function: ops.ReduceKind, axes: Collection[int]) -> "Value":
        """Keeps the axes, with size 1. Those that are neighbours in memory take one node."""
        runs: list[list[int]] = [[]]
        for axis in self.order:
            if axis in axes and self.shape[axis] > 1:
                runs[-1].append(axis)
            else:
                runs.append([])
        x = self
        for run in filter(None, runs):
            x = x.along(run, lambda places: ops.Reduce(function, tuple(places)))
        return x

    def slice(self, axis: int, indices: range) -> "Value":
        if indices == range(self.shape[axis]):
            return self
        return self.along([axis], lambda places: ops.Slice(places[0], indices))

    def transpose(self, moves: Sequence[int]) -> "Value":
        require(sorted(moves) == list(range(self.ndim)), f"{moves} is no order of the axes of {self.shape}")
        batch = self.batch and self.batch._replace(axis=moves.index(self.batch.axis))
        return Value(self.tensor, arrange(self.shape, moves), between(tuple(moves), self.order), batch, self.name)

    def reshape(self, shape: Sequence[int]) -> "Value":
        """One size may be -1."""
        shape = reshaped(self.shape, shape)
        if shape == self.shape:
            return self
        if self.reshaped_from:
            return self.reshaped_from.named(self.name).reshape(shape)
        batch = self.batch and self.batch.reshaped(self.shape, shape)
        item = batch.item(shape) if batch else shape
        # `through_reshape` leaves axis 0 where it is, so each shape gets one more in front.
        orders = through_reshape((1, *self.item), (0, *(axis + 1 for axis in self.order)), (1, *item))
        before, after = (tuple(axis - 1 for axis in order[1:]) for order in orders)
        tensor = self.tensor if same_memory(self.item, self.order, before) else self.view(before)
        return Value(tensor, shape, after, batch, self.name, reshaped_from=self)

    def broadcast_to(self, shape: Shape) -> "Value":
        if math.prod(shape) == math.prod(self.shape):
            return self.reshape(shape)
        old = (1,) * (len(shape) - self.ndim) + self.shape
        ones = filled(tuple(size // old_size for size, old_size in zip(shape, old, strict=True)), 1)
        return replace(self * ones, expanded_from=self)

    def __add__(self, other: "Operand | float") -> "Value":
        return binary("add", self, other)

    def __sub__(self, other: "Operand | float") -> "Value":
        return binary("sub", self, other)

    def __mul__(self, other: "Operand | float") -> "Value":
        return binary("mul", self, other)

    def __truediv__(self, other: "Operand | float") -> "Value":
        return binary("div", self, other)


Operand = Value | Constant


def binary(function: ops.BinaryFunction, first: Operand | float, second: Operand | float) -> Value:
    x, y = (item if isinstance(item, Operand) else filled((), float(item)) for item in (first, second))
    shape = x.shape if x.shape == y.shape else _broadcast_shape(x.shape, y.shape)
    if isinstance(y, Value) and y.shape == shape:
        x = _unexpanded(x)
    if isinstance(x, Value) and x.shape == shape:
        y = _unexpanded(y)
    operands = [with_rank(x, len(shape)), with_rank(y, len(shape))]
    lead = _lead(operands)
    item = lead.batch.item(shape) if lead.batch else shape
    kept = [axis for axis in lead.order[:1] if item[axis] > 1]
    return lead.result(ops.Binary(function), _aligned(operands, lead, kept), lead.order)


def concat(operands: Sequence[Operand], axis: int) -> Value:
    lead = _lead(operands)
    if len(operands) == 1:
        return lead
    require(all(x.ndim == lead.ndim for x in operands), "its inputs differ in their number of axes")
    lead.touch([axis])
    tensors = _aligned(operands, lead, [axis])
    place = lead.order.index(axis) + len(tensors[0].shape) - lead.ndim
    return lead.result(ops.Concat(place), tensors, lead.order)


def with_rank(x: Operand, rank: int) -> Operand:
    """With axes of size 1 in front, as broadcasting adds them."""
    return x if x.ndim == rank else x.reshape((1,) * (rank - x.ndim) + x.shape)


def _broadcast_shape(first: Shape, second: Shape) -> Shape:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        raise Error(f"the shapes {first} and {second} do not broadcast") from None


def _unexpanded(x: Operand) -> Operand:
    return x.expanded_from.named(x.name) if isinstance(x, Value) and x.expanded_from else x


def _lead(operands: Sequence[Operand]) -> Value:
    """The operand whose order the others take: the largest, and of those one that has left the file's order."""
    computed = [x for x in operands if isinstance(x, Value)]
    if len(computed) == 1:
        return computed[0]
    common(x.batch for x in computed)
    return max(computed, key=lambda x: (math.prod(x.shape), x.order != plain(x.ndim)))


def _aligned(operands: Sequence[Operand], lead: Value, kept: Collection[int]) -> list[Tensor]:
    """Each operand with its axes where the lead has them."""
    rank = len(lead.view(lead.order, kept).shape)
    tensors = []
    for x in operands:
        if isinstance(x, Value):
            tensors.append(x.named(lead.name).view(lead.order, kept))
        else:
            moved = (lead.batch.cut(x) if lead.batch else x).transpose(lead.order)
            tensors.append(with_rank(moved, rank).tensor)
    return tensors
