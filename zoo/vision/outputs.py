"""Reads a network's output as its recipe says."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from zoo.errors import Error
from zoo.graph import Shape
from zoo.vision.decoding import best_first, candidates, softmax, suppress
from zoo.vision.photos import Photo
from zoo.vision.placement import Placement
from zoo.vision.recipe import Recipe
from zoo.vision.results import Classification, Detections, Features, Result

TOP_CLASSES = 5


@dataclass(frozen=True)
class Options:
    """What `Model.predict` takes beside the photos, and describes."""

    top: int | None = None
    threshold: float | None = None
    iou: float = 0.45
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top >= 1):
            raise Error(f"top must be a whole number from 1 up, not {self.top!r}.")
        for name, value in ("threshold", 0 if self.threshold is None else self.threshold), ("iou", self.iou):
            if not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise Error(f"{name} must be a number from 0 to 1, not {value!r}.")


class OutputReader:
    """`shape` is that of one photo's output."""

    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        self.recipe = recipe
        self.labels = () if recipe.output == "features" else _labels(recipe, _class_count(recipe, shape))

    def __call__(self, output: np.ndarray, photo: Photo, placement: Placement, options: Options) -> Result:
        if self.recipe.output == "boxes":
            return self._detect(output, photo, placement, options)
        _require_numbers(np.isfinite(output).all())
        if self.recipe.output == "features":
            return Features(output.copy())  # a view would keep its whole batch alive
        return self._classify(output.ravel(), options)

    def _classify(self, values: np.ndarray, options: Options) -> Classification:
        offset = self.recipe.label_offset
        scores = (softmax(values) if self.recipe.output == "logits" else values)[offset:]
        ids = best_first(values[offset:], options.top or TOP_CLASSES)
        if options.threshold is not None:
            ids = ids[scores[ids] > options.threshold]
        return Classification(ids, self._names(ids), scores[ids])

    def _detect(self, rows: np.ndarray, photo: Photo, placement: Placement, options: Options) -> Detections:
        threshold = self.recipe.threshold if options.threshold is None else options.threshold
        boxes, ids, scores = candidates(rows, threshold, self.recipe.label_offset)
        _require_numbers(np.isfinite(scores).all() and not np.isnan(boxes).any())
        kept = suppress(boxes, ids, scores, options.iou, self.recipe.nms_beta)
        boxes = placement.to_photo(boxes[kept])
        visible = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)  # a box can lie wholly in a letterbox's margin
        boxes, kept = boxes[visible][: options.top], kept[visible][: options.top]
        return Detections(boxes, ids[kept], self._names(ids[kept]), scores[kept], photo)

    def _names(self, ids: np.ndarray) -> tuple[str, ...]:
        return tuple(self.labels[id] for id in ids.tolist())


def _class_count(recipe: Recipe, shape: Shape) -> int:
    if recipe.output == "boxes":
        if len(shape) == 2 and shape[1] > 5:
            return shape[1] - 5
        needed = "(rows, 5 + classes)"
    elif math.prod(shape) == max(shape, default=1):
        return math.prod(shape)
    else:
        needed = "one number for each class"
    raise Error(f"The recipe expects {recipe.output}, {needed}, but a photo gives {shape}. Change the recipe's output.")


def _labels(recipe: Recipe, outputs: int) -> tuple[str, ...]:
    """One for each output from `label_offset` on."""
    offset = recipe.label_offset
    if offset >= outputs:
        raise Error(f"The recipe's label_offset is {offset}, but the model has only {outputs} outputs. Lower it.")
    if recipe.labels is None:
        return tuple(map(str, range(outputs - offset)))
    if len(recipe.labels) in (outputs - offset, outputs):  # the list may name the background too
        return recipe.labels[offset - outputs :]
    remedy = "Give one label for each class"
    if len(recipe.labels) == outputs + 1:
        remedy = f"If the first, {recipe.labels[0]!r}, is a heading or a background class, delete it"
    elif len(recipe.labels) == outputs - 1:
        remedy = "If the first output is a background class, set the recipe's label_offset to 1"
    raise Error(f"The model has {outputs} class outputs, but there are {len(recipe.labels)} labels. {remedy}.")


def _require_numbers(finite: bool | np.bool) -> None:
    if not finite:
        raise Error("The model's output holds NaN or infinity. Check its weights, or load it with dtype='f32'.")
