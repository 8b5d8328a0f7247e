"""Which source pixels each scaled pixel reads, along one axis, and with what weights."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from zoo.backend import FRACTION_BITS, Taps

SHORT_ONE = 2**11  # a weight of 1, in the fixed point of the two-tap filters


class Span(NamedTuple):
    """`source` pixels are scaled to `scaled`, of which `length` from `first` on are wanted."""

    source: int
    scaled: int
    first: int
    length: int


def _cubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)


def _triangle(x: np.ndarray) -> np.ndarray:
    return 1 - x


_CURVES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    "bicubic": (_cubic, 2),
    "bilinear": (_triangle, 1),
}


@lru_cache(maxsize=16)  # a camera's frames are all one size
def pillow_taps(span: Span, filter: str) -> Taps | None:
    """The very weights that Pillow uses, for its two usual filters.

    Every tap lies within the source, so a tiny source has none.
    """
    if filter not in _CURVES:
        return None
    curve, radius = _CURVES[filter]
    step = span.source / span.scaled
    stretch = max(1.0, step)
    count = -int(-2 * radius * stretch // 4) * 4
    if count > span.source:
        return None
    centres = (np.arange(span.first, span.first + span.length) + 0.5) * step
    starts = np.clip((centres - radius * stretch + 0.5).astype(np.int32), 0, span.source - count)
    distances = np.abs((starts + np.arange(count)[:, None] - centres + 0.5) * (1 / stretch))
    weights = curve(np.minimum(distances, radius))
    weights *= (1 << FRACTION_BITS) / weights.sum(axis=0)
    weights += np.copysign(0.5, weights)
    return Taps(starts, weights.T.astype(np.int32, order="C"))


@lru_cache(maxsize=16)
def linear8_taps(span: Span, skips: bool) -> tuple[np.ndarray | slice, Taps] | None:
    """`two_taps` for a resampler, and the source pixels that it counts: if it `skips`, only those that are read."""
    sources, shares = two_taps(span, corners=False)
    counted = np.unique(sources) if skips else np.arange(span.source)
    if len(counted) < 4:
        return None
    first, second = counted.searchsorted(sources)
    starts, pixels = np.minimum(first, len(counted) - 4), np.arange(span.length)
    weights, shares = np.zeros((span.length, 4), np.int32), short_weights(shares) * ((1 << FRACTION_BITS) // SHORT_ONE)
    weights[pixels, first - starts] = (1 << FRACTION_BITS) - shares
    weights[pixels, second - starts] += shares.astype(np.int32)
    taps, steps = Taps(starts.astype(np.int32), weights), np.unique(np.diff(counted))
    if len(steps) == 1:  # a slice picks them with no copy
        return slice(counted[0], counted[-1] + 1, steps[0]), taps
    return counted, taps


def short_weights(shares: np.ndarray) -> np.ndarray:
    """In OpenCV's steps."""
    return np.rint(shares * SHORT_ONE)


def two_taps(span: Span, corners: bool) -> tuple[np.ndarray, np.ndarray]:
    """The source pixels on either side of each wanted one, (2, length), and the share of the second."""
    wanted = np.arange(span.first, span.first + span.length)
    if corners:
        positions = wanted * (span.source - 1) / max(1, span.scaled - 1)
    else:
        positions = np.clip((wanted + 0.5) * span.source / span.scaled - 0.5, 0, span.source - 1)
        positions = positions.astype(np.float32)  # as OpenCV does, which tips the rounding of some weights
    return np.array([np.floor(positions), np.ceil(positions)], np.intp), (positions % 1).astype(np.float32)
