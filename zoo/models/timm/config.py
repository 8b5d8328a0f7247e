"""timm's config.json, which says what a checkpoint is and how it was trained to see a photo."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from zoo import limits
from zoo.errors import Error
from zoo.host.files import reading
from zoo.host.text import read_lines, shortened
from zoo.vision.labels import read_labels
from zoo.vision.recipe import Recipe

THROUGH_ONNX = 'Export it with torch.onnx.export, and use zoo.load("model.onnx", recipe="config.json").'

_FITS = {"center": "crop", "squash": "squash", "border": "border"}
_FILTERS = ("bicubic", "bilinear", "lanczos", "hamming", "box", "nearest")
_CLIP_PROJECTIONS = (512, 640, 768, 1024, 1280)


@dataclass(frozen=True)
class Config:
    origin: str  # how a message names it
    architecture: str
    size: tuple[int, int]
    trained_size: tuple[int, int]  # what a position embedding is for
    classes: int
    recipe: Recipe
    arguments: Mapping[str, Any]  # any others that timm's constructor was given
    notes: str


def read_config(path: Path, origin: str | None = None) -> Config:
    origin = origin or repr(str(path))
    with reading():
        limits.enforce(origin, path.stat().st_size, limits.MANIFEST_BYTES, "bytes")
    try:
        fields = json.loads("\n".join(read_lines(path)))
    except (ValueError, RecursionError) as error:
        raise Error(f"{origin} is not JSON: {error}. Save the model again with timm.models.save_for_hf.") from None
    return parse_config(fields, origin)


def is_config(fields: object) -> bool:
    return isinstance(fields, dict) and "architecture" in fields


def parse_config(fields: Any, origin: str) -> Config:
    if not is_config(fields):
        raise Error(f"{origin} has no 'architecture', so it is not timm's. Export the model to ONNX, and load that.")
    top = _Fields(fields, origin)
    pretrained = _Fields(top.get("pretrained_cfg", dict, fields), origin)  # before timm 0.8, there was one level
    arguments = dict(top.get("model_args", dict, {}))
    if pool := top.get("global_pool", str, None):
        arguments.setdefault("global_pool", pool)

    channels, *size = pretrained.sizes("input_size", 3)
    arguments["in_chans"] = arguments.get("in_chans") or channels
    trained_size = _Fields(arguments, origin).sizes("img_size", 2) if arguments.get("img_size") else size
    if pretrained.get("fixed_input_size", bool, False):
        size = trained_size

    counted = next((part for part in (arguments, fields) if part.get("num_classes") is not None), pretrained.fields)
    classes = _Fields(counted, origin).get("num_classes", int)
    if not 0 <= classes <= limits.MANIFEST_BYTES:
        raise top.bad("num_classes", classes, "a number of classes")
    architecture = top.get("architecture", str)
    return Config(
        origin,
        architecture,
        (size[0], size[1]),
        (trained_size[0], trained_size[1]),
        classes,
        _recipe(top, pretrained, architecture, classes, size, grey=arguments["in_chans"] == 1),
        {key: value for key, value in arguments.items() if key not in ("img_size", "num_classes")},
        str(pretrained.fields.get("notes", "")),
    )


@cache
def imagenet_labels() -> tuple[str, ...]:
    return read_labels(Path(__file__).parents[1] / "labels" / "imagenet.txt")


@dataclass(frozen=True)
class _Fields:
    """A JSON object whose values are checked as they are taken. A null counts as missing."""

    fields: Mapping[str, Any]
    origin: str

    def get(self, key: str, kind: Any, default: Any = ...) -> Any:
        value = self.fields.get(key)
        if value is None and default is ...:
            raise Error(f"{self.origin} has no {key!r}. Add it, or save the model with timm.models.save_for_hf.")
        if value is not None and not isinstance(value, kind):
            raise self.bad(key, value, "of the type that timm writes")
        return default if value is None else value

    def sizes(self, key: str, count: int) -> list[int]:
        value = self.get(key, list | int)
        sizes = [value] * count if isinstance(value, int) else value
        if len(sizes) != count or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise self.bad(key, value, f"{count} positive whole numbers")
        return sizes

    def bad(self, key: str, value: Any, wanted: str) -> Error:
        return Error(f"{self.origin} has {key!r}: {shortened(repr(value), 80)}, which is not {wanted}. Correct it.")


def _recipe(top: _Fields, pretrained: _Fields, architecture: str, classes: int, size: list[int], grey: bool) -> Recipe:
    mode, filter = pretrained.get("crop_mode", str, "center"), pretrained.get("interpolation", str)
    if mode not in _FITS or filter not in _FILTERS:
        key, value = ("crop_mode", mode) if mode not in _FITS else ("interpolation", filter)
        raise Error(
            f"{top.origin} has {key!r}: {shortened(repr(value), 80)}, which zoo lacks. Export the model with "
            "torch.onnx.export, prepare the photos yourself, and give the ONNX model arrays."
        )
    # A model that is fine-tuned keeps its first tag and labels, so they count only while its classes are as many.
    as_published = pretrained.get("num_classes", int, classes) == classes
    tag = pretrained.get("tag", str, "") if as_published else ""
    labels = _labels(top, classes) or (_labels(pretrained, classes) if as_published else None)
    if not labels and classes == 1000 and re.search(r"(^|_)in1k($|_)", tag):
        labels = imagenet_labels()
    # CLIP's head projects into the space that it shares with text, and its outputs are no classes.
    is_projection = not labels and "clip" in f"{architecture}.{tag}" and classes in _CLIP_PROJECTIONS
    settings: dict[str, Any] = {
        "output": "logits" if classes and not is_projection else "features",
        "fit": _FITS[mode],
        "mean": _by_colour(pretrained, "mean", grey),
        "std": _by_colour(pretrained, "std", grey),
        "crop": pretrained.get("crop_pct", int | float),
        "size": size,
    }
    try:
        return Recipe(filter=filter, labels=labels if classes else None, **settings)
    except Error as error:
        raise Error(f"{top.origin}: {error}") from None


def _by_colour(fields: _Fields, key: str, grey: bool) -> list:
    """A recipe has a number for each of red, green and blue, even for a network that takes grey."""
    values = fields.get(key, list)
    if grey and any(value != values[0] for value in values):
        raise fields.bad(key, values, "the one number that a model of one channel takes")
    return values * 3 if len(values) == 1 else values


def _labels(fields: _Fields, classes: int) -> tuple[str, ...] | None:
    """A list in class order, or names by class number. A class that has none keeps its number."""
    names = fields.get("label_names", list | dict, None) or fields.get("labels", list | dict, None)
    if not isinstance(names, dict):
        return tuple(names) if names else None
    numbers = [str(number) for number in range(classes)]
    if strays := names.keys() - set(numbers):
        raise fields.bad("label_names", min(strays), f"a class number below {classes}")
    return tuple(names.get(number, number) for number in numbers)
