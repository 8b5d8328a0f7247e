"""Scales a photo, and keeps the wanted part as rows of (columns.length * 3) RGB values."""

import numpy as np
from PIL import Image

from zoo.vision.pixels import image_over
from zoo.vision.taps import SHORT_ONE, Span, short_weights, two_taps

_MOST_WASTE = 16  # scaled pixels for each that a crop keeps
_STRIP_ROWS = 32  # few enough that NumPy's temporaries stay in cache


def antialiased(image: Image.Image, columns: Span, rows: Span, filter: str) -> np.ndarray:
    """Pillow's resize, in 8 bits.

    Pillow takes a region's edges as float32, and the roundings that this tips move ResNet50's logits by up to 0.04.
    So all of a photo is scaled, as in training, unless it is a sliver that would become huge.
    """
    method = Image.Resampling[filter.upper()]
    left, top, right, bottom = columns.first, rows.first, columns.first + columns.length, rows.first + rows.length
    if columns.scaled * rows.scaled <= _MOST_WASTE * columns.length * rows.length:
        return _as_rows(image.resize((columns.scaled, rows.scaled), method).crop((left, top, right, bottom)))
    x1, x2 = (edge * columns.source / columns.scaled for edge in (left, right))
    y1, y2 = (edge * rows.source / rows.scaled for edge in (top, bottom))
    return _as_rows(image.resize((columns.length, rows.length), method, (x1, y1, x2, y2)))


def goes_across_first(columns: Span, rows: Span) -> bool:
    """The order of Pillow's two passes, which shows in the rounding. From version 13, it depends on the sizes."""
    return rows.source - rows.scaled <= max(0, 2 * (columns.source - columns.scaled))


def interpolate(pixels: np.ndarray, columns: Span, rows: Span, corners: bool, filter: str, out: np.ndarray) -> None:
    """Two plain taps. They align pixels' centres as OpenCV does, or `corners` as Darknet does."""
    (xs, across), (ys, down) = two_taps(columns, corners), two_taps(rows, corners)
    xs, ys = xs[: 1 + across.any()], ys[: 1 + down.any()]  # at some ratios, such as 1 and 3, one tap has all the weight
    whole_pixels, across = pixels.view(np.uint32)[..., 0], across.repeat(3)
    for start in range(0, rows.length, _STRIP_ROWS):
        strip = slice(start, start + _STRIP_ROWS)
        gathered = whole_pixels.take(ys[:, strip].ravel(), axis=0).take(xs.ravel(), axis=1)
        # Pillow drops the padding bytes several times faster than a strided NumPy copy.
        packed = _as_rows(image_over(gathered)).reshape(len(ys), -1, len(xs), columns.length * 3)
        out[strip] = TWO_TAP_FILTERS[filter](np.moveaxis(packed, 2, 0), across, down[strip, None])


def _in_floats(taps: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """`taps` is (1 or 2 across, 1 or 2 down, rows, values). `across` and `down` are the shares of the second."""
    return _blend(_blend(taps, across), down)


def _in_8_bits(taps: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Each pass is rounded, as in a backend's resampler. With short weights, float32 is exact."""
    for shares in across, down:
        taps = taps[0] if len(taps) == 1 else np.floor(_blend(taps, short_weights(shares) / SHORT_ONE) + 0.5)
    return taps


def _as_opencv(taps: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Its fixed point, with the bits that it drops. An 8-bit network can turn one level's difference into many."""
    right, lower = (short_weights(shares).astype(np.int32) for shares in (across, down))
    between = (taps[0] * (SHORT_ONE - right) + taps[-1] * right) >> 4
    quarters = (between[0] * (SHORT_ONE - lower) >> 16) + (between[-1] * lower >> 16)
    return (quarters + 2) >> 2


TWO_TAP_FILTERS = {"linear": _in_floats, "linear8": _in_8_bits, "opencv": _as_opencv}


def _blend(taps: np.ndarray, share: np.ndarray) -> np.ndarray:
    if len(taps) == 1:
        return taps[0]
    result = np.subtract(taps[1], taps[0], dtype=np.float32)
    result *= share
    result += taps[0]
    return result


def _as_rows(image: Image.Image) -> np.ndarray:
    return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, -1)
