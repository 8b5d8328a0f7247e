"""Decoded pixels to normalised floats. After decoding, this is where a photo's time goes."""

import math
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

# Pillow's two, which antialias and round each pass to 8 bits; then two plain taps in float, with pixel centres
# aligned as in OpenCV, or corners as in Darknet's letterbox.
Filter = Literal["bicubic", "bilinear", "linear", "linear_corners"]

_PILLOW = {
    "bicubic": (Image.Resampling.BICUBIC, 2),
    "bilinear": (Image.Resampling.BILINEAR, 1),
}  # and each one's radius
_MOST_WASTE = 16  # scaled pixels for each that a crop keeps
_STRIP_ROWS = 32  # few enough that NumPy's temporaries stay in cache


class Span(NamedTuple):
    """Along one axis, `source` pixels are scaled to `scaled`, of which `length` from `first` on are wanted."""

    source: int
    scaled: int
    first: int
    length: int


def resample(
    pixels: np.ndarray, columns: Span, rows: Span, filter: Filter, scale: np.ndarray, shift: np.ndarray, out: np.ndarray
) -> None:
    """Sets `out` to the wanted part of the scaled photo, times `scale`, plus `shift`.

    pixels: contiguous uint8 of (rows.source, columns.source, 4), in which the fourth byte is padding.
    scale, shift: float32 of (columns.length * 3,), a value for each element of a row.
    out: float32 of (rows.length, columns.length * 3), with contiguous rows.
    """
    if filter in _PILLOW:
        out[:] = _as_rows(_antialiased(pixels, columns, rows, *_PILLOW[filter]))
    else:
        _interpolate(pixels, columns, rows, filter == "linear_corners", out)
    out *= scale
    out += shift


def _antialiased(pixels: np.ndarray, columns: Span, rows: Span, filter: Image.Resampling, radius: int) -> Image.Image:
    # Pillow takes a region's edges as float32, and the roundings that this tips move ResNet50's logits by up to 0.04.
    # So all of a photo is scaled, as in training, unless it is a sliver that would become huge.
    if columns.scaled * rows.scaled <= _MOST_WASTE * columns.length * rows.length:
        whole = Image.frombytes("RGB", (columns.source, rows.source), pixels.data, "raw", "RGBX")
        wanted = columns.first, rows.first, columns.first + columns.length, rows.first + rows.length
        return whole.resize((columns.scaled, rows.scaled), filter).crop(wanted)
    (left, width, x1, x2), (top, height, y1, y2) = _reach(columns, radius), _reach(rows, radius)
    start = (top * columns.source + left) * 4
    image = Image.frombytes("RGB", (width, height), pixels.reshape(-1)[start:].data, "raw", "RGBX", columns.source * 4)
    # The order of the passes shows in the rounding. Pillow picks it from the sizes that it is given, so we pick the
    # one that it would for the whole photo.
    if rows.source - rows.scaled > max(0, 2 * (columns.source - columns.scaled)):
        image = image.resize((width, rows.length), filter, (0, y1, width, y2))
        return image.resize((columns.length, rows.length), filter, (x1, 0, x2, rows.length))
    image = image.resize((columns.length, height), filter, (x1, 0, x2, height))
    return image.resize((columns.length, rows.length), filter, (0, y1, columns.length, y2))


def _reach(span: Span, radius: int) -> tuple[int, int, float, float]:
    """The first and the number of source pixels that the filter reads, and where among them the wanted part lies."""
    begin, end = (edge * span.source / span.scaled for edge in (span.first, span.first + span.length))
    margin = radius * max(1, span.source / span.scaled)
    first, stop = max(0, math.floor(begin - margin)), min(span.source, math.ceil(end + margin))
    return first, stop - first, begin - first, end - first


def _interpolate(pixels: np.ndarray, columns: Span, rows: Span, corners: bool, out: np.ndarray) -> None:
    (xs, across), (ys, down) = _two_taps(columns, corners), _two_taps(rows, corners)
    whole_pixels, across = pixels.view(np.uint32)[..., 0], across.repeat(3)
    for start in range(0, rows.length, _STRIP_ROWS):
        strip = slice(start, start + _STRIP_ROWS)
        gathered = whole_pixels.take(ys[:, strip].ravel(), axis=0).take(xs.ravel(), axis=1)
        # Pillow drops the padding bytes several times faster than a strided NumPy copy.
        packed = _as_rows(Image.frombuffer("RGBX", gathered.shape[::-1], gathered, "raw", "RGBX", 0, 1))
        above, below = packed.reshape(2, -1, 2, columns.length * 3)
        between = _blend(above, below, down[strip, None, None])
        out[strip] = _blend(between[:, 0], between[:, 1], across)


def _two_taps(span: Span, corners: bool) -> tuple[np.ndarray, np.ndarray]:
    """The source pixels on either side of each wanted one, (2, length), and the share of the second."""
    wanted = np.arange(span.first, span.first + span.length)
    if corners:
        positions = wanted * (span.source - 1) / max(1, span.scaled - 1)
    else:
        positions = np.clip((wanted + 0.5) * span.source / span.scaled - 0.5, 0, span.source - 1)
    return np.array([np.floor(positions), np.ceil(positions)], np.intp), (positions % 1).astype(np.float32)


def _blend(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    result = np.subtract(second, first, dtype=np.float32)
    result *= share
    result += first
    return result


def _as_rows(image: Image.Image) -> np.ndarray:
    return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, -1)
