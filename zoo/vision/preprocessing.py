"""A photo as a network's input, by its recipe."""

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from zoo.backend import Resampler, Taps
from zoo.errors import Error
from zoo.vision.pixels import padded_pixels
from zoo.vision.placement import Placement, place
from zoo.vision.recipe import Recipe
from zoo.vision.resampling import TWO_TAP_FILTERS, antialiased, goes_across_first, interpolate
from zoo.vision.taps import Span, linear8_taps, pillow_taps

_MARGIN_GREYS = {"letterbox": 127.5, "pad-centre": 114, "pad-corner": 114}  # timm's border has the mean's colour


class Preprocessor:
    """Makes inputs of `shape`: (height, width, 3), or (height, width, 1) for a network that takes grey."""

    def __init__(
        self, recipe: Recipe, shape: tuple[int, ...], resampler: Resampler | None = None, dtype: DTypeLike = np.float32
    ) -> None:
        self.recipe, self.shape, self.dtype = recipe, shape, np.dtype(dtype)
        mean, std = np.array([recipe.mean, recipe.std])
        scale, shift = np.array([1 / (255 * std), -mean / std], np.float32)
        if self.dtype.kind != "f":
            _require_whole_levels(scale, shift, self.dtype)
        # As long as a row, since NumPy is slow to broadcast over an axis of 3.
        self._scale, self._shift = np.tile([scale, shift], shape[1])
        self._margin = np.asarray(_MARGIN_GREYS.get(recipe.fit, np.rint(255 * mean)), np.float32) * scale + shift
        self._channels = (2, 1, 0) if recipe.channels == "bgr" else (0, 1, 2)  # the photo's, in the input's order
        self._resampler = resampler

    def __call__(self, image: Image.Image) -> np.ndarray:
        x = np.empty(self.shape, self.dtype)
        self.write(image, x)
        return x

    def write(self, image: Image.Image, out: np.ndarray) -> Placement:
        """Fills `out` from an RGB image. It has `shape`, and may be a view of an NCHW array."""
        height, width, channels = self.shape
        placement = place(image.size, (width, height), self.recipe)
        columns, rows = (
            Span(source, scaled, max(0, -corner), min(scaled, side))
            for source, scaled, corner, side in zip(
                placement.photo, placement.scaled, placement.corner, (width, height), strict=True
            )
        )
        left, top = (max(0, corner) for corner in placement.corner)
        right, bottom = left + columns.length, top + rows.length
        for margin in out[:top], out[bottom:], out[top:bottom, :left], out[top:bottom, right:]:
            if margin.size:
                self._copy_channels(self._margin, margin)
        inside = out[top:bottom, left:right]
        if channels == 1:
            image = image.convert("L").convert("RGB")
        if self.recipe.channels == "rgb" and out.dtype == np.float32 and out.strides[1:] == (12, 4):
            self._resample(image, columns, rows, inside.reshape(rows.length, -1))
        else:
            interleaved = np.empty((rows.length, columns.length, 3), np.float32)
            self._resample(image, columns, rows, interleaved.reshape(rows.length, -1))
            self._copy_channels(interleaved, inside)
        return placement

    def _copy_channels(self, rgb: np.ndarray, out: np.ndarray) -> None:
        """One at a time, which is quick in any layout."""
        rgb = rgb if out.dtype.kind == "f" else np.rint(rgb)
        for channel in range(out.shape[2]):
            out[..., channel] = rgb[..., self._channels[channel]]

    def _resample(self, image: Image.Image, columns: Span, rows: Span, out: np.ndarray) -> None:
        """Into rows of normalised RGB values."""
        filter = self.recipe.filter
        scale, shift = self._scale[: out.shape[1]], self._shift[: out.shape[1]]
        if self._resampler and (arguments := _resampler_arguments(image, columns, rows, filter)):
            self._resampler(*arguments, scale, shift, out)
            return
        if filter in TWO_TAP_FILTERS:
            corners = (filter, self.recipe.fit) == ("linear", "letterbox")
            interpolate(padded_pixels(image), columns, rows, corners, filter, out)
        else:
            out[:] = antialiased(image, columns, rows, filter)
        out *= scale
        out += shift


def _resampler_arguments(
    image: Image.Image, columns: Span, rows: Span, filter: str
) -> tuple[np.ndarray, Taps, Taps] | None:
    """The pixels and taps with which a resampler gives the same bits as we would without it, if it can."""
    if filter != "linear8":
        across, down = pillow_taps(columns, filter), pillow_taps(rows, filter)
        return (padded_pixels(image), across, down) if across and down and goes_across_first(columns, rows) else None
    skips_rows = rows.source > 2 * rows.scaled  # a resampler filters every row that it is given
    column_taps, row_taps = linear8_taps(columns, skips=False), linear8_taps(rows, skips=skips_rows)
    if not (column_taps and row_taps):
        return None
    return padded_pixels(image)[row_taps[0]], column_taps[1], row_taps[1]


def _require_whole_levels(scale: np.ndarray, shift: np.ndarray, dtype: np.dtype) -> None:
    """Normalised values, rounded to integers, would run and give nonsense."""
    fits = dtype.kind in "iu" and shift.min() > np.iinfo(dtype).min - 0.5 and shift.max() < np.iinfo(dtype).max - 254.5
    if not (fits and np.allclose(scale, 1, rtol=1e-3)):
        raise Error(
            f"The model takes {dtype} pixels, which cannot hold the recipe's values. "
            f"Set its std to 1 / 255, and its mean to {'128 / 255' if dtype == np.int8 else 0}."
        )
