"""How well an int8 model agrees with its f32 original."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.compiler.program import Program
from zoo.quantization.calibration import LITTLE_GAIN
from zoo.signature import Signature
from zoo.vision.outputs import Options, reader_for
from zoo.vision.placement import Placement
from zoo.vision.recipe import Recipe
from zoo.vision.results import Classification, Detections, Result, Segmentation

_SAME_BOX = 0.5  # intersection over union


@dataclass(frozen=True)
class Agreement:
    """How close a stored int8 model is to its f32 original."""

    folder: str  # or the ONNX file
    calibrated_on: int
    checked_on: int
    held_out: bool  # false if it was checked on its own calibration samples, which flatters it
    mean_error: float  # of the outputs' values
    mean_size: float  # of f32's values, to set that against
    same_answer: float | None  # the share of best classes, of boxes or of pixels that both give
    int8_share: float  # of the multiplies
    float_layers: tuple[str, ...]  # that 8 bits would damage most

    def __str__(self) -> str:
        check = f"{self.checked_on} others" if self.held_out else "the same, since there are too few to hold any out"
        samples = "one sample" if self.calibrated_on == 1 else f"{self.calibrated_on} samples"
        lines = [
            f"Stored {self.folder!r}: calibrated on {samples}, checked on {check}.",
            f"Mean error against f32: {self.mean_error:.4g}, on values of mean size {self.mean_size:.4g}.",
        ]
        if self.same_answer is not None:
            lines.append(f"Same answer as f32: {self.same_answer:.1%}.")
        little = ", so it will gain little speed" if self.int8_share < LITTLE_GAIN else ""
        lines.append(f"{self.int8_share:.1%} of the multiplies are in int8{little}.")
        if self.float_layers:
            lines.append(f"Left in f32, to keep the answers: {', '.join(map(repr, self.float_layers))}.")
        return "\n".join(lines)


def compare(
    original: Program,
    quantized: Callable[..., Any],
    samples: Iterable[Sequence[np.ndarray]],
    signature: Signature,
    recipe: Recipe | None,
) -> tuple[float, float, float | None]:
    """The mean error, the mean size and the share of answers that are the same.

    `samples` are as `original` takes them, and `signature` says how the model `quantized` takes and gives its arrays.
    """
    errors, sizes, shared, given = [], [], 0, 0
    for inputs in samples:
        want = [port.from_graph(y) for port, y in zip(signature.outputs, original.run(inputs), strict=True)]
        got = quantized(*(port.from_graph(x) for port, x in zip(signature.inputs, inputs, strict=True)))
        got = got if isinstance(got, tuple) else (got,)
        for port, x, y in zip(signature.outputs, want, got, strict=True):
            if port.dtype != object:  # the shapes of those depend on the data
                errors.append(np.abs(x.astype(np.float32) - y.astype(np.float32)).mean())
                sizes.append(np.abs(x.astype(np.float32)).mean())
        if recipe and recipe.task != "features":
            for first, second in zip(_results(want, signature, recipe), _results(got, signature, recipe), strict=True):
                same, count = _shared_answers(first, second)
                shared, given = shared + same, given + count
    return float(np.mean(errors or [0])), float(np.mean(sizes or [0])), shared / given if given else None


def _results(arrays: Sequence[np.ndarray], signature: Signature, recipe: Recipe) -> list[Result]:
    shape, nhwc = signature.inputs[0].shape, signature.layout == "nhwc"
    height, width = shape[1:3] if nhwc else shape[-2:]
    reader = reader_for(recipe, [x.shape[1:] for x in arrays], (width, height), nhwc)
    whole = Placement((width, height), (width, height), (0, 0))
    return [reader(item, b"", whole, Options()) for item in zip(*arrays, strict=True)]


def _shared_answers(first: Result, second: Result) -> tuple[int, int]:
    """How many of the answers that either gives are also the other's, and of how many."""
    match first, second:
        case Classification(ids=best), Classification(ids=other):
            return int(best[0] == other[0]), 1
        case Segmentation(ids=pixels), Segmentation(ids=other):
            return int((pixels == other).sum()), pixels.size
        case Detections(boxes=boxes, ids=ids), Detections(boxes=others, ids=other_ids):
            same = (_overlaps(boxes, others) > _SAME_BOX) & (ids[:, None] == other_ids)
            return int(same.any(axis=0).sum() + same.any(axis=1).sum()), len(boxes) + len(others)
    return 0, 0


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    def area(corners: np.ndarray) -> np.ndarray:
        return np.maximum(corners[..., 2:] - corners[..., :2], 0).prod(axis=-1)

    boxes = boxes[:, None]
    inner = np.concatenate([np.maximum(boxes, others)[..., :2], np.minimum(boxes, others)[..., 2:]], axis=-1)
    return area(inner) / np.maximum(area(boxes) + area(others) - area(inner), 1e-9)
