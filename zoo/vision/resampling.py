"""Scales a photo, and keeps the wanted part as rows of (columns.length * 3) RGB values."""

import numpy as np
from PIL import Image

from zoo.vision.pixels import image_over
from zoo.vision.taps import Span, in_opencvs_steps, two_taps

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


def interpolate(pixels: np.ndarray, columns: Span, rows: Span, corners: bool, rounds: bool, out: np.ndarray) -> None:
    """Two plain taps. They align pixels' centres as OpenCV does, or `corners` as Darknet does.

    rounds: each pass gives 8 bits, as a backend's resampler does. Otherwise they are floats.
    """
    (xs, across), (ys, down) = two_taps(columns, corners), two_taps(rows, corners)
    if rounds:
        across, down = in_opencvs_steps(across), in_opencvs_steps(down)
    xs, ys = xs[: 1 + across.any()], ys[: 1 + down.any()]  # at some ratios, such as 1 and 3, one tap has all the weight
    whole_pixels, across = pixels.view(np.uint32)[..., 0], across.repeat(3)
    for start in range(0, rows.length, _STRIP_ROWS):
        strip = slice(start, start + _STRIP_ROWS)
        gathered = whole_pixels.take(ys[:, strip].ravel(), axis=0).take(xs.ravel(), axis=1)
        # Pillow drops the padding bytes several times faster than a strided NumPy copy.
        packed = _as_rows(image_over(gathered)).reshape(len(ys), -1, len(xs), columns.length * 3)
        between = _blend(np.moveaxis(packed, 2, 0), across, rounds)
        out[strip] = _blend(between, down[strip, None], rounds)


def _blend(taps: np.ndarray, share: np.ndarray, rounds: bool) -> np.ndarray:
    """`share` is that of the second tap, if there is one."""
    if len(taps) == 1:
        return taps[0]
    result = np.subtract(taps[1], taps[0], dtype=np.float32)
    result *= share
    result += taps[0]
    if rounds:
        result += 0.5
        np.floor(result, out=result)
    return result


def _as_rows(image: Image.Image) -> np.ndarray:
    return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, -1)
