"""Weights for the `Paired` instruction, balanced so that each input's and each output's are of about size 1."""

from typing import NamedTuple

import numpy as np

from zoo.backend import round_up
from zoo_neon.cpu import LANES
from zoo_neon.instructions.paired import PAIRS, Paired
from zoo_neon.packing.block import Packed

EXTREME_WEIGHT = 2.0**60  # with a larger one, or none above its inverse, a scale could leave float32's range
NEGLIGIBLE, MOST_NEGLIGIBLE = 2.0**-8, 0.3  # a balanced weight, and their share of any input's or output's
SMALLEST_SCALE = 2.0**-120  # weights below it are all but denormal, and count as zero


class Balancing(NamedTuple):
    """A weight is its balanced value times its input's scale and its output's. Each is a power of two, or 0."""

    input_scales: Packed = 0  # none is above 1, so that no input overflows
    pair_marks: Packed = 0  # 1 for the first input of each pair, and otherwise 0
    output_scales: Packed = 0
    output_terms: Packed = 0  # minus the products of each output's pairs of weights


def balanced_panels(matrix: np.ndarray, width: int) -> tuple[np.ndarray, Balancing] | None:
    """(outputs, inputs) weights as (panels, words, depth, width), unless pairs would lose accuracy with them."""
    if not 1 / EXTREME_WEIGHT < max(matrix.max(), -matrix.min()) < EXTREME_WEIGHT:  # or one is NaN
        return None
    outputs, inputs = matrix.shape
    matrix = np.pad(matrix, ((0, -outputs % width), (0, -inputs % Paired.depth)))
    output_scales, input_scales = _scales(matrix)
    # Inputs of one sign, as after a swish, would make the pairs' products add up. With mixed signs they cancel.
    input_scales *= np.random.default_rng(0).choice([-1, 1], len(input_scales))
    matrix *= _inverse(output_scales)[:, None].astype(np.float32)
    matrix *= _inverse(input_scales).astype(np.float32)
    if _has_gaps((np.abs(matrix) < NEGLIGIBLE)[output_scales != 0][:, input_scales != 0]):
        return None

    words = matrix.reshape(len(matrix) // width, width, -1, Paired.depth)
    panels = np.ascontiguousarray(words.transpose(0, 2, 3, 1))
    terms = sum((panels[:, :, first] * panels[:, :, second]).sum(1, np.float64) for first, second in PAIRS)
    places = np.arange(round_up(len(input_scales), LANES)) % Paired.depth
    marks = np.isin(places, [first for first, _ in PAIRS])
    return panels, Balancing(*(np.asarray(x, np.float32).ravel() for x in (input_scales, marks, output_scales, -terms)))


def _has_gaps(is_negligible: np.ndarray) -> bool:
    """As in merged branches or pruned weights. An output's error follows all inputs, even those that it ignores."""
    return any(is_negligible.mean(axis).max() > MOST_NEGLIGIBLE for axis in (0, 1))


def _scales(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of its rows and its columns. Each in turn is the root mean square of what the others leave (Sinkhorn)."""
    squares = np.square(matrix, dtype=np.float64)
    outputs, inputs = squares.shape
    rows = np.sqrt(squares.mean(1))
    for _ in range(2):
        columns = np.sqrt(np.einsum("oi,o->i", squares, _inverse(rows) ** 2) / outputs)
        columns *= _inverse(columns.max())
        rows = np.sqrt(np.einsum("oi,i->o", squares, _inverse(columns) ** 2) / inputs)
    return _power_of_two(rows), _power_of_two(columns)


def _inverse(scales: np.ndarray) -> np.ndarray:
    return np.divide(1, scales, out=np.zeros_like(scales), where=np.abs(scales) >= SMALLEST_SCALE)


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """The nearest, so that scaling is exact."""
    exponents = np.rint(np.log2(np.maximum(sizes, SMALLEST_SCALE)))
    return np.where(sizes >= SMALLEST_SCALE, np.exp2(exponents), 0)
