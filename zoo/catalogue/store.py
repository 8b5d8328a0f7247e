"""The published weights in `ZOO_HOME/weights`. A folder appears there whole or not at all.

Work in progress lies in `.NAME.partial`, under the lock `.NAME.lock`, which the system releases if its holder dies.
"""

import inspect
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from zoo import limits
from zoo.catalogue.network import ModelSpec, Published
from zoo.errors import Error, Notice
from zoo.graph import Graph
from zoo.host import environment
from zoo.host.files import new_sha256, reading
from zoo.weights.binding import reader
from zoo.weights.checkpoints import read_safetensors
from zoo.weights.folder import (
    MANIFEST,
    NewerFormat,
    file_name,
    parse_manifest,
    read_folder,
    write_folder,
    write_manifest,
)
from zoo.weights.stored import Stored, count_values

_HEADER_BYTES = 4096  # more than any .npy header of ours


def folder_of(spec: ModelSpec, root: Path | None = None) -> Path:
    return (root or environment.home() / "weights") / spec.name


def is_installed(spec: ModelSpec, root: Path | None = None) -> bool:
    return (folder_of(spec, root) / MANIFEST).is_file()


@reading()
def read_published(spec: ModelSpec, options: Mapping[str, Any], graph: Graph) -> dict[str, Stored]:
    """For `zoo.load`. What is installed is used with no lock, write or connection, and checked as it is read."""
    if options and _shapes(graph) != _shapes(spec.network().graph):
        defaults = {key: value.default for key, value in inspect.signature(spec.build).parameters.items()}
        trained, asked = (", ".join(f"{key}={side[key]!r}" for key in options) for side in (defaults, options))
        raise Error(
            f"The published weights of {spec.name} are for {trained}, and do not suit {asked}. "
            'Give weights= your own, or "random" to time the model.'
        )
    if not folder_of(spec).exists():
        fetch(spec)
    return _read_installed(spec, folder_of(spec), graph)


@reading()
def verify(spec: ModelSpec, root: Path | None = None) -> Path:
    """Reads all the installed weights, and raises an `Error` unless they are the published ones."""
    folder, graph = folder_of(spec, root), spec.network().graph
    _check_digest(spec, graph, _read_installed(spec, folder, graph), repr(str(folder)), _repair(spec))
    return folder


def fetch(spec: ModelSpec, root: Path | None = None) -> Path:
    """Installs the published weights, unless a sound copy is there, and returns their folder."""
    published, folder = _published(spec), folder_of(spec, root)
    if _is_sound(spec, root):
        return folder
    if environment.offline():
        raise Error(
            f"{str(folder)!r} is missing or damaged, and ZOO_OFFLINE forbids the network. "
            f"Run `zoo fetch {spec.name}` on a connected machine, and copy that folder here."
        )
    from filelock import FileLock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{spec.name}.lock")):
            if not _is_sound(spec, root):  # another process may have fetched it while we waited
                _install(spec, folder)
    except OSError as error:
        raise Error(
            f"Cannot write to {str(folder.parent)!r}: {error.strerror or error}. Fetching {spec.name} needs "
            f"{2 * published.size:,} bytes there. Make room, or set ZOO_HOME to a folder that you can write to."
        ) from None
    return folder


def digest(graph: Graph, weights: Mapping[str, Stored]) -> str:
    """The SHA-256 of the parameters' names, shapes and values, however the files spell them."""
    total = new_sha256()
    for name, values in _arrays(graph, weights):
        total.update(f"{name} {values.shape}\n".encode())
        total.update(values.astype(values.dtype.newbyteorder("<"), copy=False).data)
    return total.hexdigest()


def _install(spec: ModelSpec, folder: Path) -> None:
    work = folder.with_name(f".{spec.name}.partial")
    work.mkdir(exist_ok=True)
    graph, mirror = spec.network().graph, environment.mirror()
    staged = _from_mirror(spec, graph, mirror, work) if mirror else _from_publisher(spec, graph, work)
    if (folder / MANIFEST).exists():
        shutil.rmtree(work / "damaged", ignore_errors=True)
        folder.rename(work / "damaged")
    elif folder.exists():  # not ours, so it may be someone's only copy
        kept = Path(tempfile.mkdtemp(prefix=f"{spec.name}.old-", dir=folder.parent)) / spec.name
        folder.rename(kept)
        warnings.warn(f"{str(folder)!r} had no manifest, and was moved to {str(kept)!r}.", Notice, stacklevel=3)
    staged.rename(folder)
    shutil.rmtree(work)


def _from_publisher(spec: ModelSpec, graph: Graph, work: Path) -> Path:
    from zoo.weights.download import downloader, shown

    published, checkpoint, staged = _published(spec), work / "checkpoint", work / "converted"
    remedy = (
        f"Nothing was installed. Try again later, or set ZOO_MIRROR to a copy that you can reach. Or get "
        f"{shown(published.url).rpartition('/')[2]} ({published.size:,} bytes, SHA-256 {published.sha256}) "
        "another way, and give its path as weights=."
    )
    with downloader(spec.name, published.size, remedy) as download:
        download.file_from_any([published.url, *published.other_urls], checkpoint, published.sha256, published.size)
    weights = (spec.checkpoint or read_safetensors)(checkpoint, graph)
    shutil.rmtree(staged, ignore_errors=True)
    write_folder(staged, _arrays(graph, weights), **_about(spec))
    checkpoint.unlink()
    return staged


def _from_mirror(spec: ModelSpec, graph: Graph, mirror: str, work: Path) -> Path:
    """The graph decides which files are fetched and how large they may be. The mirror's manifest gives only hashes."""
    from zoo.weights.download import downloader, shown

    if not mirror.startswith(("http://", "https://")):
        raise Error("ZOO_MIRROR must start with http:// or https://. For a local copy, set ZOO_HOME instead.")
    base, staged = f"{mirror.rstrip('/')}/{quote(spec.name)}", work / "mirrored"
    origin, remedy = f"The mirror {shown(base)}", "Nothing was installed. Put the mirror right, or unset ZOO_MIRROR."
    sizes = {file_name(name): parameter.type.nbytes for name, parameter in graph.parameters.items()}
    staged.mkdir(exist_ok=True)
    with downloader(spec.name, 4 * count_values(graph), remedy) as download:
        hashes = parse_manifest(download.text(f"{base}/{MANIFEST}", limits.MANIFEST_BYTES), origin, remedy)["files"]
        if strays := hashes.keys() ^ sizes.keys():
            raise Error(f"{origin} holds another model: they differ in {min(strays)!r}. {remedy}")
        for name, size in sizes.items():
            download.file(f"{base}/{quote(name)}", staged / name, hashes[name], size + _HEADER_BYTES)
    write_manifest(staged, hashes, **_about(spec))
    try:
        _check_digest(spec, graph, read_folder(staged, graph, remedy), origin, remedy)
    except Error:
        shutil.rmtree(staged)
        raise
    return staged


def _read_installed(spec: ModelSpec, folder: Path, graph: Graph) -> dict[str, Stored]:
    if not (folder / MANIFEST).is_file():
        raise Error(
            f"There is no {MANIFEST} in {str(folder)!r}. {_repair(spec)} Give a folder of your own as weights=."
        )
    return read_folder(folder, graph, _repair(spec), allow_others=True)  # its name says which model it is for


def _is_sound(spec: ModelSpec, root: Path | None) -> bool:
    try:
        verify(spec, root)
    except NewerFormat:
        raise
    except Error:
        return False
    return True


def _check_digest(spec: ModelSpec, graph: Graph, weights: Mapping[str, Stored], origin: str, remedy: str) -> None:
    found, pinned = digest(graph, weights), _published(spec).digest
    if pinned and found != pinned:
        raise Error(f"{origin} holds other weights: their digest is {found}, where {pinned} is expected. {remedy}")


def _arrays(graph: Graph, weights: Mapping[str, Stored]) -> Iterator[tuple[str, np.ndarray]]:
    return ((name, reader(weights[name], graph.parameters[name])()) for name in sorted(graph.parameters))


def _shapes(graph: Graph) -> dict[str, tuple[int, ...]]:
    return {name: parameter.shape for name, parameter in graph.parameters.items()}


def _published(spec: ModelSpec) -> Published:
    if not spec.published:
        raise Error(f"{spec.name} has no published weights. Load it with weights= your own.")
    return spec.published


def _about(spec: ModelSpec) -> dict[str, str]:
    return {"model": spec.name, "source": _published(spec).url, "licence": _published(spec).licence}


def _repair(spec: ModelSpec) -> str:
    return f"Run `zoo fetch {spec.name}` to get a sound copy."
