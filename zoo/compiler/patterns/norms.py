"""Layer, instance and group norm.

Exporters spell these in many ways: the variance as E[(x - m)²] or E[x²] - m², a division or a reciprocal root, a mean
or a sum, the scale folded in early or late. So no spelling is matched. The arithmetic is multiplied out into a
polynomial in x and its statistics, and that is compared with scale * (x - mean) / deviation + shift.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from zoo.compiler.adjusting import by_output
from zoo.compiler.patterns.moves import node_like, reshaped, without_reshapes
from zoo.compiler.patterns.scalars import scalar
from zoo.graph import DType, Shape, Tensor, constant, ops

_NEAR = 5  # nodes from the result back to the root, from there to a mean, and from there to x
_MOST_STEPS = 200  # in multiplying out one candidate

# How a small tensor lines up with a large one: the large one's axes in memory order, as (size, whether the small one
# varies along it). Neighbours of one kind are merged, so that it does not depend on any reshape.
Layout = tuple[tuple[int, bool], ...]


class _Term(NamedTuple):
    """A product of powers of these."""

    x: int = 0
    mean: int = 0
    mean_square: int = 0
    deviation: int = 0
    vector: Tensor | None = None  # a constant with a value for each channel


Polynomial = dict[_Term, float]


class _NoNorm(Exception):
    pass


def norm(node: Tensor) -> Tensor | None:
    if not isinstance(node.op, ops.Binary) or not (root := next(filter(_is_root, _near(node)), None)):
        return None
    if not (statistic := next(filter(_is_sum, _near(root)), None)):
        return None
    source, layout, _ = _summed(statistic)
    for x in _near(source):
        if x.type.size == node.type.size:
            try:
                return _Expansion(x, layout).normalized(node)
            except _NoNorm:
                continue
    return None


class _Expansion:
    """Multiplies out tensors in terms of `x`, and of its statistics that are laid out as `statistics`."""

    def __init__(self, x: Tensor, statistics: Layout) -> None:
        self.x, self.statistics = x, statistics
        self.everywhere = _layout(x.shape, x.shape)
        self.epsilon: float | None = None
        self.steps = 0

    def normalized(self, node: Tensor) -> Tensor:
        terms = self.expand(node, self.everywhere)
        lead = next((term for term in terms if term.x), _Term())
        factor = terms.pop(lead, 0)
        centres = _close(terms.pop(lead._replace(x=0, mean=1), 0), -factor)
        _require(factor and centres and lead == _Term(x=1, deviation=-1, vector=lead.vector))
        _require(len(terms) <= 1 and all(term == _Term(vector=term.vector) for term in terms))
        shift, offset = next(iter(terms.items()), (_Term(), 0.0))

        vectors = {x.type.size for x in (lead.vector, shift.vector) if x}
        shape, axis, groups = self._arrangement([node.shape, self.x.shape], vectors)
        parameters = [_scaled(*pair, shape[-1], node.name) for pair in ((lead.vector, factor), (shift.vector, offset))]
        op = ops.Normalize(axis, groups, self.epsilon or 0.0)
        return reshaped(node_like(node, op, reshaped(self.x, shape, node), *parameters), node.shape, node)

    def _arrangement(self, preferred: Iterable[Shape], vectors: set[int]) -> tuple[Shape, int, int]:
        """A shape in which `Normalize` takes these statistics, with its axis and groups."""
        runs = list(self.statistics)
        apart = runs.pop(0)[0] if runs and runs[0][1] else 1
        _require(1 <= len(runs) <= 3 and len(vectors) <= 1)
        sizes = [size for size, _ in runs]
        groups, channels = math.prod(sizes[1:2]), math.prod(sizes[1:])
        if groups == 1:  # any last axis will do
            channels = next(iter(vectors), sizes[0])
        _require(vectors <= {channels} and math.prod(sizes) % channels == 0)
        for shape in sorted(preferred, key=lambda shape: shape[-1] == 1):  # one channel would fill no vector
            if shape[-1] == channels or (groups == 1 and not vectors):
                for axis in reversed(range(1, len(shape))):
                    if math.prod(shape[:axis]) == apart:
                        return shape, axis, groups
        return (1, apart, math.prod(sizes) // channels, channels), 2, groups

    def expand(self, y: Tensor, layout: Layout) -> Polynomial:
        """`layout` is how `y` lines up with x."""
        self.steps += 1
        _require(self.steps < _MOST_STEPS)
        y = without_reshapes(y) if y is not self.x else y
        if y is self.x:
            _require(layout == self.everywhere)
            return {_Term(x=1): 1.0}
        if not y.batched:
            if (number := scalar(y)) is not None:
                return _sum([(_Term(), number)])
            per_channel = layout[-1:] == ((y.type.size, True),) and len(layout) <= 2
            _require(per_channel and y.dtype == DType.F32)
            return {_Term(vector=y): 1.0}
        if _is_sum(y):
            return self._statistic(y, layout)
        _require(isinstance(y.op, ops.Unary | ops.Binary))
        first, *others = (self.expand(x, _within(layout, _layout(y.shape, x.shape))) for x in y.inputs)
        match y.op:
            case ops.Binary("add"):
                return _sum([*first.items(), *others[0].items()])
            case ops.Binary("sub"):
                return _sum([*first.items(), *((term, -value) for term, value in others[0].items())])
            case ops.Binary("mul"):
                return _product(first, others[0])
            case ops.Binary("div"):
                return _product(first, _reciprocal(others[0]))
            case ops.Unary("linear", slope, offset):
                return _sum([*((term, slope * value) for term, value in first.items()), (_Term(), offset)])
            case ops.Unary("square") | ops.Unary("power", 2):
                return _product(first, first)
            case ops.Unary("power", -1):
                return _reciprocal(first)
            case ops.Unary("sqrt") | ops.Unary("power", 0.5):
                return self._root(first)
            case ops.Unary("power", -0.5):
                return _reciprocal(self._root(first))
            case ops.Unary("clip", 0, math.inf) if _variance(first)[1] >= 0:  # a guard against rounding
                return first
            case ops.Binary("max") if not others[0] and _variance(first)[1] >= 0:
                return first
        raise _NoNorm

    def _statistic(self, y: Tensor, layout: Layout) -> Polynomial:
        source, summed, factor = _summed(y)
        _require(layout == summed == self.statistics)
        means = []
        for term, value in self.expand(source, self.everywhere).items():
            _require(0 <= term.x <= 2 and not term.vector)
            mean, mean_square = term.mean + (term.x == 1), term.mean_square + (term.x == 2)
            means.append((_Term(0, mean, mean_square, term.deviation), value * factor))
        return _sum(means)

    def _root(self, radicand: Polynomial) -> Polynomial:
        factor, offset = _variance(radicand)
        _require(offset >= 0 and self.epsilon in (None, offset / factor))
        self.epsilon = offset / factor
        return {_Term(deviation=1): math.sqrt(factor)}


def _variance(terms: Polynomial) -> tuple[float, float]:
    """(factor, offset), if `terms` are factor * variance + offset."""
    squares, squared = _Term(mean_square=1), _Term(mean=2)
    factor = terms.get(squares, 0)
    _require(factor > 0 and _close(terms.get(squared, 0), -factor) and terms.keys() <= {squares, squared, _Term()})
    return factor, terms.get(_Term(), 0.0)


def _sum(terms: Iterable[tuple[_Term, float]]) -> Polynomial:
    total: Polynomial = {}
    for term, value in terms:
        total[term] = total.get(term, 0) + value
    return {term: value for term, value in total.items() if value}


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    def times(a: _Term, b: _Term) -> _Term:
        _require(not (a.vector and b.vector))
        powers = a.x + b.x, a.mean + b.mean, a.mean_square + b.mean_square, a.deviation + b.deviation
        return _Term(*powers, a.vector or b.vector)

    _require(len(first) * len(second) <= 16)
    return _sum((times(a, b), first[a] * second[b]) for a in first for b in second)


def _reciprocal(terms: Polynomial) -> Polynomial:
    """Of a number or a multiple of the deviation."""
    _require(len(terms) == 1)
    ((term, value),) = terms.items()
    _require(term == _Term(deviation=term.deviation))
    return {_Term(deviation=-term.deviation): 1 / value}


def _summed(y: Tensor) -> tuple[Tensor, Layout, float]:
    """What a run of sums and means takes in, how `y` lines up with that, and the multiple of the mean that `y` is."""
    steps = []
    while _is_sum(y):
        steps.append(y)
        y = without_reshapes(y.inputs[0])
    layout, factor = _layout(y.shape, y.shape), 1.0
    for step in reversed(steps):
        layout = _within(layout, _layout(step.inputs[0].shape, step.shape))
        if isinstance(step.op, ops.Reduce) and step.op.function == "sum":
            factor *= step.inputs[0].type.size // step.type.size
    return y, layout, factor


def _layout(large: Shape, small: Shape) -> Layout:
    padded = (1,) * (len(large) - len(small)) + small
    return _merged((size, own > 1) for size, own in zip(large, padded, strict=True))


def _within(outer: Layout, inner: Layout) -> Layout:
    """The layout of a tensor that lines up as `inner` with one that is laid out as `outer`."""
    left, runs = list(inner), []
    for size, varies in outer:
        while varies and size > 1:
            whole, inner_varies = left.pop(0)
            part = min(size, whole)
            if max(size, whole) % part:
                return ()  # it is equal to no true layout
            runs.append((part, inner_varies))
            size //= part
            if whole > part:
                left.insert(0, (whole // part, inner_varies))
        runs.append((size, False))
    return _merged(runs)


def _merged(runs: Iterable[tuple[int, bool]]) -> Layout:
    kinds = groupby((run for run in runs if run[0] > 1), key=lambda run: run[1])
    return tuple((math.prod(size for size, _ in group), varies) for varies, group in kinds)


def _near(y: Tensor) -> Iterator[Tensor]:
    """`y` and what it is made from by a few steps of arithmetic, the nearest first. Reshapes are passed over."""
    level = [y]
    for _ in range(_NEAR + 1):
        yield from level
        steps = (node for node in level if isinstance(node.op, ops.Binary | ops.Unary))
        level = list(dict.fromkeys(without_reshapes(x) for node in steps for x in node.inputs if x.batched))


def _scaled(vector: Tensor | None, factor: float, channels: int, name: str) -> Tensor:
    filled = constant(np.full(channels, factor), name)
    return by_output(np.multiply, filled, vector) if vector else filled


def _is_root(node: Tensor) -> bool:
    match node.op:
        case ops.Unary("sqrt") | ops.Unary("power", 0.5 | -0.5):
            return True
    return False


def _is_sum(node: Tensor) -> bool:
    match node.op:
        case ops.Pool("average", size, _, ops.NO_PADDING):
            return size == node.inputs[0].shape[1:3] and node.shape[1:3] == (1, 1)
    return isinstance(node.op, ops.Reduce) and node.op.function in ("mean", "sum")


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6)


def _require(condition: object) -> None:
    if not condition:
        raise _NoNorm
