"""Typical inputs for calibration, however the caller holds them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import Error
from zoo.graph import digest_of
from zoo.host.files import file_hash, new_sha256, reading
from zoo.signature import Signature
from zoo.vision.folders import find_photos
from zoo.vision.recipe import Recipe
from zoo.weights.npy import open_npy


def each_sample(samples: Any) -> Iterator[Any]:
    """A folder's photos, the items of an array or a .npy file, a collection's members, or the one photo."""
    from zoo.vision.photos import is_one_photo, snapshot

    for sample in [samples] if is_one_photo(samples) else samples:
        path = Path(sample).expanduser() if isinstance(sample, str | os.PathLike) else None
        if path and path.is_dir():
            yield from find_photos(path)
        elif path and path.suffix.lower() == ".npy":
            yield from _batch_in(path)
        elif hasattr(sample, "read"):  # a stream can be read only once
            yield snapshot(sample)
        else:
            yield sample


def sample_digest(sample: Any) -> bytes:
    """Of the sample as it was given, so that it is the same whatever a release makes of it."""
    if isinstance(sample, tuple):
        return digest_of(*map(np.asarray, sample))
    if isinstance(sample, str | os.PathLike):
        return bytes.fromhex(file_hash(Path(sample)))
    if isinstance(sample, bytes | bytearray | memoryview):
        return new_sha256(sample).digest()
    return digest_of(np.asarray(sample))


@reading()
def _batch_in(path: Path) -> np.ndarray:
    stored = open_npy(path)
    if len(stored.shape) < 2:
        raise Error(f"{stored.label} has shape {stored.shape}. Save the samples with the batch as their first axis.")
    return stored.read().reshape(stored.shape)


def graph_inputs(samples: Iterable[Any], signature: Signature, recipe: Recipe | None) -> Iterator[list[np.ndarray]]:
    """A sample is a photo, or what `model(x)` takes, with or without the batch axis: a tuple, for several inputs."""
    for sample in samples:
        if isinstance(sample, tuple):
            arrays = list(map(np.asarray, sample))
        elif isinstance(sample, np.ndarray) and sample.dtype.kind == "f":
            arrays = [sample]
        else:
            arrays = [_preprocessed(sample, signature, recipe)]
        if len(arrays) == len(signature.inputs):
            ports = zip(arrays, signature.inputs, strict=True)
            arrays = [np.broadcast_to(x, port.shape) if x.shape == port.shape[1:] else x for x, port in ports]
        yield signature.to_graph(arrays)


def _preprocessed(photo: Any, signature: Signature, recipe: Recipe | None) -> np.ndarray:
    from zoo.vision.photos import read_photo
    from zoo.vision.predictor import preprocessor_for

    if recipe is None:
        raise Error("This model has no recipe for photos. Calibrate it on float32 arrays, or give it a recipe.")
    x = preprocessor_for(signature, recipe)(read_photo(photo))
    return x if signature.layout == "nhwc" else x.transpose(2, 0, 1)
