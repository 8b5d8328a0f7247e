"""Measures the range that each 8-bit tensor should cover."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

import numpy as np

from zoo.compiler.origins import value_keys
from zoo.errors import Error
from zoo.graph import DType, Graph, Tensor, ops
from zoo.quantization.equalizing import choose_gains, links
from zoo.quantization.narrowing import narrow_nodes
from zoo.quantization.ranges import Range
from zoo.quantization.scales import held_in_8_bits
from zoo.quantization.trials import Compiler

SATURATED = 10.0  # exp(-10), sigmoid(-10) and 1 - sigmoid(10) are under 5e-5
_DROPPED_BITS = 18  # of an f32, which leaves 32 bins to each power of two
_BINS = 1 << 32 - _DROPPED_BITS
_CUTS = 2 ** (-np.arange(48) / 8)  # the shares of the extremes that are tried as a range's ends
# Counting takes longer than the network, so after a few inputs only a sample of each tensor's values is counted.
_COUNTED_WHOLE = 4
_MOST_COUNTED = 2**16


class Tally:
    """Bins values by their leading bits, so that one pass is enough although their range is not known beforehand."""

    def __init__(self, channels: int) -> None:
        self.counts = np.zeros(_BINS, np.int64)
        self.lows, self.highs = np.zeros((2, channels), np.float32)
        self._added = 0

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(-1, len(self.lows))
        step = min(values.size // _MOST_COUNTED | 1, len(rows))  # odd, so that it seldom keeps to a few columns
        if self._added < _COUNTED_WHOLE:
            step = 1
        counted = rows[self._added % step :: step].view(np.uint32) >> _DROPPED_BITS
        self.counts += step * np.bincount(counted.ravel(), minlength=_BINS)
        self._added += 1
        # NumPy is slow along short rows, so several pixels make one row first.
        wide = rows.reshape(-1, math.gcd(len(rows), 64) * len(self.lows))
        self.lows = np.minimum(self.lows, wide.min(axis=0).reshape(-1, len(self.lows)).min(axis=0))
        self.highs = np.maximum(self.highs, wide.max(axis=0).reshape(-1, len(self.lows)).max(axis=0))

    def best_range(self, negative_slope: float = 1.0, floor: float = -math.inf) -> Range:
        """The one with the least squared error: a wider one rounds more coarsely, and a narrower one clips more.

        An error in a negative value counts `negative_slope` times as much. Values under `floor` are as good as `floor`.
        """
        bins = np.flatnonzero(self.counts)
        low, high = max(float(self.lows.min()), floor), float(self.highs.max())
        centres = ((2 * bins + 1) << _DROPPED_BITS - 1).astype(np.uint32).view(np.float32)
        values = np.clip(centres.astype(np.float64), low, high)
        weights = self.counts[bins] * np.where(values < 0, negative_slope**2, 1.0)
        weights[bins % (_BINS // 2) == 0] = 0  # zero is always exact
        lows, highs = low * _CUTS[:, None], high * _CUTS[:, None]
        below, above = np.maximum(lows - values, 0) ** 2 @ weights, np.maximum(values - highs, 0) ** 2 @ weights
        error = weights.sum() * ((highs.T - lows) / 255) ** 2 / 12 + below[:, None] + above
        best_low, best_high = np.unravel_index(error.argmin(), error.shape)
        return Range(lows[best_low].item(), highs[best_high].item())


def measure_ranges(graph: Graph, items: Iterable[Sequence[np.ndarray]], compile: Compiler) -> dict[str, Range]:
    """Of a bound, simplified f32 graph. Every layer's result for one of the `items` is held at once."""
    held, flat = held_in_8_bits(graph, narrow_nodes(graph, DType.U8)), saturating(graph)
    exponents = [x for found in flat.values() for x in found]
    tallies = {x: Tally(x.shape[-1]) for x in [*held, *exponents]}
    with closing(compile(Graph(graph.inputs, list(tallies)))) as program:
        for item in items:
            for tally, values in zip(tallies.values(), program.run(item), strict=True):
                tally.add(values)
    for x, tally in tallies.items():
        if not tally.counts.any():
            raise Error("There is nothing to calibrate on. Give at least one photo or array.")
        if not np.isfinite([tally.lows, tally.highs]).all():
            raise Error(f"Layer {x.name!r} holds NaN or infinity on a calibration input. Leave that input out.")
    ceilings = {x: max([SATURATED, *(float(tallies[y].highs.max()) for y in found)]) for x, found in flat.items()}
    ranges = {x: _tensor_range(tallies[x], graph.only_reader(x), ceilings.get(x)) for x in held}
    ranges |= _equalized(graph, tallies)
    keys, by_key = value_keys(graph), dict[str, Range]()
    for x in filter(keys.__contains__, held):
        by_key.setdefault(keys[x], ranges[x])  # a reshape has its input's key
    return by_key


def saturating(graph: Graph) -> dict[Tensor, frozenset[Tensor]]:
    """Each tensor whose values, wherever they are moved, meet only sigmoid and exp, and the inputs of those exps."""
    found: dict[Tensor, frozenset[Tensor]] = {}

    def exponents(reader: Tensor) -> frozenset[Tensor] | None:
        match reader.op:
            case ops.Unary("exp"):
                return frozenset(reader.inputs)
            case ops.Unary("sigmoid"):
                return frozenset()
            case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.Concat():
                return found.get(reader)
        return None

    for x in reversed(graph.tensors):
        reached = [exponents(reader) for reader in graph.readers[x]]
        if x.batched and reached and None not in reached and not graph.is_output(x):
            found[x] = frozenset().union(*filter(None, reached))
    return found


def _tensor_range(tally: Tally, reader: Tensor | None, ceiling: float | None) -> Range:
    match reader and reader.op:
        case ops.Unary("leaky_relu", slope):
            return tally.best_range(negative_slope=slope)
        # Further down, these are all but zero.
        case ops.Unary("hard_swish"):
            return tally.best_range(floor=-3)
        case ops.Unary("gelu" | "gelu_tanh"):
            return tally.best_range(floor=-4)
        case ops.Unary("swish", beta) if beta > 0:
            return tally.best_range(floor=-SATURATED / beta)
    if ceiling and tally.highs.max() > 0:
        # A detector's raw scores run from -80 to 50, and steps that coarse would ruin the boxes that lie among them.
        return Range(max(float(tally.lows.min()), -SATURATED), min(float(tally.highs.max()), ceiling))
    return tally.best_range()


def _equalized(graph: Graph, tallies: Mapping[Tensor, Tally]) -> dict[Tensor, Range]:
    """Each channel now fills the range, so there are no outliers to cut off."""
    ranges = {}
    for first, (link, _) in links(graph).items():
        gains = choose_gains(tallies[first].lows, tallies[first].highs)
        for x in (link, first):
            low, high = (tallies[x].lows * gains).min(), (tallies[x].highs * gains).max()
            ranges[x] = Range(float(low), float(high), tuple(gains.tolist()) if x is first else ())
    return ranges
