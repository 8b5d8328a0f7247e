"""Measures the range that each 8-bit tensor should cover."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np

from zoo.compiler.interface import Settings
from zoo.compiler.precision import narrow_nodes
from zoo.compiler.program import Program
from zoo.compiler.scales import Span, range_keys
from zoo.errors import Error, Notice
from zoo.graph import Graph, Tensor, ops

_DROPPED_BITS = 18  # of an f32, which leaves 32 bins to each power of two
_BINS = 1 << 32 - _DROPPED_BITS
_CUTS = 2 ** (-np.arange(48) / 8)  # the shares of the extremes that are tried as a range's ends
CLIPPING_COST = 1.0


class Histogram:
    """Bins values by their leading bits, so that one pass is enough although their range is not known beforehand."""

    def __init__(self) -> None:
        self.counts = np.zeros(_BINS, np.int64)
        self.low = self.high = np.float32(0)

    def add(self, values: np.ndarray) -> None:
        self.counts += np.bincount(values.view(np.uint32).ravel() >> _DROPPED_BITS, minlength=_BINS)
        self.low, self.high = np.minimum(self.low, values.min()), np.maximum(self.high, values.max())

    def best_span(self, negative_slope: float = 1.0) -> Span:
        """The range with the least squared error: a wider one rounds more coarsely, and a narrower one clips more."""
        bins = np.flatnonzero(self.counts)
        centres = ((2 * bins + 1) << _DROPPED_BITS - 1).astype(np.uint32).view(np.float32).astype(np.float64)
        values = np.clip(centres, self.low, self.high)
        weights = self.counts[bins] * np.where(values < 0, negative_slope**2, 1)
        weights[bins % (_BINS // 2) == 0] = 0  # zero is always exact
        lows, highs = self.low * _CUTS[:, None], self.high * _CUTS[:, None]
        below, above = np.maximum(lows - values, 0) ** 2 @ weights, np.maximum(values - highs, 0) ** 2 @ weights
        rounding = weights.sum() * ((highs.T - lows) / 255) ** 2 / 12
        error = rounding + CLIPPING_COST * (below[:, None] + above)
        low, high = np.unravel_index(error.argmin(), error.shape)
        return lows[low].item(), highs[high].item()


def calibrate(
    graph: Graph, samples: Iterable[Sequence[np.ndarray]], targets: Sequence[str], settings: Settings
) -> dict[str, Span]:
    """The ranges of a bound, simplified f32 graph. Each sample holds a batch for each input."""
    keys = range_keys(graph, narrow_nodes(graph))
    histograms = {x: Histogram() for x in keys}
    with warnings.catch_warnings(action="ignore", category=Notice):  # this is not the plan that the caller will run
        program = Program(Graph(graph.inputs, list(keys)), targets, settings)
    with closing(program):
        for sample in samples:
            for item in range(len(sample[0])):  # one at a time, since every layer's result is held at once
                results = program.run([batch[item : item + 1] for batch in sample])
                for histogram, values in zip(histograms.values(), results, strict=True):
                    histogram.add(values)
    for x, histogram in histograms.items():
        if not histogram.counts.any():
            raise Error("There is nothing to calibrate on. Give at least one photo or array.")
        if not np.isfinite([histogram.low, histogram.high]).all():
            raise Error(f"Layer {x.name!r} holds NaN or infinity on a calibration input. Leave that input out.")
    return {keys[x]: histogram.best_span(_negative_slope(graph, x)) for x, histogram in histograms.items()}


def _negative_slope(graph: Graph, x: Tensor) -> float:
    """How much of an error in a negative value of `x` reaches the next layer."""
    reader = graph.only_reader(x)
    return reader.op.a if reader and isinstance(reader.op, ops.Unary) and reader.op.function == "leaky_relu" else 1.0
