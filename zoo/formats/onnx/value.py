"""An ONNX tensor that depends on an input, held as one of ours. Its transposes and reshapes stay pending."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from zoo.formats.onnx.axes import CHANNELS_LAST, Order, arrange, between, plain, same_memory, through_reshape
from zoo.graph import Shape, Tensor, TensorType, apply, lazy_constant, ops
from zoo.graph.ops import require


class TouchesBatch(Exception):
    """The file's items cannot be shown to be independent, so its whole batch must be one item of ours."""


@dataclass(frozen=True, eq=False)
class Value:
    tensor: Tensor  # of any shape that has the right memory order
    shape: Shape  # as the file has it
    order: Order  # of the file's axes in memory
    batch: int  # how many of our items the file's axis 0 holds; with 1, operators may treat it like any other axis
    name: str  # for the nodes that are made from it
    # A reader that can do with one of these leaves `tensor` unused, and its nodes then drop out of the graph.
    reshaped_from: "Value | None" = None
    expanded_from: "Value | None" = None
    _views: dict[tuple[Order, Shape], Tensor] = field(default_factory=dict, repr=False)

    __array_ufunc__ = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def item(self) -> Shape:
        return self.item_of(self.shape)

    def item_of(self, shape: Shape) -> Shape:
        """The part of `shape` that one item of our batch holds."""
        if self.batch == 1:
            return shape
        if shape[:1] != (self.batch,):
            raise TouchesBatch
        return (1, *shape[1:])

    def axis(self, axis: int) -> int:
        require(-self.ndim <= axis < self.ndim, f"the shape {self.shape} has no axis {axis}")
        return int(axis) % self.ndim

    def view(self, order: Order, touched: Collection[int] = ()) -> Tensor:
        """The tensor with its last axes in `order`. A first axis of size 1 doubles as our batch, unless touched."""
        if self.batch > 1 and (0 in touched or order[0] != 0):
            raise TouchesBatch
        sizes = arrange(self.item, order)
        doubles = len(sizes) > 1 and sizes[0] == 1 and order[0] not in touched
        return self.shaped(order, sizes[1:] if doubles else sizes or (1,))

    def shaped(self, order: Order, sizes: Shape) -> Tensor:
        """The tensor with its memory in `order`, and with `sizes` after our batch."""
        if (order, sizes) not in self._views:
            x = self.tensor
            if not same_memory(self.item, self.order, order):
                x = self.view(self.order, self.order[:1] if order[0] != self.order[0] else ())
                moves = between(self.order, order)
                moves = moves if len(x.shape) == self.ndim else (0, *(axis + 1 for axis in moves))
                x = apply(ops.Transpose(moves), x, name=self.name)
            self._views[order, sizes] = x if x.shape[1:] == sizes else apply(ops.Reshape(sizes), x, name=self.name)
        return self._views[order, sizes]

    def result(self, tensor: Tensor, order: Order) -> "Value":
        """What was computed from a view in `order`."""
        sizes = tensor.shape[len(tensor.shape) - len(order) :]
        shape = arrange(sizes, between(order, plain(len(order))))
        return Value(tensor, (self.batch, *shape[1:]) if self.batch > 1 else shape, order, self.batch, self.name)

    def along(self, axes: Sequence[int], make: Callable[[list[int]], ops.Op]) -> "Value":
        """Applies the operator that `make` gives for the places in memory of `axes`."""
        x = self.view(self.order, axes)
        places = [self.order.index(axis) + len(x.shape) - self.ndim for axis in axes]
        return self.result(apply(make(places), x, name=self.name), self.order)

    def along_last(self, axis: int, op: ops.Op, *constants: np.ndarray) -> "Value":
        """Applies an operator that works on the last axis."""
        order = (*(other for other in self.order if other != axis), axis)
        operands = self.view(order, [axis]), *(self.weights(values) for values in constants)
        return self.result(apply(op, *operands, name=self.name), order)

    def on_maps(self, op: ops.Op, *constants: np.ndarray, order: Order = CHANNELS_LAST) -> "Value":
        """Applies an operator that takes feature maps."""
        if self.item[0] > 1:
            items = [self.slice(0, range(index, index + 1)) for index in range(self.shape[0])]
            return concat([item.on_maps(op, *constants, order=order) for item in items], 0)
        operands = self.view(order), *(self.weights(values) for values in constants)
        return self.result(apply(op, *operands, name=self.name), order)

    def weights(self, values: np.ndarray) -> Tensor:
        return lazy_constant(lambda: np.asarray(values, np.float32, order="C"), TensorType(values.shape), self.name)

    def unary(self, function: ops.UnaryFunction, a: float = 0.0, b: float = 0.0) -> "Value":
        return self.along([], lambda _: ops.Unary(function, float(a), float(b)))

    def reduce(self, function: ops.ReduceKind, axes: Collection[int]) -> "Value":
        """Keeps the axes, with size 1. Those that are neighbours in memory take one node."""
        places = sorted(self.order.index(axis) for axis in set(axes) if self.shape[axis] > 1)
        x = self
        for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1) if places else ():
            x = x.along(arrange(self.order, run.tolist()), lambda places: ops.Reduce(function, tuple(places)))
        return x

    def slice(self, axis: int, indices: range) -> "Value":
        if indices == range(self.shape[axis]):
            return self
        return self.along([axis], lambda places: ops.Slice(places[0], indices))

    def transpose(self, moves: Sequence[int]) -> "Value":
        require(sorted(moves) == list(range(self.ndim)), f"{moves} is no order of the axes of {self.shape}")
        if self.batch > 1 and moves[0] != 0:
            raise TouchesBatch
        order = between(tuple(moves), self.order)
        return Value(self.tensor, arrange(self.shape, moves), order, self.batch, self.name)

    def reshape(self, shape: Sequence[int]) -> "Value":
        """One size may be -1."""
        shape = np.broadcast_to(False, self.shape).reshape(tuple(shape)).shape  # NumPy's rules, with no memory
        if shape == self.shape:
            return self
        if self.reshaped_from:
            return replace(self.reshaped_from, name=self.name).reshape(shape)
        orders = through_reshape((1, *self.item), (0, *(axis + 1 for axis in self.order)), (1, *self.item_of(shape)))
        before, after = (tuple(axis - 1 for axis in order[1:]) for order in orders)
        tensor = self.tensor if same_memory(self.item, self.order, before) else self.view(before)
        return Value(tensor, shape, after, self.batch, self.name, reshaped_from=self)

    def __add__(self, other: "Operand") -> "Value":
        return binary("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return binary("sub", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return binary("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return binary("div", self, other)


Operand = Value | np.ndarray | float


def binary(function: ops.BinaryFunction, x: Operand, y: Operand) -> Value:
    shape = np.broadcast_shapes(np.shape(x), np.shape(y))
    x = _unexpanded(x) if np.shape(y) == shape and isinstance(y, Value) else x
    y = _unexpanded(y) if np.shape(x) == shape and isinstance(x, Value) else y
    operands = [_with_rank(operand, len(shape)) for operand in (x, y)]
    lead = _lead(operands)
    first = lead.order[:1] if lead.order and lead.item_of(shape)[lead.order[0]] > 1 else ()
    return lead.result(apply(ops.Binary(function), *_aligned(operands, lead, first), name=lead.name), lead.order)


def concat(operands: Sequence[Value | np.ndarray], axis: int) -> Value:
    operands = [operand for operand in operands if math.prod(operand.shape)]
    lead = _lead(operands)
    if len(operands) == 1:
        return lead
    tensors = _aligned(operands, lead, [axis])
    place = lead.order.index(axis) + len(tensors[0].shape) - lead.ndim
    return lead.result(apply(ops.Concat(place), *tensors, name=lead.name), lead.order)


def _unexpanded(x: Operand) -> Operand:
    return replace(x.expanded_from, name=x.name) if isinstance(x, Value) and x.expanded_from else x


def _with_rank(x: Operand, rank: int) -> Value | np.ndarray:
    x = x if isinstance(x, Value) else np.asarray(x)
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


def _lead(operands: Sequence[Value | np.ndarray]) -> Value:
    """The operand whose order the others take: the largest, and of those one that has left the file's order."""
    computed = [x for x in operands if isinstance(x, Value)]
    return max(computed, key=lambda x: (math.prod(x.shape), x.order != plain(x.ndim)))


def _aligned(operands: Sequence[Value | np.ndarray], lead: Value, touched: Collection[int]) -> list[Tensor]:
    rank = len(lead.view(lead.order, touched).shape)
    tensors = []
    for x in operands:
        if isinstance(x, Value):
            tensors.append(replace(x, name=lead.name).view(lead.order, touched))
            continue
        if lead.batch > 1 and not (x == x[:1]).all():
            raise TouchesBatch
        values = (x[:1] if lead.batch > 1 else x).transpose(lead.order)
        tensors.append(lead.weights(values.reshape((1,) * (rank - values.ndim) + values.shape)))
    return tensors
