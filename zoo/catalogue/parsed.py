"""Keeps what an importer made of a file, so that a warm start neither imports the parser nor runs it.

An entry holds the network without its large constants. A backend that has those packed knows them by their digests. If
anything does read one, the file is parsed after all.
"""

import io
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.catalogue.network import Importer, Network
from zoo.errors import Error
from zoo.graph import Graph, digest_of, ops
from zoo.graph.hints import current_hints
from zoo.host import cache
from zoo.host.pinning import PinnedFile

_SMALLEST_FILE = 2**14  # bytes; anything less is no real network
_LARGEST_KEPT = 64  # values of a constant that stays in the entry, since passes look into small ones


class _Stub(NamedTuple):
    """What an entry holds of a constant."""

    position: int  # among the graph's tensors; another CPU may round a folded constant, and so its digest, otherwise
    digest_of_values: bytes
    values: np.ndarray | None


def read_file(importer: Importer, path: Path, options: Mapping[str, Any]) -> Network:
    if not importer.cacheable:
        return importer.read(path, **options)
    file = PinnedFile(path)
    if (entry := cache.find(_key(importer, file, options))) and (network := _restore(entry, importer, file, options)):
        return network
    network = importer.read(path, **options)
    if _is_worth_keeping(network):
        cache.store(_key(importer, network.pinned[0], options), _flattened(network))
    return network


def _key(importer: Importer, file: PinnedFile, options: Mapping[str, Any]) -> bytes:
    code = [cache.code_digest(cache.package_of(function)) for function in (read_file, importer.read)]
    return digest_of("network", code, importer.suffix, file.path, file.digest, sorted(options.items()), current_hints())


def _is_worth_keeping(network: Network) -> bool:
    """Host nodes and `resized` are functions, which only the importer can make."""
    if network.weights or network.resized or any(isinstance(node.op, ops.Host) for node in network.graph.nodes):
        return False
    return sum(file.size for file in network.pinned) >= _SMALLEST_FILE


def _flattened(network: Network) -> bytes:
    stream = io.BytesIO()
    pickle.dump([(file.path, file.digest) for file in network.pinned[1:]], stream)
    _Pickler(stream, network).dump(replace(network, pinned=()))
    return stream.getvalue()


def _restore(entry: cache.Entry, importer: Importer, file: PinnedFile, options: Mapping[str, Any]) -> Network | None:
    stream, pinned = io.BytesIO(entry.header), [file]
    for path, digest in pickle.load(stream):
        if not path.is_file() or path.is_symlink() or (data_file := PinnedFile(path)).digest != digest:
            return None
        pinned.append(data_file)
    return replace(_Unpickler(stream, _Original(importer, pinned, options)).load(), pinned=tuple(pinned))


class _Original:
    """The importer's own network, parsed when it is first needed."""

    def __init__(self, importer: Importer, pinned: Sequence[PinnedFile], options: Mapping[str, Any]) -> None:
        self._parse = partial(importer.read, pinned[0].path, **options)
        self._pinned = pinned

    def read(self, position: int) -> np.ndarray:
        return self._graph.tensors[position].read()

    @cached_property
    def _graph(self) -> Graph:
        network = self._parse()
        if [file.digest for file in network.pinned] != [file.digest for file in self._pinned]:
            raise Error(f"{str(self._pinned[0].path)!r} has changed since it was opened. Load the model again.")
        return network.graph


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, network: Network) -> None:
        super().__init__(stream)
        self._stubs = {
            id(x.op): _Stub(position, x.op.digest_of_values(), x.read() if x.type.size <= _LARGEST_KEPT else None)
            for position, x in enumerate(network.graph.tensors)
            if isinstance(x.op, ops.Constant)
        }

    def persistent_id(self, value: object) -> _Stub | None:
        return self._stubs[id(value)] if isinstance(value, ops.Constant) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, original: _Original) -> None:
        super().__init__(stream)
        self._original = original

    def persistent_load(self, stub: _Stub) -> ops.Constant:
        read = partial(self._original.read, stub.position) if stub.values is None else stub.values.view
        return ops.Constant(read, lambda: stub.digest_of_values)
