"""What `weights=` refers to."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from zoo.catalogue import store
from zoo.catalogue.classes import fit_classes
from zoo.catalogue.network import ModelSpec, Network
from zoo.errors import Error
from zoo.host.files import file_hash, is_missing
from zoo.quantization.folder import read_int8, read_quantized, stored_calibration
from zoo.quantization.record import read_shipped
from zoo.resolving.names import (
    CHECKPOINT_SUFFIXES,
    expanded,
)
from zoo.weights.binding import read_mapping
from zoo.weights.checkpoints import read_safetensors
from zoo.weights.folder import read_folder
from zoo.weights.seeded import random_weights
from zoo.weights.stored import Reader

Weights = str | os.PathLike[str] | Mapping[str, ArrayLike] | None


def weights_path(weights: Weights) -> Path | None:
    is_path = isinstance(weights, str | os.PathLike) and weights != "random"
    return expanded(weights).absolute() if is_path else None  # type: ignore[arg-type]


def data_path(path: Path, name: str) -> Path:
    """The Compute Library's folder `name`, given it, its `cnn_data`, or the folder that holds that."""
    return next(filter(Path.is_dir, (path / "cnn_data" / name, path / name)), path)


def from_catalogue(spec: ModelSpec, weights: Weights, options: dict[str, Any]) -> tuple[Network, dict[str, Any]]:
    """With the options that build it, which the weights may have added to."""
    network = spec.network(**options)
    if weights is None:
        if not spec.published:
            return network, options
        ranges = partial(read_shipped, spec.ranges, network.graph) if spec.ranges else None
        return replace(network, weights=partial(store.read_published, spec, options), ranges=ranges), options
    if spec.data_folder and (path := weights_path(weights)):
        weights = data_path(path, spec.data_folder(**options))
    network = with_weights(network, weights)
    if spec.data_folder and isinstance(weights, Path) and weights.is_dir() and not network.ranges:
        network = replace(network, weights=cache(partial(read_folder, weights, allow_others=True)))
    if "classes" not in inspect.signature(spec.build).parameters:
        return network, options
    path = weights_path(weights)
    return fit_classes(spec, network, options, is_checkpoint=bool(path and path.is_file()))


def with_weights(network: Network, weights: Weights, file: Path | None = None) -> Network:
    """Other weights keep the preprocessing, but their classes are unknown."""
    if weights is None:
        return network
    if (folder := weights_path(weights)) and (record := read_int8(folder)):
        return _with_quantized(network, folder, record, file)
    reader = _reader(network, weights)
    if not network.graph.parameters:
        if reader is not random_weights and weights:
            raise Error("This model has no parameters, or holds their values itself. Leave out weights=.")
        return network
    # Cached, so that the files are pinned and hashed only once.
    return replace(network, weights=cache(reader), recipe=network.recipe and replace(network.recipe, labels=None))


def _with_quantized(network: Network, folder: Path, record: Mapping[str, Any], file: Path | None) -> Network:
    """A file that holds its own weights takes only ranges from the folder, so they must have been measured on it."""
    if file and not network.graph.parameters and record.get("model_sha256") != file_hash(file, *network.data_files):
        raise Error(f"{str(folder)!r} was calibrated for another file than {str(file)!r}. Run `zoo quantize` again.")
    recipe = network.recipe and replace(network.recipe, labels=record["labels"] and tuple(record["labels"]))
    ranges = partial(stored_calibration, folder, record, network.graph)
    return replace(network, weights=cache(partial(read_quantized, folder, record)), recipe=recipe, ranges=ranges)


def _reader(network: Network, weights: Weights) -> Reader:
    if isinstance(weights, Mapping):
        return partial(read_mapping, weights)
    if path := weights_path(weights):
        if is_missing(path):
            raise Error(f'There is no file or folder {str(path)!r}. Check weights=, or use "random" to time the model.')
        inside = sorted(file.name for suffix in CHECKPOINT_SUFFIXES for file in path.glob(f"*{suffix}"))
        if inside and not any(path.glob("*.npy")):
            raise Error(f"{str(path)!r} has no .npy files. Give weights= a checkpoint in it, such as {inside[0]!r}.")
        return partial(read_folder if path.is_dir() else network.checkpoint or read_safetensors, path)
    if isinstance(weights, str):
        return random_weights
    raise Error(f'weights= takes a folder, a checkpoint, a mapping or "random", not a {type(weights).__name__}.')
