"""Finds the tensors that can lie among another's channels, so that a slice or a concat copies nothing."""

from collections.abc import Callable, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from zoo.graph import Graph, Tensor, ops


class Nested(NamedTuple):
    """Along the last axis."""

    host: Tensor
    first: int


def nest_channels(region: Graph, may: Callable[[Tensor, Nested], bool]) -> dict[Tensor, Nested]:
    """A slice lies in its source, and a concat's parts lie in it, where the backend says that they `may`.

    `may` is shown the source or the concat. The result has the outermost host instead, which is not nested itself,
    and nor is any of the region's inputs and outputs.
    """
    found: dict[Tensor, Nested] = {}
    ends = {*region.inputs, *region.outputs}

    def outermost(host: Tensor, first: int) -> Nested:
        outer = found.get(host, Nested(host, 0))
        return Nested(outer.host, outer.first + first)

    def offer(x: Tensor, host: Tensor, first: int) -> None:
        is_free = x.batched and x not in ends and x not in found
        if is_free and same_numbers(x, host) and may(x, Nested(host, first)):
            found[x] = outermost(host, first)

    for node in reversed(region.nodes):
        if channels := _channels_taken(node):
            offer(node, node.inputs[0], channels.start)
        elif isinstance(node.op, ops.Concat) and node.op.axis == len(node.shape) - 1:
            parts = _with_slices_rejoined(node.inputs)
            firsts = list(accumulate((part.shape[-1] for part in parts[:-1]), initial=0))
            if start := found.get(parts[0]):  # as in a DenseNet, a later concat may have put them side by side
                side_by_side = [Nested(start.host, start.first + first) for first in firsts]
                if list(map(found.get, parts)) == side_by_side:
                    offer(node, *start)
            for part, first in zip(parts, firsts, strict=True):
                offer(part, node, first)
    for x, nested in reversed(list(found.items())):  # a slice was placed before its source was
        while nested.host in found:
            nested = found[x] = outermost(*nested)
    return found


def same_numbers(x: Tensor, y: Tensor) -> bool:
    """Whether a value is stored alike in both."""
    return (x.dtype, x.type.quantization) == (y.dtype, y.type.quantization)


def _channels_taken(node: Tensor) -> range | None:
    """If it is a slice of neighbouring channels."""
    op = node.op
    return op.indices if isinstance(op, ops.Slice) and op.axis == len(node.shape) - 1 and op.indices.step == 1 else None


def _with_slices_rejoined(parts: Sequence[Tensor]) -> list[Tensor]:
    """Where neighbouring parts are all of one tensor's channels, in order, that tensor stands for them."""
    joined: list[Tensor] = []
    for whole, run in groupby(
        parts, lambda x: x.inputs[0] if _channels_taken(x) and same_numbers(x, x.inputs[0]) else None
    ):
        slices = list(run)
        channels = [channel for x in slices for channel in _channels_taken(x) or ()]
        joined += [whole] if whole and channels == list(range(whole.shape[-1])) else slices
    return joined
