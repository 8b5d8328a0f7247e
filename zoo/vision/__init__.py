"""Photos and video in; labels, boxes and masks out. Names load when first used, so `import zoo` needs no Pillow."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zoo.vision.folders import find_photos
    from zoo.vision.labels import read_labels
    from zoo.vision.photos import Photo, read_photo
    from zoo.vision.results import (
        Classification,
        Detection,
        Detections,
        Features,
        Prediction,
        Region,
        Result,
        Segmentation,
    )
    from zoo.vision.video import Frame, Video, write_video

__all__ = [
    "Classification",
    "Detection",
    "Detections",
    "Features",
    "Frame",
    "Photo",
    "Prediction",
    "Region",
    "Result",
    "Segmentation",
    "Video",
    "find_photos",
    "read_labels",
    "read_photo",
    "write_video",
]

SOFTWARE = "zoo"  # in the metadata of the pictures and videos that we write


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in ("folders", "labels", "photos", "results", "video"):
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
