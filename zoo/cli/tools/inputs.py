"""A model's inputs from photos and .npy files."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from zoo import limits
from zoo.errors import Error
from zoo.host.files import is_missing
from zoo.model import Model
from zoo.signature import Port, Signature
from zoo.vision.folders import find_photos, require_photos
from zoo.weights.npy import open_npy


def is_array(path: object) -> bool:
    return str(path).lower().endswith((".npy", ".npz"))


def are_photos(paths: Sequence[str]) -> bool:
    return bool(paths) and not any(map(is_array, paths))


def require_files(paths: Sequence[str]) -> None:
    """Before the model loads, which can take a download."""
    if missing := [repr(path) for path in paths if is_missing(path)]:
        raise Error(f"There is no file or folder {' or '.join(missing)}. Check the path.")


def photos_at(paths: Sequence[str]) -> Iterator[str]:
    """Each path or, for a folder, its photos. A folder that has none is an error before any is given."""
    folders = dict.fromkeys(path for path in paths if Path(path).is_dir())
    for folder in folders:
        require_photos(folder)
    return chain.from_iterable(find_photos(path) if path in folders else [path] for path in paths)


def inputs_from(model: Model, paths: Sequence[str]) -> list[np.ndarray]:
    """`paths` are photos and folders of them, which make one batch, or a .npy file for each input."""
    if not are_photos(paths):
        return read_arrays(model.signature, paths)[0]
    photos = list(photos_at(paths))
    limits.enforce("The batch", len(photos) * model.graph.inputs[0].type.nbytes, limits.TENSOR_BYTES, "bytes")
    return [np.stack(list(map(model.preprocess, photos)))]


def read_arrays(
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
            faults.append(f"{error} (in {str(path.parent)!r})" if path.parent.name else str(error))
    if faults:
        raise Error("\n  ".join(["Cannot use these arrays:", *faults]) + "\nPut them right.")
    return arrays[: len(files)], arrays[-1] if expected else None


def _read(path: Path, port: Port) -> np.ndarray:
    """As in the Compute Library, a file may leave out the batch axis."""
    stored = open_npy(path)
    item = port.shape[1:]
    if item not in (stored.shape, stored.shape[1:]) or not math.prod(stored.shape):
        hint = " (see --layout)" if sorted(stored.shape[-3:]) == sorted(item) else ""
        raise Error(f"{stored.label} has shape {stored.shape}, where {port.shape} is declared{hint}")
    if stored.dtype.kind != port.dtype.kind:
        raise Error(f"{stored.label} holds {stored.dtype}, where {port.dtype} is declared (no array is normalised)")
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
