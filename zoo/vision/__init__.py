"""Photos in; labels and boxes out. Names load when first used, so that `import zoo` does not import Pillow."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zoo.vision.folders import find_photos
    from zoo.vision.labels import read_labels
    from zoo.vision.photos import Photo, read_photo
    from zoo.vision.results import Classification, Detections, Features, Result

__all__ = ["Classification", "Detections", "Features", "Photo", "Result", "find_photos", "read_labels", "read_photo"]


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in ("folders", "labels", "photos", "results"):
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
