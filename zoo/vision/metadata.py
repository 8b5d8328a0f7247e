"""What a model file says about itself, as a recipe and class names. Its text is parsed, and never run."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from zoo import limits
from zoo.errors import Error
from zoo.host.text import shortened
from zoo.signature import Signature
from zoo.vision.grids import is_cell_count
from zoo.vision.recipe import NAMED, ONES, ZEROS, Recipe

Metadata = Mapping[str, str]

BARE_ARCHITECTURE = "timm_architecture"  # the key for the name of a model that came without a checkpoint

_CLASSIFIER = Recipe("probabilities", "crop", "bilinear", ZEROS, ONES, size=(224, 224))
_TASKS = ("detect", "segment", "classify")
_OUR_KEY, _OUR_FORMAT = "zoo", 1


def to_metadata(recipe: Recipe) -> dict[str, str]:
    """What a file that we write holds, so that it needs no argument."""
    return {_OUR_KEY: json.dumps({"format": _OUR_FORMAT, "recipe": asdict(recipe)}, default=np.generic.item)}


def described_recipe(metadata: Metadata, signature: Signature) -> Recipe | None:
    """That of a file of ours, or of an Ultralytics export from YOLOv8 on. Earlier ones do not say what they are."""
    if _OUR_KEY in metadata:
        return _our_recipe(metadata[_OUR_KEY])
    if not _is_described(metadata):
        return None
    require_known_task(metadata)
    if metadata["task"] == "classify":
        recipe = _CLASSIFIER
    else:
        recipe = NAMED["yolo-end2end" if _is_end_to_end(metadata, signature) else "yolov8"]
    return with_described_input(recipe, metadata)


def require_known_task(metadata: Metadata) -> None:
    if not _is_described(metadata):
        return
    is_detr = re.match(r"(Ultralytics )?RT-?DETR", metadata.get("head") or metadata.get("description", ""), re.I)
    task = "RT-DETR" if is_detr else metadata["task"]  # which says that it detects, but has another layout
    if task not in _TASKS:
        raise Error(
            f"This file is for {shortened(task, 40)!r}, and zoo decodes only YOLO's {', '.join(_TASKS)}. "
            "For its raw output, give it arrays."
        )


def with_described_input(recipe: Recipe, metadata: Metadata) -> Recipe:
    """Ultralytics' files give their size, and TensorFlow's their normalisation, on the scale of 0 to 255."""
    if (size := _parsed(metadata.get("imgsz"))) is not None:
        recipe = replace(recipe, size=size)
    mean, std = _parsed(metadata.get("mean")), _parsed(metadata.get("std"))
    if recipe.output in ("ssd", "segmentation") and _is_per_channel(mean) and _is_per_channel(std):
        mean, std = (tuple(np.broadcast_to(values, 3) / 255) for values in (mean, std))
        recipe = replace(recipe, mean=mean, std=std)
    return recipe


def class_names(metadata: Metadata) -> tuple[str, ...] | None:
    """Ultralytics writes `names`, a list or a dictionary by class number. A TFLite file may pack a label file."""
    if "names" not in metadata:
        return tuple(map(str.strip, metadata.get("labels", "").strip().splitlines())) or None
    names = _parsed(metadata["names"])
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not (names and isinstance(names, list) and all(isinstance(name, str | int) for name in names)):
        found = shortened(metadata["names"], 60)
        raise Error(f"The file's class names, {found!r}, are not a name for each class from 0. Give them as labels=.")
    return tuple(map(str, names))


def missing_recipe(metadata: Metadata, signature: Signature) -> Error:
    """Why `predict` cannot run on a model that has no recipe."""
    try:
        if described_recipe(metadata, signature):
            class_names(metadata)
    except Error as error:
        return error
    remedy = f"Name its family ({', '.join(NAMED)}) or a JSON file with recipe=, or give it arrays."
    if {"stride", "names"} <= metadata.keys():
        remedy = "It looks like a YOLOv5 or an early YOLOv8: choose recipe='yolov5' or recipe='yolov8'."
    if name := metadata.get(BARE_ARCHITECTURE):
        remedy = f'That comes with a checkpoint: name "hf-hub:timm/{name}.TAG", or a folder that has its config.json.'
    return Error(f"This model has no recipe that says how to prepare a photo and read the output. {remedy}")


def _our_recipe(text: str) -> Recipe:
    try:
        record = json.loads(text)
        if record["format"] > _OUR_FORMAT:
            raise Error("This file's recipe was written by a newer zoo. Upgrade zoo, or give one with recipe=.")
        return Recipe(**record["recipe"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Error(f"The recipe in this file is damaged ({cause}). Export it again, or give recipe=.") from None


def _is_described(metadata: Metadata) -> bool:
    """Tools that convert a file may drop its author, but `task` beside `names` and `imgsz` is Ultralytics' too."""
    by_ultralytics = "ultralytics" in metadata.get("author", "").lower() or {"names", "imgsz"} <= metadata.keys()
    return by_ultralytics and "task" in metadata


def _is_end_to_end(metadata: Metadata, signature: Signature) -> bool:
    """YOLO26 says that it is, and so does an export with NMS built in. YOLOv10 shows it only by its rows of six."""
    arguments = _parsed(metadata.get("args"))
    if isinstance(arguments, dict) and arguments.get("nms") is True:
        return True
    if "end2end" in metadata:
        return _parsed(metadata["end2end"]) is True
    image, rows = signature.inputs[0].shape, signature.outputs[0].shape
    sides = image[1:3] if signature.layout == "nhwc" else image[2:]
    return len(rows) == 3 and len(sides) == 2 and rows[2] == 6 and not is_cell_count(rows[1], (sides[1], sides[0]))


def _is_per_channel(values: object) -> bool:
    return isinstance(values, list) and len(values) in (1, 3) and all(isinstance(x, int | float) for x in values)


def _parsed(text: str | None) -> Any:
    """JSON or a Python literal, or else None."""
    if text is None or len(text) > limits.CFG_BYTES:
        return None
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return None
