"""Refuses calibration inputs that cannot be typical, since ranges measured on them would quietly ruin the model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np

from zoo.errors import Error
from zoo.graph import Graph, Tensor
from zoo.quantization.narrowing import has_weights
from zoo.vision.recipe import Recipe

_COLOURS = (1, 3, 4)
_GRID = 8  # blocks a side, whose means tell a scene from noise
_SMALLEST_BLOCK = 4  # pixels a side
_LAYERS_EXAMINED = 16
_BEYOND_CHANCE = 8
_REMEDY = "Calibrate on photos like those that the model will see."


def typical(
    items: Iterable[Sequence[np.ndarray]], graph: Graph, recipe: Recipe | None
) -> Iterator[Sequence[np.ndarray]]:
    """`items`, each a batch of one for each input. One blank or noisy item among real ones does no harm."""
    is_trained = cache(lambda: _is_trained(graph))
    faults: set[str | None] = set()
    low, high = np.inf, -np.inf
    for item in items:
        if None not in faults:
            faults.add(_fault(item))
        low, high = min(low, item[0].min()), max(high, item[0].max())
        yield item
    if faults == {"blank"}:
        raise Error(f"Every calibration input is blank, so the ranges would suit nothing else. {_REMEDY}")
    if faults and None not in faults and is_trained():
        raise Error(f"The calibration inputs are noise, and these weights are trained. {_REMEDY}")
    if recipe and np.isfinite([low, high]).all() and _is_on_another_scale(low, high, recipe) and is_trained():
        lowest, highest = _reach(recipe)
        raise Error(
            f"The calibration inputs run from {low:.3g} to {high:.3g}, but this model's photos run from {lowest:.3g} "
            f"to {highest:.3g}. Give the photos themselves, as files or uint8 arrays, or use model.preprocess."
        )


def _fault(item: Sequence[np.ndarray]) -> str | None:
    faults = {_fault_of(x[0]) for x in item}
    return None if None in faults else max(map(str, faults))


def _fault_of(x: np.ndarray) -> str | None:
    while x.ndim > 3 and len(x) == 1:
        x = x[0]
    if x.ndim == 3 and x.shape[0] in _COLOURS and x.shape[2] not in _COLOURS:
        x = x.transpose(1, 2, 0)
    if x.ndim != 3 or x.shape[2] not in _COLOURS or min(x.shape[:2]) < _GRID:
        return "blank" if x.size > 1 and not x.any() else None
    # Only along the edges of a letterbox do the pixels of a blank photo differ, and there in one direction.
    changes = (x[1:, 1:] != x[:-1, 1:]) & (x[1:, 1:] != x[1:, :-1])
    if changes.any(axis=2).sum() <= 2:
        return "blank"
    return "noise" if _is_noise(x) else None


def _is_noise(image: np.ndarray) -> bool:
    """In a photo, large regions differ. In noise they average out, and nearly every pixel differs from the next."""
    rows, columns = (side // _GRID for side in image.shape[:2])
    if min(rows, columns) < _SMALLEST_BLOCK or not np.isfinite(image).all():
        return False
    blocks = image[: rows * _GRID, : columns * _GRID].astype(np.float64).reshape(_GRID, rows, _GRID, columns, -1)
    variances = blocks.var(axis=(1, 3)).sum(axis=-1)
    filled = variances > variances.max() / 4  # leaves out a letterbox's bars
    means = blocks.mean(axis=(1, 3))[filled]
    between = (np.median(np.abs(means - np.median(means, axis=0)), axis=0) ** 2).sum()
    return bool(filled.mean() > 0.4 and between < variances[filled].mean() * max(0.008, 1.5 / (rows * columns)))


def _reach(recipe: Recipe) -> tuple[float, float]:
    ends = (np.array([[0], [1]]) - recipe.mean) / recipe.std
    return float(ends.min()), float(ends.max())


def _is_on_another_scale(low: float, high: float, recipe: Recipe) -> bool:
    lowest, highest = _reach(recipe)
    span = highest - lowest
    too_wide = low < lowest - span / 4 or high > highest + span / 4
    fractions = 0 <= low < 0.2 and 0.8 < high <= 1 and span > 1.5  # pixels / 255, and no more
    return too_wide or fractions or high - low < span / 32


def _is_trained(graph: Graph) -> bool:
    """Training makes a layer's weights correlate from filter to filter, far beyond what chance does."""
    layers = islice(filter(has_weights, graph.nodes), _LAYERS_EXAMINED)
    return sum(_correlation(layer.inputs[1]) > _BEYOND_CHANCE for layer in layers) >= 2


def _correlation(weights: Tensor) -> float:
    """In standard deviations above what independent weights give. Signs alone count, which no folded scale changes."""
    signs = np.sign(weights.read().reshape(weights.shape[0], -1)[:256, :256])
    signs = signs[:, signs.std(axis=0) > 0]
    filters, taps = signs.shape
    if min(filters, taps) < 8:
        return 0.0
    pairs = np.corrcoef(signs.T)[np.triu_indices(taps, 1)] ** 2 * (filters - 1)  # by chance: mean 1, variance 2
    return float((pairs.mean() - 1) / np.sqrt(2 / len(pairs)))
