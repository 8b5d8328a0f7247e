"""Pending permutations: ONNX computes on NCHW and we on NHWC, and most operators do not care.

A tensor is *held* in an order when axis i of the array at hand is the tensor's axis order[i].
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from zoo.errors import Error
from zoo.graph import Shape

Order = tuple[int, ...]
Item = TypeVar("Item")

CHANNELS_FIRST: Order = (0, 3, 1, 2)  # an NHWC tensor, held as NCHW
CHANNELS_LAST: Order = (0, 2, 3, 1)  # an NCHW tensor, held as NHWC


def plain(rank: int) -> Order:
    return tuple(range(rank))


def arrange(items: Sequence[Item], order: Sequence[int]) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)


def between(held: Order, wanted: Order) -> Order:
    """The transpose that takes an array from one order to the other."""
    return tuple(held.index(axis) for axis in wanted)


def same_memory(shape: Shape, first: Order, second: Order) -> bool:
    """Whether the two orders differ only in where they put axes of size 1."""
    return [axis for axis in first if shape[axis] > 1] == [axis for axis in second if shape[axis] > 1]


def reshaped(old: Shape, new: Sequence[int]) -> Shape:
    """`new`, with any -1 worked out."""
    sizes = [int(size) for size in new]
    if -1 in sizes and (known := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = math.prod(old) // known
    if min(sizes, default=0) < 0 or math.prod(sizes) != math.prod(old):
        raise Error(f"the shape {old} cannot become {tuple(map(int, new))}")
    return tuple(sizes)


def through_reshape(shape: Shape, held: Order, result: Shape) -> tuple[Order, Order]:
    """Orders for a reshape's operand and result in which it still moves no data, as near to `held` as can be.

    A reshape turns runs of neighbouring axes into other runs. Only the axes within a run need to be in their own order.
    """

    def place_in_memory(run: tuple[range, range]) -> int:
        longest_axis = max(run[0], key=lambda axis: shape[axis], default=held[-1])
        return held.index(longest_axis)

    runs = sorted(_runs(shape, result), key=place_in_memory)
    before = [axis for old_axes, _ in runs for axis in old_axes]
    after = [axis for _, new_axes in runs for axis in new_axes]
    return (0, *before), (0, *after)


def _runs(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of axes, after the batch, that hold as many elements in one shape as in the other."""
    runs = []
    old_end = new_end = 1
    while old_end < len(old) or new_end < len(new):
        old_start, new_start = old_end, new_end
        old_is_unit, new_is_unit = old[old_end : old_end + 1] == (1,), new[new_end : new_end + 1] == (1,)
        if old_is_unit and not new_is_unit:  # an axis of size 1 that goes is a run of its own
            old_end += 1
        elif new_is_unit and not old_is_unit:  # and so is one that comes
            new_end += 1
        else:
            old_end, new_end = old_end + 1, new_end + 1
        while surplus := math.prod(old[old_start:old_end]) - math.prod(new[new_start:new_end]):
            if surplus < 0:
                old_end += 1
            else:
                new_end += 1
        runs.append((range(old_start, old_end), range(new_start, new_end)))
    return runs
