"""Scales a photo, and keeps the wanted part as rows of (columns.length * 3) channel values."""

import numpy as np
from PIL import Image

from zoo.vision.taps import Span, two_taps

_MOST_WASTE = 16  # scaled pixels for each that a crop keeps
_STRIP_ROWS = 32  # few enough that NumPy's temporaries stay in cache


def antialiased(image: Image.Image, columns: Span, rows: Span, filter: str, channels: str) -> np.ndarray:
    """Pillow's resize, in 8 bits.

    Pillow takes a region's edges as float32, and the roundings that this tips move ResNet50's logits by up to 0.04.
    So all of a photo is scaled, as in training, unless it is a sliver that would become huge.
    """
    method = Image.Resampling[filter.upper()]
    left, top, right, bottom = columns.first, rows.first, columns.first + columns.length, rows.first + rows.length
    if columns.scaled * rows.scaled <= _MOST_WASTE * columns.length * rows.length:
        return _as_rows(image.resize((columns.scaled, rows.scaled), method).crop((left, top, right, bottom)), channels)
    x1, x2 = (edge * columns.source / columns.scaled for edge in (left, right))
    y1, y2 = (edge * rows.source / rows.scaled for edge in (top, bottom))
    return _as_rows(image.resize((columns.length, rows.length), method, (x1, y1, x2, y2)), channels)


def goes_across_first(columns: Span, rows: Span) -> bool:
    """The order of Pillow's two passes, which shows in the rounding. From version 13, it depends on the sizes."""
    return rows.source - rows.scaled <= max(0, 2 * (columns.source - columns.scaled))


def interpolate(pixels: np.ndarray, columns: Span, rows: Span, corners: bool, out: np.ndarray) -> None:
    """Two plain taps, in float. They align pixels' centres as OpenCV does, or `corners` as Darknet does."""
    (xs, across), (ys, down) = two_taps(columns, corners), two_taps(rows, corners)
    whole_pixels, across = pixels.view(np.uint32)[..., 0], across.repeat(3)
    for start in range(0, rows.length, _STRIP_ROWS):
        strip = slice(start, start + _STRIP_ROWS)
        gathered = whole_pixels.take(ys[:, strip].ravel(), axis=0).take(xs.ravel(), axis=1)
        # Pillow drops the padding bytes several times faster than a strided NumPy copy.
        packed = _as_rows(Image.frombuffer("RGBX", gathered.shape[::-1], gathered, "raw", "RGBX", 0, 1), "rgb")
        above, below = packed.reshape(2, -1, 2, columns.length * 3)
        between = _blend(above, below, down[strip, None, None])
        out[strip] = _blend(between[:, 0], between[:, 1], across)


def padded_pixels(image: Image.Image, channels: str) -> np.ndarray:
    """(height, width, 4) uint8, with a byte of padding after each pixel's channels, as Pillow holds them."""
    return np.frombuffer(image.tobytes("raw", f"{channels.upper()}X"), np.uint8).reshape(image.height, image.width, 4)


def _blend(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    result = np.subtract(second, first, dtype=np.float32)
    result *= share
    result += first
    return result


def _as_rows(image: Image.Image, channels: str) -> np.ndarray:
    return np.frombuffer(image.tobytes("raw", channels.upper()), np.uint8).reshape(image.height, -1)
