"""A photo as a network's input, by its recipe."""

import numpy as np
from PIL import Image

from zoo.backend import Resampler, Taps
from zoo.vision.placement import Placement, place
from zoo.vision.recipe import Recipe
from zoo.vision.resampling import antialiased, goes_across_first, interpolate, padded_pixels
from zoo.vision.taps import Span, pillow_taps

MARGIN_GREY = 127.5


class Preprocessor:
    """Makes inputs of `shape`: (height, width, 3), or (height, width, 1) for a network that takes grey."""

    def __init__(self, recipe: Recipe, shape: tuple[int, ...], resampler: Resampler | None = None) -> None:
        self.recipe = recipe
        self.shape = shape
        mean, std = np.array([recipe.mean, recipe.std])[:, :: -1 if recipe.channels == "bgr" else 1]
        # As long as a row, since NumPy is slow to broadcast over an axis of 3.
        self._scale, self._shift = np.tile([1 / (255 * std), -mean / std], shape[1]).astype(np.float32)
        self._resampler = resampler

    def __call__(self, image: Image.Image) -> np.ndarray:
        x = np.empty(self.shape, np.float32)
        self.write(image, x)
        return x

    def write(self, image: Image.Image, out: np.ndarray) -> Placement:
        """Fills `out`, a contiguous array of `shape`, from an RGB image."""
        height, width, channels = self.shape
        placement = place(image.size, (width, height), self.recipe)
        if channels == 3:
            self._write_rows(image, placement, out.reshape(height, -1))
        else:
            colour = np.empty((height, width * 3), np.float32)
            self._write_rows(image.convert("L").convert("RGB"), placement, colour)
            out[..., 0] = colour[:, ::3]
        return placement

    def _write_rows(self, image: Image.Image, placement: Placement, out: np.ndarray) -> None:
        columns, rows = (
            Span(source, scaled, max(0, -corner), min(scaled, side))
            for source, scaled, corner, side in zip(
                placement.photo, placement.scaled, placement.corner, self.shape[1::-1], strict=True
            )
        )
        if self.recipe.fit == "letterbox":
            out[:] = MARGIN_GREY * self._scale + self._shift
            left, top = placement.corner
            out = out[top : top + rows.length, left * 3 : (left + columns.length) * 3]
        self._resample(image, columns, rows, out)

    def _resample(self, image: Image.Image, columns: Span, rows: Span, out: np.ndarray) -> None:
        filter, channels = self.recipe.filter, self.recipe.channels
        scale, shift = self._scale[: out.shape[1]], self._shift[: out.shape[1]]
        if filter == "linear":
            interpolate(padded_pixels(image, channels), columns, rows, self.recipe.fit == "letterbox", out)
        elif self._resampler and (taps := _taps(columns, rows, filter)):
            self._resampler(padded_pixels(image, channels), *taps, scale, shift, out)
            return
        else:
            out[:] = antialiased(image, columns, rows, filter, channels)
        out *= scale
        out += shift


def _taps(columns: Span, rows: Span, filter: str) -> tuple[Taps, Taps] | None:
    """What a resampler needs to give Pillow's result, if it can."""
    across, down = pillow_taps(columns, filter), pillow_taps(rows, filter)
    return (across, down) if across and down and goes_across_first(columns, rows) else None
