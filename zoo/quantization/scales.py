"""Chooses the scale and offset of each 8-bit tensor."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from zoo.errors import Error
from zoo.graph import DType, Graph, Quantization, Tensor, TensorType, ops

Span = tuple[float, float]  # low, high


class Range(NamedTuple):
    """The values that a tensor's steps cover, once any `gains` from `equalizing` are applied to its channels."""

    low: float
    high: float
    gains: tuple[float, ...] = ()


Ranges = Mapping[str, Range]  # by the keys of `range_keys`

HOW_TO_CALIBRATE = (
    "Pass some typical inputs, as in zoo.load(..., dtype='int8', calibration=photos), or store the ranges once with "
    "`zoo quantize MODEL PHOTOS FOLDER`."
)
_SMALLEST_SCALE = 2.0**-60  # so that the product of two is still a normal f32
_LARGEST_BIAS = 2**28  # in steps, which leaves an int32 room for the sum


def range_keys(graph: Graph, narrow: Collection[Tensor]) -> dict[Tensor, str]:
    """Each tensor that will be held in 8 bits, and its key: its name, numbered where names repeat.

    Users' folders store these keys, so a change to simplifying or naming must leave them as they are.
    """
    seen: Counter[str] = Counter()
    keys = {}
    for x in graph.tensors:
        if x.batched and (x in narrow or any(reader in narrow for reader in graph.readers[x])):
            seen[x.name] += 1
            keys[x] = _key(x.name, seen[x.name])
    return keys


def _key(name: str, number: int) -> str:
    return name if number == 1 else f"{name}#{number}"


def look_up(graph: Graph, narrow: Collection[Tensor], ranges: Ranges) -> dict[Tensor, Range]:
    keys = range_keys(graph, narrow)
    if missing := [key for key in keys.values() if key not in ranges]:
        raise Error(f"int8 needs a range for layer {missing[0]!r}, and those at hand lack it. {HOW_TO_CALIBRATE}")
    # Where the layers of one name have become fewer, each may have taken another's number.
    if shifted := [name for name, count in Counter(x.name for x in keys).items() if _key(name, count + 1) in ranges]:
        raise Error(f"The int8 ranges at hand are for more layers named {shifted[0]!r}. {HOW_TO_CALIBRATE}")
    return {x: Range(*ranges[key]) for x, key in keys.items()}


def activation_scales(graph: Graph, narrow: Collection[Tensor], ranges: Ranges) -> dict[Tensor, Quantization]:
    """Tensors share a scale wherever that turns a node into a plain copy or clamp, and so saves a rounding."""
    spans = {x: (found.low, found.high) for x, found in look_up(graph, narrow, ranges).items()}
    follows: dict[Tensor, Tensor] = {}

    def leader(x: Tensor) -> Tensor:
        while x in follows:
            nearer = follows[x] = follows.get(follows[x], follows[x])  # halves the path, so long chains stay quick
            x = nearer
        return x

    for node in filter(narrow.__contains__, graph.nodes):
        source = node.inputs[0]
        if isinstance(node.op, ops.Concat):
            parts = {leader(x): x for x in node.inputs if x.batched}
            spans[node] = _hull([spans[node], *(spans[first] for first in parts)])
            for first, part in parts.items():
                # A part that others read gives up at most one bit for the concat's sake.
                if (first is part and graph.only_reader(part)) or 2 * np.ptp(spans[first]) >= np.ptp(spans[node]):
                    follows[first] = node
        elif _is_clip(node) and source not in follows and graph.only_reader(source) and source.op.kind != "concat":
            follows[source] = node  # what the clip would cut off needs no steps
        elif _is_clip(node) or isinstance(node.op, ops.Pad):
            follows[node] = first = leader(source)
            spans[first] = _hull([spans[first], spans[node]])
        elif _only_selects(node):
            follows[node] = leader(source)
    return {x: covering(spans[leader(x)]) for x in spans}


def covering(span: Span) -> Quantization:
    """256 even steps over `span`, one of which is exactly zero."""
    low, high = _hull([span, (0, 0)])
    scale = float(np.float32(max((high - low) / 255, _SMALLEST_SCALE) if high > low else 1))
    return Quantization(scale, round(-low / scale))


def symmetric_weights(weights: Tensor, bias: Tensor, x: Quantization) -> TensorType:
    """int8, with a scale for each output. A channel whose weights are all but zero is scaled so that its bias fits."""
    rows = weights.read().reshape(weights.shape[0], -1)
    peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    scales = np.maximum(peaks / 127, np.abs(bias.read()) / np.asarray(x.scale, np.float32) / _LARGEST_BIAS)
    return TensorType(weights.shape, DType.I8, Quantization(np.maximum(scales, _SMALLEST_SCALE).tolist()))


def _hull(spans: Iterable[Span]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return min(lows), max(highs)


def _is_clip(node: Tensor) -> bool:
    return isinstance(node.op, ops.Unary) and node.op.function == "clip"


def _only_selects(node: Tensor) -> bool:
    """Whether each value of `node` is one of its input's."""
    match node.op:
        case ops.Pool(function="max") | ops.Reduce(function="max" | "min") | ops.Resize(mode="nearest"):
            return True
    return isinstance(node.op, ops.Slice | ops.Reshape | ops.Transpose)
