"""The recipe that a model gets: the one asked for or its own, completed by what its file knows."""

import json
import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zoo.errors import Error
from zoo.host.text import read_lines
from zoo.signature import Port, Signature
from zoo.vision.labels import as_ssd_numbers_them, read_labels
from zoo.vision.metadata import (
    Metadata,
    class_names,
    described_recipe,
    missing_recipe,
    require_known_task,
    with_described_input,
)
from zoo.vision.recipe import LEVELS, ZEROS, Recipe

RecipeSource = Recipe | str | os.PathLike[str] | None
Labels = str | os.PathLike[str] | Iterable[str] | None

_FRACTIONS_IN_TFLITE = ("yolov5", "yolov8", "yolo-end2end")  # Ultralytics scales boxes, so that 8 bits can hold them


@dataclass(frozen=True)
class RecipeChooser:
    """For one model. `suffix` is that of its file, if it has one."""

    signature: Signature
    metadata: Metadata
    suffix: str
    labels: Labels  # the caller's, which replace any others

    def described(self) -> Recipe | None:
        """A file whose description we cannot use still takes arrays. `predict` then says what is wrong."""
        try:
            recipe = described_recipe(self.metadata, self.signature)
            if recipe and self.labels is None:
                recipe = self.completed(recipe)
        except Error:
            return None
        return recipe

    def own(self, recipe: Recipe | None, required: bool) -> Recipe | None:
        if recipe:
            return self.completed(recipe)
        if required:
            raise missing_recipe(self.metadata, self.signature)
        if self.labels is not None:
            raise Error("labels= is for predict, which this model cannot do without a recipe. Give recipe= too.")
        return None

    def named(self, name: str) -> Recipe:
        require_known_task(self.metadata)
        recipe = _for_8_bit_input(Recipe.named(name), self.signature.inputs[0])
        return self.completed(with_described_input(recipe, self.metadata))

    def borrowed(self, recipe: Recipe) -> Recipe:
        """From another model, whose class names count only if the file has none."""
        has_names = self.labels is None and class_names(self.metadata)
        return self.completed(replace(recipe, labels=None) if has_names else recipe)

    def completed(self, recipe: Recipe) -> Recipe:
        if recipe.units is None and recipe.output in _FRACTIONS_IN_TFLITE:
            recipe = replace(recipe, units="fractions" if self.suffix.lower() == ".tflite" else "pixels")
        if self.labels is not None:
            names = _names(self.labels)
            return replace(recipe, labels=as_ssd_numbers_them(names) if recipe.output == "ssd" else names)
        if recipe.labels is None and recipe.task != "features":
            return replace(recipe, labels=class_names(self.metadata))
        return recipe


def _names(labels: str | os.PathLike[str] | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(labels, Iterable | os.PathLike) or isinstance(labels, Mapping | Set):
        raise Error(f"labels= takes a text file's path, or a list in class order, not a {type(labels).__name__}.")
    return read_labels(labels) if isinstance(labels, str | os.PathLike) else tuple(map(str, labels))


def read_fields(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The one object of a JSON file."""
    try:
        fields = json.loads("\n".join(read_lines(path)))
    except (ValueError, RecursionError) as error:
        raise _not_a_recipe(path, error) from None
    if not isinstance(fields, dict):
        raise _not_a_recipe(path, f"it holds a {type(fields).__name__}")
    return fields


def recipe_of(fields: dict[str, Any], path: str | os.PathLike[str]) -> Recipe:
    """`fields` are all those of a recipe, or the `name` of one and those that differ from it."""
    try:
        return Recipe.named(**fields) if "name" in fields else Recipe(**fields)
    except TypeError as error:
        raise _not_a_recipe(path, str(error).partition("() ")[2] or error) from None


def _not_a_recipe(path: str | os.PathLike[str], cause: object) -> Error:
    return Error(f"{os.fspath(path)!r} must hold one JSON object with the fields of zoo.Recipe: {cause}.")


def _for_8_bit_input(recipe: Recipe, port: Port) -> Recipe:
    """A network that takes bytes normalises them itself. TensorFlow's quantized files take pixels as their steps."""
    if port.dtype == np.uint8:
        return replace(recipe, mean=ZEROS, std=LEVELS)
    if port.steps and recipe.output in ("ssd", "segmentation"):
        mean, std = port.steps.offset / 255, 1 / (255 * float(np.max(port.steps.scale)))
        return replace(recipe, mean=(mean, mean, mean), std=(std, std, std))
    return recipe
