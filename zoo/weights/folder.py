"""A weights folder: one `.npy` file for each parameter and, if we wrote it, a manifest of their SHA-256 values."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo import limits
from zoo.errors import Error
from zoo.graph import Graph, Tensor
from zoo.host.files import file_hash, reading
from zoo.host.pinning import PinnedFile
from zoo.weights.npy import read_pinned_npy
from zoo.weights.stored import Stored, gather, refuse_unused

FORMAT = 1
MANIFEST = "manifest.json"
_REMEDY = "Put those files right, or check that the folder is for this model and these options."


class NewerFormat(Error):
    """A later release wrote the folder, so it is not ours to repair."""


@reading()
def read_folder(folder: Path, graph: Graph, remedy: str = _REMEDY, *, allow_others: bool = False) -> dict[str, Stored]:
    """File names come from the graph and never from the manifest, which therefore cannot lead out of the folder.

    A `.npy` file that is no parameter's is an error, except in the Compute Library's `cnn_data`, which holds expected
    outputs too.
    """
    hashes = read_manifest(folder, remedy)["files"] if (folder / MANIFEST).exists() else None
    files = []

    def find(parameter: Tensor) -> Stored:
        name = file_name(parameter.name)
        if hashes is not None and name not in hashes:
            raise Error(f"{name!r} is missing from the manifest")
        if not (folder / name).exists():
            raise Error(f"{name!r} is missing")
        files.append(file := PinnedFile(folder / name))
        return read_pinned_npy(file, hashes and hashes[name], remedy)

    found = gather(graph, find, f"the weights in {str(folder)!r}", remedy)
    for file in files:  # another folder may have taken this one's place half way through
        file.require_untouched()
    if not allow_others and "cnn_data" not in folder.parts:
        refuse_others(folder, found, remedy)
    return found


def refuse_others(folder: Path, names: Iterable[str], remedy: str) -> None:
    """Hidden files, such as those that macOS adds to an archive, are no tensors."""
    present = {path.name for path in folder.glob("*.npy") if not path.name.startswith(".")}
    refuse_unused(present - set(map(file_name, names)), repr(str(folder)), remedy)


def write_folder(folder: Path, arrays: Iterable[tuple[str, np.ndarray]], **about: Any) -> None:
    """Fills a new or empty folder, one array at a time. The manifest, which also holds `about`, is written last."""
    folder.mkdir(parents=True, exist_ok=True)
    hashes = {}
    for name, values in arrays:
        with (folder / file_name(name)).open("wb") as file:
            # Not np.save, which reports a full disk without its error number.
            npy_values = np.asarray(values, order="C")
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(npy_values))
            file.write(npy_values.data)
            file.flush()
            os.fsync(file.fileno())
        hashes[file_name(name)] = file_hash(folder / file_name(name))
    write_manifest(folder, hashes, **about)


def write_manifest(folder: Path, hashes: Mapping[str, str], **about: Any) -> None:
    with (folder / MANIFEST).open("w", encoding="utf-8") as file:
        json.dump({"format": FORMAT, **about, "files": hashes}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())


def read_manifest(folder: Path, remedy: str = _REMEDY) -> dict[str, Any]:
    path = folder / MANIFEST
    with reading(remedy):
        limits.enforce(repr(str(path)), path.stat().st_size, limits.MANIFEST_BYTES, "bytes")
        return parse_manifest(path.read_bytes(), repr(str(path)), remedy)


def parse_manifest(contents: bytes, origin: str, remedy: str) -> dict[str, Any]:
    try:
        manifest = json.loads(contents)
    except (ValueError, RecursionError):
        manifest = None
    match manifest:
        case {"format": int(version)} if version > FORMAT:
            raise NewerFormat(f"{origin} has format {version}, and this zoo reads up to {FORMAT}. Upgrade zoo.")
        case {"format": 1, "files": dict(hashes)} if all(map(_is_sha256, hashes.values())):
            return manifest
    raise Error(f"{origin} is damaged, or is no manifest of weights. {remedy}")


def file_name(parameter: str) -> str:
    if re.search(r"[/\\:\x00-\x1f]", parameter):
        raise Error(f"{parameter!r} cannot be a file's name")
    return f"{parameter}.npy"


def _is_sha256(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{64}", value))
