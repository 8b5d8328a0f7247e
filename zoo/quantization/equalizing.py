"""Gives each channel in front of a depthwise convolution the whole 8-bit range, at no cost when the model runs.

A tensor has one scale, so a quiet channel gets few steps, and a depthwise filter then magnifies its rounding with no
other channel to average it out. But the filter before can multiply that channel by a gain and the depthwise filter
divide by it. Both have a scale for each output, so their integer weights do not change.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from zoo.compiler.adjusting import by_output
from zoo.compiler.origins import rewrite_keeping_keys
from zoo.graph import DType, Graph, Tensor, constant, ops

LARGEST_GAIN = 16
HEADROOM = 1.1  # a single channel's extremes are less well known than a whole tensor's


def links(graph: Graph) -> dict[Tensor, tuple[Tensor, Tensor]]:
    """Each filter that feeds nothing but a depthwise one: (what the latter reads, the latter)."""
    found = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Filter) and node.dtype == DType.F32:
            reader = graph.only_reader(node)
            link = reader if reader and _passes_gain(reader) else node
            if (last := graph.only_reader(link)) and last.is_depthwise:
                found[node] = link, last
    return found


def choose_gains(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """From the extremes of each channel of the filter. The loudest channel keeps a gain of 1."""
    # The activation shrinks or drops negative values, but they show how far a rarely positive channel may swing.
    peaks = np.maximum(highs, -lows / 2)
    loudest = peaks.max() or 1
    return np.maximum(loudest / np.maximum(peaks * HEADROOM, loudest / LARGEST_GAIN), 1).astype(np.float64).round(1)


def equalize(graph: Graph, gains: Mapping[Tensor, Sequence[float]]) -> Graph:
    """The results stay the same. Gains for a filter that is no longer among `links` are left out.

    Its range still suits it then, since no gain is under 1.
    """
    linked = links(graph)
    raised = {first: np.array(values, np.float32) for first, values in gains.items() if values and first in linked}
    lowered = {linked[first][1]: 1 / values for first, values in raised.items()}

    def rescale(node: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if node not in raised and node not in lowered:
            return None
        x, weights, bias = inputs
        if node in lowered:
            weights = by_output(np.multiply, weights, constant(lowered[node].repeat(node.shape[3] // x.shape[3])))
        if node in raised:
            weights, bias = (by_output(np.multiply, part, constant(raised[node])) for part in (weights, bias))
        return replace(node, inputs=(x, weights, bias))

    return rewrite_keeping_keys(graph, rescale)  # ranges are of the values with their gains


def _passes_gain(node: Tensor) -> bool:
    """Whether f(gain * x) is gain * f(x), which ReLU6 is not."""
    match node.op:
        case ops.Unary("clip", 0, math.inf) | ops.Unary("leaky_relu"):
            return True
    return False
