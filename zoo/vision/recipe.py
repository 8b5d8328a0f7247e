"""How a photo becomes a network's input, and what its output means."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Literal, get_args, get_origin

import numpy as np

from zoo.errors import Error
from zoo.host.text import shortened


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
    nms_beta: float | None = None  # if set, NMS takes IoU less (d / c) ** beta, as Darknet's greedynms and diounms do

    def __post_init__(self) -> None:
        for field in fields(self):
            if get_origin(field.type) is Literal:
                choices = get_args(field.type)
                self._require(field.name, getattr(self, field.name) in choices, f"one of {', '.join(choices)}")
        for name in ("mean", "std"):
            values = np.array(getattr(self, name), object)
            numbers = values.shape == (3,) and all(isinstance(value, Real) and math.isfinite(value) for value in values)
            self._require(name, numbers, "three numbers, for red, green and blue")
            self._require(name, max(abs(values)) < 10, "on the scale of pixel / 255 (divide these by 255)")
            object.__setattr__(self, name, tuple(map(float, values)))
        self._require("std", min(self.std) > 0, "above 0")
        self._require("crop", isinstance(self.crop, Real) and 0.01 <= self.crop <= 1, "from 0.01 to 1")
        self._require("threshold", isinstance(self.threshold, Real) and 0 <= self.threshold <= 1, "from 0 to 1")
        self._require("label_offset", isinstance(self.label_offset, Integral) and self.label_offset >= 0, "0 or more")
        if self.nms_beta is not None:
            self._require("nms_beta", isinstance(self.nms_beta, Real) and 0 < self.nms_beta < math.inf, "above 0")
        if self.labels is not None:
            is_list = np.iterable(self.labels) and not isinstance(self.labels, str | Mapping | Set)
            self._require("labels", is_list, "a list of names in class order")
            object.__setattr__(self, "labels", tuple(map(str, self.labels)))

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise Error(f"A recipe's {name} must be {wanted}, not {shortened(repr(getattr(self, name)), 80)}.")
