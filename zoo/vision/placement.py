"""Where a photo lies in a network's input. Every pair here is (x, y), or (width, height)."""

import math
from dataclasses import dataclass

import numpy as np

from zoo.vision.recipe import Recipe

Pair = tuple[int, int]


@dataclass(frozen=True)
class Placement:
    """The photo is scaled from its own size to `scaled`, and its top left corner put at `corner` of the input."""

    photo: Pair
    scaled: Pair
    corner: Pair  # negative where the photo is cropped, positive where it has a margin

    def to_photo(self, boxes: np.ndarray) -> np.ndarray:
        """Rows of x1, y1, x2, y2 in the input's pixels, as the photo's own, clipped to it."""
        photo, scaled, corner = np.array([self.photo * 2, self.scaled * 2, self.corner * 2], np.float64)
        return np.clip((boxes - corner) * photo / scaled, 0, photo).astype(np.float32)


def place(photo: Pair, size: Pair, recipe: Recipe) -> Placement:
    """Rounds as the code that trained the weights does: torchvision for a crop, and Darknet for a letterbox."""
    if recipe.fit == "stretch":
        return Placement(photo, size, (0, 0))
    if recipe.fit == "letterbox":
        scaled = min(_to_each_side(photo, size))
        return Placement(photo, scaled, ((size[0] - scaled[0]) // 2, (size[1] - scaled[1]) // 2))
    scaled = max(_to_each_side(photo, (math.floor(size[0] / recipe.crop), math.floor(size[1] / recipe.crop))))
    return Placement(photo, scaled, (-round((scaled[0] - size[0]) / 2), -round((scaled[1] - size[1]) / 2)))


def _to_each_side(photo: Pair, frame: Pair) -> tuple[Pair, Pair]:
    """The photo's size when it is scaled to the frame's width, and when to its height."""
    width, height = photo
    return (frame[0], max(1, frame[0] * height // width)), (max(1, frame[1] * width // height), frame[1])
