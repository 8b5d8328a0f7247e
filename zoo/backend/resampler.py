"""What a backend's own resize of photos is given, and must do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FRACTION_BITS = 22  # of Pillow's fixed-point weights


class Taps(NamedTuple):
    """Pixel i is the sum of weights[i, j] * source[starts[i] + j], rounded half up and clamped to 8 bits."""

    starts: np.ndarray  # int32 (length,), never falling
    weights: np.ndarray  # int32 (length, a multiple of 4), with `FRACTION_BITS`


# A backend's own resize: (pixels, columns, rows, scale, shift, out). It filters `pixels`, uint8 of (height, width, 4)
# in which the fourth byte is padding, across and then down. Into `out`, float32 of (rows, columns * 3), it writes the
# result times `scale` plus `shift`, which are as long as a row. In both arrays each row is contiguous, but there may be
# gaps between rows. Many threads call it at once.
Resampler = Callable[[np.ndarray, Taps, Taps, np.ndarray, np.ndarray, np.ndarray], None]
