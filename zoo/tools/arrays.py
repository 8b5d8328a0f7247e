"""A model's inputs from files, and its raw outputs described, saved or checked against a file."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo import limits
from zoo.arrays import Port, Signature
from zoo.errors import Error
from zoo.graph import Shape
from zoo.model import Model
from zoo.vision.recipe import Recipe
from zoo.weights.npy import open_npy

if TYPE_CHECKING:
    from zoo.vision import Result

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Summary:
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


def is_array(path: object) -> bool:
    return str(path).lower().endswith((".npy", ".npz"))


def photos_at(paths: Sequence[str]) -> Iterator[str]:
    """Each path or, for a folder, its photos."""
    from zoo.vision import find_photos

    for path in paths:
        photos = find_photos(path) if Path(path).is_dir() else iter([path])
        if (first := next(photos, None)) is None:
            raise Error(f"There are no photos in {path!r}. Check the path.")
        yield first
        yield from photos


def inputs_from(model: Model, paths: Sequence[str]) -> list[np.ndarray]:
    """`paths` are photos and folders of them, which make one batch, or a .npy file for each input."""
    if any(map(is_array, paths)):
        return read(model.signature, paths)[0]
    photos = list(photos_at(paths))
    limits.enforce("The batch", len(photos) * model.graph.inputs[0].type.nbytes, limits.TENSOR_BYTES, "bytes")
    return [np.stack(list(map(model.preprocess, photos)))]


def read(
    signature: Signature, inputs: Sequence[str] | None, expected: Path | None = None
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The inputs and the expected output, each where it is asked for. One error names every fault."""
    if inputs is not None and (len(inputs) != len(signature.inputs) or not all(map(is_array, inputs))):
        names = ", ".join(repr(port.name) for port in signature.inputs)
        raise Error(f"Give photos alone, or one .npy file for each of the model's inputs: {names}.")
    if expected and len(signature.outputs) > 1:
        raise Error(f"One expected file cannot check {len(signature.outputs)} outputs. Save them as .npz instead.")
    files = [(Path(path), port) for path, port in zip(inputs or (), signature.inputs, strict=False)]
    arrays, faults = [], []
    for path, port in [*files, (expected, signature.outputs[0])] if expected else files:
        try:
            arrays.append(_read(path, port))
        except Error as error:
            faults.append(f"{error} (in {str(path.parent)!r})")
    if faults:
        raise Error("\n  ".join(["Cannot use these arrays:", *faults]) + "\nPut them right, or check --layout.")
    return arrays[: len(files)], arrays[-1] if expected else None


def _read(path: Path, port: Port) -> np.ndarray:
    """As in the Compute Library, a file may leave out the batch axis."""
    stored = open_npy(path)
    item = port.shape[1:]
    if item not in (stored.shape, stored.shape[1:]) or not math.prod(stored.shape):
        raise Error(f"{stored.label} has shape {stored.shape}, where {port.shape} is declared")
    if stored.dtype.kind != port.dtype.kind:
        raise Error(f"{stored.label} holds {stored.dtype}, where {port.dtype} is declared")
    limits.enforce(stored.label, math.prod(stored.shape) * stored.dtype.itemsize, limits.TENSOR_BYTES, "bytes")
    return stored.read().reshape(-1, *item)


def repeated(inputs: Sequence[np.ndarray], batch: int | None) -> Sequence[np.ndarray]:
    if batch is None:
        return inputs
    for x in inputs:
        if len(x) not in (1, batch):
            raise Error(f"The input is a batch of {len(x)}, which cannot become one of {batch}. Give one item.")
        limits.enforce("The batch", batch * x[0].nbytes, limits.TENSOR_BYTES, "bytes")
    return [np.broadcast_to(x, (batch, *x.shape[1:])) for x in inputs]


def serialized(outputs: Sequence[np.ndarray], suffix: str) -> bytes:
    file = io.BytesIO()
    if suffix.lower() == ".npz":
        np.savez(file, *outputs)
    elif suffix.lower() == ".npy" and len(outputs) == 1:
        np.save(file, outputs[0])
    else:
        raise Error(f"Save {'these outputs as .npz' if outputs[1:] else 'this output as .npy'}, not as {suffix!r}.")
    return file.getvalue()


def summarize(model: Model, outputs: Sequence[np.ndarray]) -> list[Summary]:
    found = []
    for port, output in zip(model.signature.outputs, outputs, strict=True):
        finite = output[np.isfinite(output)].astype(np.float64)
        low, mean, high = (float(measure(finite)) if finite.size else None for measure in (np.min, np.mean, np.max))
        found.append(Summary(port.name, output.shape, low, mean, high, output.size - finite.size))
    return found


def interpret(model: Model, outputs: Sequence[np.ndarray], **options: Any) -> list[Result]:
    """Each item's classes, or its boxes in the input's pixels. Without a recipe, a vector's best index and value."""
    from zoo.vision.outputs import Options, OutputReader
    from zoo.vision.placement import Placement

    output, recipe = outputs[0], model.recipe
    if not recipe and output.ndim == 2:
        recipe = Recipe("probabilities", "stretch", "linear", (0, 0, 0), (1, 1, 1))
        options = {"top": 1} | options
    if not recipe or recipe.output == "features" or outputs[1:] or not np.isfinite(output).all():
        return []
    shape = model.signature.inputs[0].shape
    size = (shape[-2], shape[-3]) if model.layout == "nhwc" and len(shape) > 2 else (shape[-1], shape[-2])
    reader = OutputReader(recipe, output.shape[1:])
    return [reader(item, b"", Placement(size, size, (0, 0)), Options(**options)) for item in output]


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
