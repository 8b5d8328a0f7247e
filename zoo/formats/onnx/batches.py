"""Follows a file's batch through its nodes. Our graph computes one item, so no node may mix two."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from zoo.formats.onnx.constants import Constant
from zoo.graph import Shape


class MixesItems(Exception):
    """The items cannot be shown to be independent, so the file's whole batch must be one item of ours."""


class Batch(NamedTuple):
    """Where the items lie in a tensor. Reshapes merge axes, so `axis` may run over (others, `size` items, `inner`)."""

    size: int
    axis: int = 0
    inner: int = 1

    def item(self, shape: Shape) -> Shape:
        """The part of `shape` that one item holds."""
        return (*shape[: self.axis], shape[self.axis] // self.size, *shape[self.axis + 1 :])

    def whole(self, item: Shape) -> Shape:
        return (*item[: self.axis], item[self.axis] * self.size, *item[self.axis + 1 :])

    def reshaped(self, old: Shape, new: Shape) -> "Batch":
        stride = self.inner * math.prod(old[self.axis + 1 :])  # from one item to the next, which a reshape keeps
        for axis, size in enumerate(new):
            inner, left_over = divmod(stride, math.prod(new[axis + 1 :]))
            if not left_over and size % (inner * self.size) == 0:
                return Batch(self.size, axis, inner)
        raise MixesItems

    def cut(self, constant: Constant) -> Constant:
        """One item's part of a constant with the tensor's rank. Every item must have the same."""
        if constant.shape[self.axis] == 1:
            return constant
        before, after = constant.shape[: self.axis], constant.shape[self.axis + 1 :]
        if constant.shape[self.axis] % (self.size * self.inner):
            raise MixesItems
        by_item = constant.reshape((*before, -1, self.size, self.inner, *after))
        values, axis = by_item.values, self.axis + 1
        if not (values == values.take([0], axis)).all():
            raise MixesItems
        shape = (*by_item.shape[:axis], *by_item.shape[axis + 1 :])
        return by_item.derive(np.take, 0, axis, shape=shape, dtype=constant.dtype).reshape(self.item(constant.shape))


def common(batches: Iterable[Batch | None]) -> Batch | None:
    """The place of the items in operands that are combined element by element."""
    first, *others = batches
    if any(other != first for other in others):
        raise MixesItems
    return first
