"""A photo as a network's input, by its recipe."""

import numpy as np
from PIL import Image

from zoo.vision.placement import Placement, place
from zoo.vision.recipe import Recipe
from zoo.vision.resampling import Filter, Span, resample

MARGIN_GREY = 127.5


class Preprocessor:
    """Makes inputs of `shape`: (height, width, 3), or (height, width, 1) for a network that takes grey."""

    def __init__(self, recipe: Recipe, shape: tuple[int, ...]) -> None:
        self.recipe = recipe
        self.shape = shape
        mean, std = np.array([recipe.mean, recipe.std])[:, :: -1 if recipe.channels == "bgr" else 1]
        # As long as a row, since NumPy is slow to broadcast over an axis of 3.
        self._scale, self._shift = np.tile([1 / (255 * std), -mean / std], shape[1]).astype(np.float32)
        as_darknet = recipe.filter == "linear" and recipe.fit == "letterbox"
        self._filter: Filter = "linear_corners" if as_darknet else recipe.filter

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
        packed = image.tobytes("raw", f"{self.recipe.channels.upper()}X")
        pixels = np.frombuffer(packed, np.uint8).reshape(image.height, image.width, 4)
        resample(pixels, columns, rows, self._filter, self._scale[: out.shape[1]], self._shift[: out.shape[1]], out)
