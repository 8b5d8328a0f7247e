"""Makes an int8 model keep its answers: corrects its biases, and leaves the most damaging layers in float.

It is judged at its heads, where the last weights end: the logits of a classifier, the raw maps of a detector. What
follows is exact, and its values mix pixels with probabilities, which no one measure suits.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from zoo.compiler.origins import value_keys
from zoo.graph import DType, Graph, Tensor, TensorType, decode
from zoo.host.progress import announced
from zoo.quantization.conversion import Typing, equalized, int8_typing
from zoo.quantization.measuring import SATURATED, saturating
from zoo.quantization.narrowing import before_weights, has_weights, narrow_nodes
from zoo.quantization.ranges import Calibration, only_selects
from zoo.quantization.trials import Compiler, Pieces, Values

BOUND = 0.12  # on each head's root-mean-square error, as a share of the standard deviation of its values

_ROUNDS = 6
_AIM = 0.85  # of the bound, since damages add up only roughly
_PROBE_MULTIPLIES = 16e9  # to spend on each piece's damage
_MOST_PROBES = 8
_MULTIPLIES_PER_VALUE = 30  # that take as long as moving one value through memory
_ENOUGH_PIXELS = 64  # for a channel's mean error to be its bias, and not its noise


def tune(graph: Graph, measured: Calibration, inputs: Sequence[np.ndarray], compile: Compiler) -> Calibration:
    """`measured` holds the ranges of the f32 `graph`. `inputs` are a batch for each of its inputs."""
    graph = equalized(graph, measured.ranges)
    heads = _Heads(graph)
    given = dict(zip(graph.inputs, inputs, strict=True))
    keys, damages = value_keys(graph), None
    found = measured
    with closing(Pieces(Graph(graph.inputs, heads.tensors), compile)) as pieces:
        for _ in range(_ROUNDS):
            typing = int8_typing(graph, found)
            corrections, errors = _correct_biases(pieces, typing, given, heads)
            if errors.max() <= BOUND**2:
                by_key = {keys[x]: tuple(shifts.tolist()) for x, shifts in corrections.items() if x in keys}
                return replace(found, corrections=by_key)
            if damages is None:
                damages = _damages(pieces, typing, given, heads)
            left = {piece: damage for piece, damage in damages.items() if piece.nodes[0] in typing.narrow}
            worst = [piece.nodes[0].name for piece in _to_leave_out(left, errors)]
            found = replace(found, float_layers=tuple(dict.fromkeys([*found.float_layers, *worst])))
    return replace(measured, float_layers=tuple(dict.fromkeys(x.name for x in graph.nodes if has_weights(x))))


class _Heads:
    def __init__(self, graph: Graph) -> None:
        narrow, inner = narrow_nodes(graph, DType.U8), before_weights(graph)
        carried = set(narrow)  # with the slices and the like that follow, since a tensor's parts may go different ways
        for node in graph.nodes:
            if node not in inner and only_selects(node) and node.inputs[0] in carried:
                carried.add(node)
        self.tensors = [
            x
            for x in graph.nodes
            if x in carried and (graph.is_output(x) or any(y not in carried | inner for y in graph.readers[x]))
        ]
        self._saturating = saturating(graph)

    def errors(self, found: Mapping[Tensor, np.ndarray], exact: Mapping[Tensor, np.ndarray]) -> np.ndarray:
        """Each head's mean squared error over its variance, in which form those of several causes add up."""
        errors = []
        for x in self.tensors:
            got, want = found[x].astype(np.float64), exact[x].astype(np.float64)
            spread = want.var() or np.square(want).mean() or 1
            if x in self._saturating:
                ceiling = math.inf if self._saturating[x] else SATURATED
                got, want = np.clip(got, -SATURATED, ceiling), np.clip(want, -SATURATED, ceiling)
            errors.append(np.square(got - want).mean() / spread)
        return np.array(errors)


def _correct_biases(
    pieces: Pieces, typing: Typing, given: Values, heads: _Heads
) -> tuple[dict[Tensor, np.ndarray], np.ndarray]:
    """Gives each channel the mean that it has in f32, layer after layer. With that, the errors that are left."""
    corrections: dict[Tensor, np.ndarray] = {}
    typing = typing._replace(corrections=corrections)
    exact, found = dict(given), dict(given)
    several = len(next(iter(given.values()))) > 1  # one input cannot tell a bias from chance
    for piece in announced(pieces.all, "Correcting the biases"):
        layer = piece.nodes[0]
        if several and has_weights(layer) and layer in typing.narrow:
            alone = Graph(layer.inputs[0], layer)
            ends = decode(np.array([0, 255]), TensorType((2,), DType.U8, typing.scales[layer]))
            errors = np.clip(pieces.run(alone, exact)[layer], *ends) - pieces.run(alone, found, typing)[layer]
            if (shifts := _systematic_part(errors)).any():
                corrections[layer] = shifts
        pieces.advance(piece, exact)
        pieces.advance(piece, found, typing)
    return corrections, heads.errors(found, exact)


def _systematic_part(errors: np.ndarray) -> np.ndarray:
    """Each channel's mean error, shrunk by as much as it could be chance."""
    by_item = errors.reshape(len(errors), -1, errors.shape[-1]).mean(axis=1, dtype=np.float64)
    means = by_item.mean(axis=0)
    chance = by_item.var(axis=0, ddof=1).mean() / len(by_item)
    return (means * max(1 - chance / (np.square(means).mean() or 1), 0)).astype(np.float32)


def _damages(pieces: Pieces, typing: Typing, given: Values, heads: _Heads) -> dict[Graph, np.ndarray]:
    """The errors at the heads when each piece alone works in 8 bits."""
    multiplies = sum(node.multiplies for node in pieces.graph.nodes)
    probes = int(np.clip(_PROBE_MULTIPLIES // multiplies, 1, _MOST_PROBES))
    exact = {x: batch[:probes] for x, batch in given.items()}
    for piece in pieces.all:
        exact |= pieces.run(piece, exact)

    damages = {}
    for index, piece in enumerate(announced(pieces.all, "Finding the layers that need float")):
        if piece.nodes[0] not in typing.narrow:
            continue
        found = exact | {x: _unbiased(got, exact[x]) for x, got in pieces.run(piece, exact, typing).items()}
        for later in pieces.all[index + 1 :]:
            if any(found[x] is not exact[x] for x in later.inputs):
                pieces.advance(later, found)
        damages[piece] = heads.errors(found, exact)
    return damages


def _unbiased(found: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """As it would be once corrected."""
    if found.dtype != np.float32 or found.size < _ENOUGH_PIXELS * found.shape[-1]:
        return found
    return found - (found - exact).reshape(-1, found.shape[-1]).mean(axis=0)


def _to_leave_out(damages: Mapping[Graph, np.ndarray], errors: np.ndarray) -> list[Graph]:
    """The pieces that do the most damage for the time that they save, until the rest should be within the bound."""
    total = sum(damages.values()) + np.full_like(errors, 1e-30)
    shares = {piece: damage / total * errors for piece, damage in damages.items()}
    left, chosen = errors, []
    while shares and (over := left > (_AIM * BOUND) ** 2).any():
        worst = max(shares, key=lambda piece: shares[piece][over].sum() / _cost(piece))
        chosen.append(worst)
        left = left - shares.pop(worst)
    return chosen


def _cost(piece: Graph) -> int:
    moved = sum(x.type.size for x in (*piece.inputs, *piece.outputs))
    return piece.nodes[0].multiplies + _MULTIPLIES_PER_VALUE * moved
