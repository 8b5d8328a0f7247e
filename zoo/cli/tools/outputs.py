"""A model's raw outputs: described, saved, or checked against those expected."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.errors import Error
from zoo.graph import Shape
from zoo.model import Model

if TYPE_CHECKING:
    from zoo.vision import Result

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Statistics:
    """Of an output's finite values."""

    name: str
    shape: Shape
    min: float | None
    mean: float | None
    max: float | None
    not_finite: int


@dataclass(frozen=True)
class Match:
    matching: int
    total: int
    share: float
    worst_at: Shape
    found: str  # as text, since JSON has no NaN
    expected: str


def serialized(outputs: Sequence[np.ndarray], suffix: str) -> bytes:
    file = io.BytesIO()
    if suffix.lower() == ".npz":
        np.savez(file, *outputs)
    elif suffix.lower() == ".npy" and len(outputs) == 1:
        np.save(file, outputs[0])
    else:
        raise Error(f"Save {'these outputs as .npz' if outputs[1:] else 'this output as .npy'}, not as {suffix!r}.")
    return file.getvalue()


def summarize(model: Model, outputs: Sequence[np.ndarray]) -> list[Statistics]:
    found = []
    for port, output in zip(model.signature.outputs, outputs, strict=True):
        finite = output[np.isfinite(output)].astype(np.float64)
        low, mean, high = (float(measure(finite)) if finite.size else None for measure in (np.min, np.mean, np.max))
        found.append(Statistics(port.name, output.shape, low, mean, high, output.size - finite.size))
    return found


def interpret(model: Model, input_shape: Shape, outputs: Sequence[np.ndarray], **options: Any) -> list[Result]:
    """Each item's result, in the input's pixels. Without a recipe, a vector's best index and value."""
    from zoo.vision import Classification
    from zoo.vision.outputs import Options, best_first, reader_for
    from zoo.vision.placement import Placement

    recipe, asked = model.recipe, Options(**options)
    if not all(np.isfinite(output).all() for output in outputs):
        return []
    if not recipe and len(outputs) == 1 and outputs[0].ndim == 2:
        ranked = ((best_first(item.astype(np.float64), asked.top or 1), item) for item in outputs[0])
        best = [Classification(ids, tuple(map(str, ids)), item[ids]) for ids, item in ranked]
        return [x if asked.threshold is None else x[x.scores > asked.threshold] for x in best]
    if not recipe or recipe.task == "features" or (recipe.task == "classify" and outputs[1:]):
        return []
    nhwc = model.layout == "nhwc"
    size = (input_shape[-2], input_shape[-3]) if nhwc and len(input_shape) > 2 else (input_shape[-1], input_shape[-2])
    reader = reader_for(recipe, [output.shape[1:] for output in outputs], size, nhwc)
    return [reader(item, b"", Placement(size, size, (0, 0)), asked) for item in zip(*outputs, strict=True)]


def match(output: np.ndarray, expected: np.ndarray, tolerance: float | None = None) -> Match:
    """Rounding grows with the numbers involved, so the tolerance is relative where a value or its column is above 1.

    One expected item checks every item of a batch. NaN never matches.
    """
    if len(expected) not in (1, len(output)):
        raise Error(f"The expected file holds a batch of {len(expected)}, and the output one of {len(output)}.")
    sizes = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0)
    columns = sizes.reshape(-1, sizes.shape[-1])
    usual = np.median(columns, axis=0) if sizes[0].size > sizes.shape[-1] else np.median(sizes)
    with np.errstate(invalid="ignore"):
        errors = np.abs(output - expected.astype(np.float64)) / np.maximum(np.maximum(sizes, usual), 1)
    matching = int((errors <= (TOLERANCE if tolerance is None else tolerance)).sum())
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    wanted = np.broadcast_to(expected, output.shape)[worst]
    return Match(matching, output.size, matching / output.size, worst, str(output[worst]), str(wanted))
