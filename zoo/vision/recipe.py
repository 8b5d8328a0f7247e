"""How a photo becomes a network's input, and what its output means."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

import numpy as np

from zoo.errors import Error
from zoo.host.text import shortened

Classes = Literal["logits", "probabilities"]
Boxes = Literal["boxes", "yolov5", "yolov8", "yolo-end2end", "yolox", "ssd"]  # `zoo.vision.layouts` describes each


@dataclass(frozen=True)
class Recipe:
    """The input is (pixel / 255 - mean) / std, at the size of the graph's input. `mean` and `std` are in RGB order."""

    output: Literal[Classes, "features", Boxes, "segmentation"]
    fit: Literal["crop", "squash", "border", "stretch", "letterbox", "pad-centre", "pad-corner"]
    # Pillow's, and then two plain taps: in floats, in 8 bits as a backend can do quickly, and to OpenCV's very bits.
    filter: Literal["bicubic", "bilinear", "lanczos", "hamming", "box", "nearest", "linear", "linear8", "opencv"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    crop: float = 1.0  # timm's crop_pct, for the fits crop, squash and border
    channels: Literal["rgb", "bgr"] = "rgb"
    labels: tuple[str, ...] | None = None
    label_offset: int = 0  # outputs in front of the first label, such as a background class
    threshold: float = 0.25  # a detector's default
    nms_beta: float | None = None  # if set, NMS takes IoU less (d / c) ** beta, as Darknet's greedynms and diounms do
    iou: float = 0.45  # NMS's default
    units: Literal["pixels", "fractions", None] = None  # of boxes; by default, as is usual in the file's format
    size: tuple[int, int] | None = None  # height and width, for a model that leaves them open

    def __post_init__(self) -> None:
        for field in fields(self):
            if get_origin(field.type) is Literal:
                choices = get_args(field.type)
                self._require(
                    field.name, getattr(self, field.name) in choices, f"one of {', '.join(map(str, choices))}"
                )
        for name in ("mean", "std"):
            values = np.array(getattr(self, name), object)
            numbers = values.shape == (3,) and all(isinstance(value, Real) and math.isfinite(value) for value in values)
            self._require(name, numbers, "three numbers, for red, green and blue")
            self._require(name, max(abs(values)) < 10, "on the scale of pixel / 255 (divide these by 255)")
            object.__setattr__(self, name, tuple(map(float, values)))
        self._require("std", min(self.std) > 0, "above 0")
        self._require("crop", isinstance(self.crop, Real) and 0.01 <= self.crop <= 1, "from 0.01 to 1")
        for name, value in ("threshold", self.threshold), ("iou", self.iou):
            self._require(name, isinstance(value, Real) and 0 <= value <= 1, "from 0 to 1")
        self._require("label_offset", isinstance(self.label_offset, Integral) and self.label_offset >= 0, "0 or more")
        if self.nms_beta is not None:
            self._require("nms_beta", isinstance(self.nms_beta, Real) and 0 < self.nms_beta < math.inf, "above 0")
        if self.labels is not None:
            is_list = np.iterable(self.labels) and not isinstance(self.labels, str | Mapping | Set)
            self._require("labels", is_list, "a list of names in class order")
            object.__setattr__(self, "labels", tuple(map(str, self.labels)))
        if self.size is not None:
            sides: tuple[Any, ...] = tuple(self.size) if np.iterable(self.size) else (self.size, self.size)
            is_pair = len(sides) == 2 and all(isinstance(side, Integral) and int(side) > 0 for side in sides)
            self._require("size", is_pair, "a side or (height, width), in pixels")
            object.__setattr__(self, "size", tuple(map(int, sides)))

    @staticmethod
    def named(name: str, **changes: Any) -> "Recipe":
        """A family's recipe, such as "yolov8", with any of its fields changed."""
        if name not in NAMED:
            raise Error(f"There is no recipe named {name!r}. Choose from: {', '.join(NAMED)}.")
        return replace(NAMED[name], **changes)

    @property
    def task(self) -> Literal["classify", "features", "detect", "segment"]:
        if self.output in get_args(Classes):
            return "classify"
        if self.output in get_args(Boxes):
            return "detect"
        return "features" if self.output == "features" else "segment"

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise Error(f"A recipe's {name} must be {wanted}, not {shortened(repr(getattr(self, name)), 80)}.")


ZEROS, HALVES, ONES = (0.0, 0.0, 0.0), (0.5, 0.5, 0.5), (1.0, 1.0, 1.0)
LEVELS = (1 / 255, 1 / 255, 1 / 255)  # as `std`, this leaves pixels from 0 to 255

NAMED = {
    "yolov5": Recipe("yolov5", "pad-centre", "linear8", ZEROS, ONES, size=(640, 640)),
    "yolov8": Recipe("yolov8", "pad-centre", "linear8", ZEROS, ONES, iou=0.7, size=(640, 640)),
    "yolo-end2end": Recipe("yolo-end2end", "pad-centre", "linear8", ZEROS, ONES, size=(640, 640)),
    "yolox": Recipe("yolox", "pad-corner", "linear8", ZEROS, LEVELS, channels="bgr", threshold=0.3, size=(640, 640)),
    "ssd": Recipe("ssd", "stretch", "opencv", HALVES, HALVES, threshold=0.5, units="fractions", size=(300, 300)),
    "deeplab": Recipe("segmentation", "stretch", "opencv", HALVES, HALVES, size=(513, 513)),
}
