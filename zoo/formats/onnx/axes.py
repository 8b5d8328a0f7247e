"""Pending permutations: ONNX computes on NCHW and we on NHWC, and most operators do not care.

A tensor is *held* in an order when axis i of the array at hand is the tensor's axis order[i].
"""

from collections.abc import Sequence
from typing import TypeVar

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


def through_reshape(shape: Shape, held: Order, result: Shape) -> tuple[Order, Order]:
    """Orders for a reshape's operand and result in which it still moves no data, as near to `held` as can be.

    A reshape turns runs of neighbouring axes into other runs. Only the axes within a run need to be in their own order.
    """
    runs = _runs(shape, result)
    runs.sort(key=lambda run: held.index(max(run[0], key=shape.__getitem__, default=held[-1])))
    return (0, *(axis for old, _ in runs for axis in old)), (0, *(axis for _, new in runs for axis in new))


def _runs(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of axes, after the batch, that hold as many elements in one shape as in the other."""
    runs = []
    i = j = 1
    while i < len(old) or j < len(new):
        start, first = i, j
        taken = given = 1
        if i < len(old) and j < len(new) and (old[i] == 1) == (new[j] == 1):
            taken, given, i, j = old[i], new[j], i + 1, j + 1
        elif old[i : i + 1] == (1,):
            i += 1
        else:
            j += 1
        while taken != given:
            if taken < given:
                taken, i = taken * old[i], i + 1
            else:
                given, j = given * new[j], j + 1
        runs.append((range(start, i), range(first, j)))
    return runs
