"""Reads a network's outputs as its recipe says. Every shape and array here is one photo's, without a batch axis."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from zoo.errors import Error
from zoo.graph import Shape
from zoo.vision.checks import as_scores, contradiction, require_numbers
from zoo.vision.labels import class_ids
from zoo.vision.layouts import LAYOUTS
from zoo.vision.maps import Overlay, aspect_error, best_classes, is_channels_last
from zoo.vision.masks import Mask
from zoo.vision.photos import Photo
from zoo.vision.placement import Pair, Placement
from zoo.vision.recipe import Recipe
from zoo.vision.results import NO_CLASS, Classification, Detections, Features, Result, Segmentation
from zoo.vision.suppression import suppress

TOP_CLASSES = 5
_MOST_PIXEL_CLASSES = 2**15 - 1  # ids are int16
_MOST_ASPECT_ERROR = 0.3

Outputs = Sequence[np.ndarray]


@dataclass(frozen=True)
class Options:
    """What `Model.predict` takes beside the photos, and describes."""

    top: int | None = None
    threshold: float | None = None
    iou: float | None = None
    bgr: bool = False
    classes: Iterable[int | str] | int | str | None = None

    def __post_init__(self) -> None:
        if self.top is not None and not (isinstance(self.top, Integral) and self.top >= 1):
            raise Error(f"top must be a whole number from 1 up, not {self.top!r}.")
        for name, value in ("threshold", self.threshold), ("iou", self.iou):
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise Error(f"{name} must be a number from 0 to 1, not {value!r}.")
        if (given := self.classes) is not None:
            classes = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            if not all(isinstance(x, Integral | str) and not isinstance(x, bool) for x in classes):
                raise Error(f"classes must be a list of names or ids, not {given!r}.")
            plain = {str(x) if isinstance(x, str) else int(x) for x in classes}
            object.__setattr__(self, "classes", tuple(sorted(plain, key=repr)))  # the same choice is the same job


class OutputReader(ABC):
    """`size` is the input's width and height, and `nhwc` tells its layout."""

    labels: tuple[str, ...] | None = None  # one for each class, if it is known how many there are

    def __init__(self, recipe: Recipe, shapes: Sequence[Shape], size: Pair, nhwc: bool) -> None:
        self.recipe, self.size = recipe, size
        self._read_shapes(shapes, nhwc)

    def __call__(self, outputs: Outputs, photo: Photo, placement: Placement, options: Options) -> Result:
        widened = [x.astype(np.float32) if x.dtype == np.float16 else x for x in outputs]
        return self._read(widened, photo, placement, options)

    def wanted(self, options: Options) -> list[int] | None:
        """The ids of the classes that `options` asks for, if it chooses."""
        return class_ids(options.classes, self.labels) if isinstance(options.classes, tuple) else None

    @abstractmethod
    def _read_shapes(self, shapes: Sequence[Shape], nhwc: bool) -> None: ...

    @abstractmethod
    def _read(self, outputs: Outputs, photo: Photo, placement: Placement, options: Options) -> Result: ...

    def _names(self, ids: np.ndarray) -> tuple[str, ...]:
        if self.labels is None:
            return tuple(map(str, ids.tolist()))
        self._require_labelled(ids.max(initial=0))
        return tuple(self.labels[id] for id in ids.tolist())

    def _require_labelled(self, id: int) -> None:
        if self.labels is not None and id >= len(self.labels):
            count = len(self.labels)
            raise Error(f"The model gave class {id}, but there are {count} labels. Give one for each class, from 0.")


class _FeatureReader(OutputReader):
    def _read_shapes(self, shapes: Sequence[Shape], nhwc: bool) -> None:
        _only(shapes)

    def wanted(self, options: Options) -> None:
        if options.classes is not None:
            raise Error("This model gives features, which have no classes to choose from. Leave the choice out.")

    def _read(self, outputs: Outputs, photo: Photo, placement: Placement, options: Options) -> Features:
        require_numbers(np.isfinite(outputs[0]).all())
        return Features(np.array(outputs[0]))  # a view would keep its whole batch alive


class _ClassReader(OutputReader):
    expected = "one number for each class"

    def _read_shapes(self, shapes: Sequence[Shape], nhwc: bool) -> None:
        shape = _only(shapes)
        if math.prod(shape) != max(shape, default=1):
            raise contradiction(self.recipe, self.expected, f"a photo gives {shape}")
        self.labels = _labels(self.recipe, math.prod(shape))

    def _read(self, outputs: Outputs, photo: Photo, placement: Placement, options: Options) -> Classification:
        values, offset = outputs[0].ravel().astype(np.float32, copy=False), self.recipe.label_offset
        require_numbers(np.isfinite(values).all())
        are_logits = self.recipe.output == "logits"
        scores = _probabilities(values) if are_logits else as_scores(values, self.recipe, self.expected)
        values, scores, wanted = values[offset:], scores[offset:], self.wanted(options)
        among = np.arange(len(values)) if wanted is None else np.unique(np.array(wanted, np.intp))
        ids = among[best_first(values[among], options.top or TOP_CLASSES)]
        if options.threshold is not None:
            ids = ids[scores[ids] > options.threshold]
        return Classification(ids, self._names(ids), scores[ids])


class _BoxReader(OutputReader):
    def _read_shapes(self, shapes: Sequence[Shape], nhwc: bool) -> None:
        self.layout = LAYOUTS[self.recipe.output](self.recipe, shapes, self.size, nhwc)
        count = self.layout.class_count
        self.labels = self.recipe.labels if count is None else _labels(self.recipe, count)

    def _read(self, outputs: Outputs, photo: Photo, placement: Placement, options: Options) -> Detections:
        recipe = self.recipe
        found = self.layout.candidates(outputs, recipe.threshold if options.threshold is None else options.threshold)
        if (wanted := self.wanted(options)) is not None:
            found = found.take(np.isin(found.ids, wanted))
        if self.layout.needs_nms or options.iou is not None:
            iou = recipe.iou if options.iou is None else options.iou
            # Darknet measures d and c in fractions of the photo. Plain IoU is the same at any scale.
            boxes = found.boxes if recipe.nms_beta is None else found.boxes / (placement.scaled * 2)
            found = found.take(suppress(boxes, found.ids, found.scores, iou, recipe.nms_beta))
        else:
            found = found.take(np.argsort(-found.scores, kind="stable"))
        boxes = placement.to_photo(found.boxes)
        visible = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)  # a box can lie wholly in a letterbox's margin
        boxes, ids, scores, coefficients = found._replace(boxes=boxes).take(np.flatnonzero(visible)[: options.top])
        masks = None
        if (prototypes := self.layout.prototypes(outputs)) is not None:
            overlay = Overlay(prototypes.shape[1:], self.size, placement)
            pairs = zip(coefficients, boxes.tolist(), strict=True)
            masks = tuple(Mask.of(weights, prototypes, box, overlay) for weights, box in pairs)
            require_numbers(all(np.isfinite(mask.logits).all() for mask in masks))
        return Detections(boxes, ids, self._names(ids), scores, photo, placement.photo, masks)


class _PixelReader(OutputReader):
    """Of several outputs it reads the first, since the others are for training."""

    expected = "a map over the photo, of ids or of a score for each class"

    def _read_shapes(self, shapes: Sequence[Shape], nhwc: bool) -> None:
        shape, recipe = shapes[0], self.recipe
        self._channels_last = len(shape) == 3 and is_channels_last(shape, self.size, nhwc)
        sides = shape[:2] if self._channels_last else shape[-2:]
        if len(shape) not in (2, 3) or aspect_error(sides, self.size) > _MOST_ASPECT_ERROR:
            raise contradiction(recipe, self.expected, f"a photo gives {shape}")
        if recipe.fit == "crop" or (recipe.fit in ("squash", "border") and recipe.crop < 1):
            raise Error("A crop would leave part of the photo with no class. Set the recipe's fit to 'stretch'.")
        channels = math.prod(shape) // math.prod(sides)
        if channels > 1:
            self.labels = _labels(recipe, channels)
        elif recipe.labels and len(recipe.labels) == 1 and not recipe.label_offset:
            self.labels = ("background", *recipe.labels)
        else:
            self.labels = recipe.labels

    def _read(self, outputs: Outputs, photo: Photo, placement: Placement, options: Options) -> Segmentation:
        planes = outputs[0].transpose(2, 0, 1) if self._channels_last else outputs[0]
        planes = planes.reshape(-1, *planes.shape[-2:])
        require_numbers(np.isfinite(planes).all())
        samples = Overlay(planes.shape[1:], self.size, placement).samples()
        if len(planes) > 1:
            ids = best_classes(planes.astype(np.float32, copy=False), samples)
        elif planes.dtype.kind != "f" or (planes.min() >= 0 and (planes == np.rint(planes)).all()):
            if planes.min() < 0 or planes.max() > _MOST_PIXEL_CLASSES:
                raise contradiction(self.recipe, self.expected, f"its ids go from {planes.min()} to {planes.max()}")
            ids = samples.nearest(planes[0].astype(np.int16))
        else:  # the foreground's probability, or its logit
            is_probability = planes.min() >= -0.01 and planes.max() <= 1.01
            chances = planes[0] if is_probability else _sigmoid(planes[0])
            threshold = 0.5 if options.threshold is None else options.threshold
            ids = best_classes(np.stack([np.full_like(chances, threshold), chances]), samples)
        if self.recipe.label_offset:
            ids = np.maximum(ids - self.recipe.label_offset, NO_CLASS)
        last = int(ids.max())
        self._require_labelled(last)
        if (wanted := self.wanted(options)) is not None:
            ids[~np.isin(ids, wanted)] = NO_CLASS
        return Segmentation(ids, self.labels or tuple(map(str, range(max(last, 1) + 1))), photo)


_READERS: dict[str, type[OutputReader]] = {
    "features": _FeatureReader,
    "classify": _ClassReader,
    "detect": _BoxReader,
    "segment": _PixelReader,
}


def reader_for(recipe: Recipe, shapes: Sequence[Shape], size: Pair, nhwc: bool) -> OutputReader:
    return _READERS[recipe.task](recipe, shapes, size, nhwc)


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest scores. Of equal ones, the lower index comes first."""
    if count >= len(scores):
        return np.argsort(-scores, kind="stable")
    contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]


def _probabilities(logits: np.ndarray) -> np.ndarray:
    """A lone logit is a yes or a no, and its softmax would always be 1."""
    return _sigmoid(logits) if len(logits) == 1 else _softmax(logits)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2  # which cannot overflow


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def _only(shapes: Sequence[Shape]) -> Shape:
    if len(shapes) > 1:
        found = " and ".join(map(str, shapes))
        raise Error(f"This recipe reads one output, and a photo gives {found}. Choose one with outputs=.")
    return shapes[0]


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
    if recipe.task == "detect":
        remedy += f". If the model is not laid out as {recipe.output}, change the recipe"
    raise Error(f"The model has {outputs} class outputs, but there are {len(recipe.labels)} labels. {remedy}.")
