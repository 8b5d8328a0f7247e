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

    def to_input(self, pixels: np.ndarray, axis: int) -> np.ndarray:
        """Where the centres of these columns (axis 0) or rows (axis 1) of the photo lie in the input."""
        return (pixels + 0.5) * self.scaled[axis] / self.photo[axis] + self.corner[axis]


def place(photo: Pair, size: Pair, recipe: Recipe) -> Placement:
    """Rounds as the code that trained the weights does, since half a pixel's shift shows in the scores."""
    frame = math.floor(size[0] / recipe.crop), math.floor(size[1] / recipe.crop)
    match recipe.fit:
        case "stretch":
            scaled = size
        case "letterbox":  # Darknet
            scaled = min(_to_each_side(photo, size))
        case "pad-centre":  # Ultralytics
            scaled = _rounded(photo, min(size[0] / photo[0], size[1] / photo[1]))
        case "pad-corner":  # YOLOX
            ratio = min(size[0] / photo[0], size[1] / photo[1])
            return Placement(photo, (max(1, int(photo[0] * ratio)), max(1, int(photo[1] * ratio))), (0, 0))
        case "squash":  # timm, as are the rest
            scaled = frame
        case "border":
            scaled = _rounded(photo, min(frame[0] / photo[0], frame[1] / photo[1]))
        case "crop" if frame[0] == frame[1]:
            scaled = max(_to_each_side(photo, frame))
        case "crop":
            scaled = _rounded(photo, max(frame[0] / photo[0], frame[1] / photo[1]))
    return Placement(photo, scaled, (_centred(scaled[0], size[0]), _centred(scaled[1], size[1])))


def _to_each_side(photo: Pair, frame: Pair) -> tuple[Pair, Pair]:
    """The photo's size when it is scaled to the frame's width, and when to its height."""
    width, height = photo
    return (frame[0], max(1, frame[0] * height // width)), (max(1, frame[1] * width // height), frame[1])


def _rounded(photo: Pair, ratio: float) -> Pair:
    return max(1, round(photo[0] * ratio)), max(1, round(photo[1] * ratio))


def _centred(length: int, side: int) -> int:
    """A margin's odd pixel goes at the end. A crop's is rounded to even, as torchvision does."""
    return (side - length) // 2 if length <= side else -round((length - side) / 2)
