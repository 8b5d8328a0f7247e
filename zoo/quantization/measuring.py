"""Measures the range that each 8-bit tensor should cover."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

import numpy as np

from zoo.compiler.claiming import Backends
from zoo.compiler.origins import value_keys
from zoo.compiler.program import Program
from zoo.errors import Error, Notice
from zoo.graph import DType, Graph, Tensor, ops
from zoo.quantization.equalizing import choose_gains, links
from zoo.quantization.narrowing import narrow_nodes
from zoo.quantization.ranges import Range
from zoo.quantization.scales import held_in_8_bits

_DROPPED_BITS = 18  # of an f32, which leaves 32 bins to each power of two
_BINS = 1 << 32 - _DROPPED_BITS
_CUTS = 2 ** (-np.arange(48) / 8)  # the shares of the extremes that are tried as a range's ends
_SIGMOID, _EXP = ops.Unary("sigmoid"), ops.Unary("exp")
_SATURATED = 10.0  # exp(-10), sigmoid(-10) and 1 - sigmoid(10) are under 5e-5


class Tally:
    """Bins values by their leading bits, so that one pass is enough although their range is not known beforehand."""

    def __init__(self, channels: int) -> None:
        self.counts = np.zeros(_BINS, np.int64)
        self.lows, self.highs = np.zeros((2, channels), np.float32)

    def add(self, values: np.ndarray) -> None:
        self.counts += np.bincount(values.view(np.uint32).ravel() >> _DROPPED_BITS, minlength=_BINS)
        rows = values.reshape(-1, len(self.lows))
        self.lows, self.highs = np.minimum(self.lows, rows.min(axis=0)), np.maximum(self.highs, rows.max(axis=0))

    def best_range(self, negative_slope: float = 1.0) -> Range:
        """The one with the least squared error: a wider one rounds more coarsely, and a narrower one clips more.

        An error in a negative value counts `negative_slope` times as much.
        """
        bins = np.flatnonzero(self.counts)
        low, high = float(self.lows.min()), float(self.highs.max())
        centres = ((2 * bins + 1) << _DROPPED_BITS - 1).astype(np.uint32).view(np.float32)
        values = np.clip(centres.astype(np.float64), low, high)
        weights = self.counts[bins] * np.where(values < 0, negative_slope**2, 1.0)
        weights[bins % (_BINS // 2) == 0] = 0  # zero is always exact
        lows, highs = low * _CUTS[:, None], high * _CUTS[:, None]
        below, above = np.maximum(lows - values, 0) ** 2 @ weights, np.maximum(values - highs, 0) ** 2 @ weights
        error = weights.sum() * ((highs.T - lows) / 255) ** 2 / 12 + below[:, None] + above
        best_low, best_high = np.unravel_index(error.argmin(), error.shape)
        return Range(lows[best_low].item(), highs[best_high].item())


def measure_ranges(
    graph: Graph, samples: Iterable[Sequence[np.ndarray]], targets: Sequence[str], backends: Backends
) -> dict[str, Range]:
    """The ranges of a bound, simplified f32 graph. Each sample holds a batch for each input."""
    held = held_in_8_bits(graph, narrow_nodes(graph, DType.U8))
    exponents = [node.inputs[0] for node in graph.nodes if node.op == _EXP]
    tallies = {x: Tally(x.shape[-1]) for x in [*held, *exponents]}
    with warnings.catch_warnings(action="ignore", category=Notice):  # this is not the plan that the caller will run
        program = Program(Graph(graph.inputs, list(tallies)), targets, backends)
    with closing(program):
        for sample in samples:
            for item in range(len(sample[0])):  # one at a time, since every layer's result is held at once
                results = program.run([batch[item : item + 1] for batch in sample])
                for tally, values in zip(tallies.values(), results, strict=True):
                    tally.add(values)
    for x, tally in tallies.items():
        if not tally.counts.any():
            raise Error("There is nothing to calibrate on. Give at least one photo or array.")
        if not np.isfinite([tally.lows, tally.highs]).all():
            raise Error(f"Layer {x.name!r} holds NaN or infinity on a calibration input. Leave that input out.")
    ceilings = _ceilings(graph, tallies)
    ranges = {x: _tensor_range(tallies[x], graph.only_reader(x), ceilings.get(x)) for x in held}
    ranges |= _equalized(graph, tallies)
    keys, by_key = value_keys(graph), dict[str, Range]()
    for x in filter(keys.__contains__, held):
        by_key.setdefault(keys[x], ranges[x])  # a reshape has its input's key
    return by_key


def _tensor_range(tally: Tally, reader: Tensor | None, ceiling: float | None) -> Range:
    if reader and isinstance(reader.op, ops.Unary) and reader.op.function == "leaky_relu":
        return tally.best_range(negative_slope=reader.op.a)
    if ceiling and tally.highs.max() > 0:
        # A detector's raw scores run from -80 to 50, and steps that coarse would ruin the boxes that lie among them.
        return Range(max(float(tally.lows.min()), -_SATURATED), min(float(tally.highs.max()), ceiling))
    return tally.best_range()


def _ceilings(graph: Graph, tallies: Mapping[Tensor, Tally]) -> dict[Tensor, float]:
    """Each tensor whose values, wherever they are moved, meet only sigmoid and exp, and the highest that those need."""
    found: dict[Tensor, float] = {}

    def needed_by(reader: Tensor) -> float:
        if reader.op == _EXP:
            return max(_SATURATED, float(tallies[reader.inputs[0]].highs.max()))
        if isinstance(reader.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Concat):
            return found.get(reader, math.inf)
        return _SATURATED if reader.op == _SIGMOID else math.inf

    for x in reversed(graph.tensors):
        ceiling = max(map(needed_by, graph.readers[x]), default=math.inf)
        if ceiling < math.inf and not graph.is_output(x):
            found[x] = ceiling
    return found


def _equalized(graph: Graph, tallies: Mapping[Tensor, Tally]) -> dict[Tensor, Range]:
    """Each channel now fills the range, so there are no outliers to cut off."""
    ranges = {}
    for first, (link, _) in links(graph).items():
        gains = choose_gains(tallies[first].lows, tallies[first].highs)
        for x in (link, first):
            low, high = (tallies[x].lows * gains).min(), (tallies[x].highs * gains).max()
            ranges[x] = Range(float(low), float(high), tuple(gains.tolist()) if x is first else ())
    return ranges
