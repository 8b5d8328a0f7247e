"""How a photo becomes a network's input, and what its output means."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The input is (pixel / 255 - mean) / std, at the size of the graph's input. `mean` and `std` are in RGB order."""

    output: Literal["logits", "probabilities", "features", "boxes"]
    fit: Literal["crop", "stretch", "letterbox"]
    filter: Literal["bicubic", "bilinear", "linear"]  # Pillow's two, which antialias, or two plain taps as in Darknet
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    crop: float = 1.0  # the share of the short side that `fit="crop"` keeps
    channels: Literal["rgb", "bgr"] = "rgb"
    labels: tuple[str, ...] | None = None
    label_offset: int = 0  # outputs in front of the first label, such as a background class
    threshold: float = 0.25  # a detector's default
