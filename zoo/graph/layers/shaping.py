"""Layers that move values without changing them. Shapes leave the batch out, and axes count it as 0."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from zoo.graph import ops
from zoo.graph.hints import hints
from zoo.graph.layers.windows import Border, border, positive_axis, require_map
from zoo.graph.ops import require
from zoo.graph.tensor import Tensor, apply, require_name, whole_sizes
from zoo.graph.types import Quantization


def reshape(x: Tensor, shape: Sequence[int], name: str | None = None) -> Tensor:
    """Keeps memory order, which for a map is height, width, channels. One size may be -1."""
    sizes = whole_sizes(shape, name or "reshape")
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0 and math.prod(x.shape[1:]) % known == 0:
        sizes = tuple(math.prod(x.shape[1:]) // known if size == -1 else size for size in sizes)
    return x if sizes == x.shape[1:] else apply(ops.Reshape(sizes), x, name=name)


def transpose(x: Tensor, order: Sequence[int], name: str | None = None) -> Tensor:
    """`order` lists every axis, and starts with the batch's 0."""
    return x if list(order) == list(range(len(x.shape))) else apply(ops.Transpose(tuple(order)), x, name=name)


def flatten(x: Tensor, name: str | None = None) -> Tensor:
    """Reads a map in the order channels, height, width, as weights trained in NCHW expect."""
    if len(x.shape) == 4 and 1 < x.shape[3] < math.prod(x.shape[1:]):
        x = transpose(x, (0, 3, 1, 2), name)
    return reshape(x, (-1,), name)


def channel_shuffle(x: Tensor, groups: int, name: str | None = None) -> Tensor:
    """Channel i of group g moves to i * groups + g."""
    channels = x.shape[-1]
    divides = groups > 0 and channels % groups == 0
    require(divides, f"Layer {name or 'channel_shuffle'!r}: {groups} groups do not divide {channels} channels.")
    grouped = reshape(x, (-1, groups, channels // groups), name)
    return reshape(transpose(grouped, (0, 1, 3, 2), name), x.shape[1:], name)


def concat(
    parts: Sequence[Tensor], name: str | None = None, *, axis: int = -1, quantization: Quantization | None = None
) -> Tensor:
    """Quantized parts take the first one's scale and offset, unless `quantization` gives others."""
    require(not isinstance(parts, Tensor), "concat takes its inputs as one list, as in concat([x, y]).")
    require(parts, f"Layer {name or 'concat'!r} needs at least one input.")
    if len(parts) == 1 and not quantization:
        return parts[0]
    return apply(ops.Concat(positive_axis(parts[0], axis)), *parts, name=name, quantization=quantization)


def split(x: Tensor, sizes: int | Sequence[int], name: str | None = None, *, axis: int = -1) -> list[Tensor]:
    """Into parts of these `sizes` or, given one number, into that many equal parts."""
    require_name(name)
    total = x.shape[positive_axis(x, axis)]
    lengths = [total // max(sizes, 1)] * sizes if isinstance(sizes, int | np.integer) else sizes
    fits = sum(lengths) == total and min(lengths) > 0
    require(fits, f"Layer {name or 'split'!r} cannot cut axis {axis} of {x.shape} into {sizes} parts.")
    spans = pairwise(accumulate(lengths, initial=0))
    return [crop(x, slice(*span), name and f"{name}/{index}", axis=axis) for index, span in enumerate(spans)]


def crop(x: Tensor, span: slice, name: str | None = None, *, axis: int = -1) -> Tensor:
    """The part of one axis that `span` picks, as it would of a list."""
    require(isinstance(span, slice), f"Layer {name or 'crop'!r} needs a slice, such as slice(0, 2), not {span!r}.")
    axis = positive_axis(x, axis)
    whole = range(x.shape[axis])
    return x if whole[span] == whole else apply(ops.Slice(axis, whole[span]), x, name=name)


def pad(
    x: Tensor, padding: Border, name: str | None = None, *, mode: ops.PadMode = "constant", value: float = 0.0
) -> Tensor:
    """Around a map's rows and columns."""
    require_map(x, name or "pad")
    return apply(ops.Pad(((0, 0), *border(padding), (0, 0)), mode, float(value)), x, name=name)


def dummy(x: Tensor, shape: Sequence[int], name: str | None = None) -> Tensor:
    """Stands in for a missing layer, so that the rest can be timed. Its values mean nothing: `predict` refuses it."""
    name = name or f"{x.name}/dummy"
    require(min(shape, default=0) > 0, f"Layer {name!r} cannot have the empty shape {tuple(shape)}.")
    with hints(dummy=True):
        first = apply(ops.Slice(1, range(1)), reshape(x, (-1,), name), name=name)
        return reshape(apply(ops.Pad(((0, 0), (0, math.prod(shape) - 1))), first, name=name), shape, name)
