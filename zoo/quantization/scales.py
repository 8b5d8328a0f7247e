"""Chooses the scale and offset of each 8-bit tensor."""

import sys
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from zoo.graph import DType, Graph, Quantization, Tensor, TensorType, digest_of, ops
from zoo.host import cache
from zoo.quantization.ranges import Range, hull, only_selects

_SMALLEST_SCALE = 2.0**-60  # so that the product of two is still a normal f32
_LARGEST_BIAS = 2**28  # in steps, which leaves an int32 room for the sum
_WORTH_CACHING = 2**20  # bytes of weights


def held_in_8_bits(graph: Graph, narrow: Collection[Tensor]) -> list[Tensor]:
    """The `narrow` nodes, and what they read."""
    return [x for x in graph.tensors if x.batched and any(node in narrow for node in (x, *graph.readers[x]))]


def activation_scales(
    graph: Graph, narrow: Collection[Tensor], ranges: Mapping[Tensor, Range]
) -> dict[Tensor, Quantization]:
    """Tensors share a scale wherever that turns a node into a plain copy or clamp, and so saves a rounding."""
    spans = {x: ranges[x] for x in held_in_8_bits(graph, narrow)}
    follows: dict[Tensor, Tensor] = {}

    def leader(x: Tensor) -> Tensor:
        while x in follows:
            nearer = follows[x] = follows.get(follows[x], follows[x])  # halves the path, so long chains stay quick
            x = nearer
        return x

    def width(x: Tensor) -> float:
        return spans[x].high - spans[x].low

    for node in filter(narrow.__contains__, graph.nodes):
        source = node.inputs[0]
        if isinstance(node.op, ops.Concat):
            parts = {leader(x): x for x in node.inputs if x.batched}
            spans[node] = hull([spans[node], *(spans[first] for first in parts)])
            for first, part in parts.items():
                # A part that others read gives up at most one bit for the concat's sake.
                if (first is part and graph.only_reader(part)) or 2 * width(first) >= width(node):
                    follows[first] = node
        elif _is_clip(node) and source not in follows and graph.only_reader(source) and source.op.kind != "concat":
            follows[source] = node  # what the clip would cut off needs no steps
        elif _is_clip(node) or isinstance(node.op, ops.Pad):
            follows[node] = first = leader(source)
            spans[first] = hull([spans[first], spans[node]])
        elif only_selects(node):
            follows[node] = leader(source)
    return {x: covering(spans[leader(x)]) for x in spans}


def covering(span: Range) -> Quantization:
    """256 even steps over `span`, one of which is exactly zero."""
    low, high = min(span.low, 0), max(span.high, 0)
    scale = float(np.float32(max((high - low) / 255, _SMALLEST_SCALE) if high > low else 1))
    return Quantization(scale, round(-low / scale))


def symmetric_weights(layers: Sequence[Tensor], scales: Mapping[Tensor, Quantization]) -> dict[Tensor, TensorType]:
    """The type of each layer's weights: int8, with a scale for each output.

    A channel whose weights are all but zero is scaled so that its bias fits.
    """
    types = {}
    for layer, (weight_peaks, bias_peaks) in zip(layers, _peaks(layers), strict=True):
        x, weights, _ = layer.inputs
        steps = np.maximum(weight_peaks / 127, bias_peaks / np.asarray(scales[x].scale, np.float32) / _LARGEST_BIAS)
        types[layer] = TensorType(weights.shape, DType.I8, Quantization(np.maximum(steps, _SMALLEST_SCALE).tolist()))
    return types


def _peaks(layers: Sequence[Tensor]) -> list[np.ndarray]:
    """For each layer, the largest weight and the bias of each output. Cached, so that a warm start reads none."""
    if sum(layer.inputs[1].type.nbytes for layer in layers) < _WORTH_CACHING:
        return list(map(_read_peaks, layers))
    key = digest_of(cache.code_digest(sys.modules["zoo"]), [x.digest for layer in layers for x in layer.inputs[1:]])
    if entry := cache.find(key):
        table = entry.data.view(np.float32).reshape(2, -1)
    else:
        table = np.concatenate(list(map(_read_peaks, layers)), axis=1)
        cache.store(key, b"", [table])
    return np.split(table, np.cumsum([layer.shape[-1] for layer in layers])[:-1], axis=1)


def _read_peaks(layer: Tensor) -> np.ndarray:
    _, weights, bias = layer.inputs
    rows = weights.read().reshape(weights.shape[0], -1)
    return np.array([np.maximum(rows.max(axis=1), -rows.min(axis=1)), np.abs(bias.read())], np.float32)


def _is_clip(node: Tensor) -> bool:
    return isinstance(node.op, ops.Unary) and node.op.function == "clip"
