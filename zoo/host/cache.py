"""Large results that are slow to make, such as packed weights, kept in `ZOO_HOME/cache` and mapped from there.

An entry is one file: its data, its header, the header's length, and a checksum of those and of its key. Whatever goes
wrong with one is a miss. Entries are replaced and deleted but never changed, so a process keeps what it has mapped.
"""

import mmap
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import xxhash

from zoo.errors import Error
from zoo.host import environment
from zoo.host.files import write_whole

_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 16
_ABANDONED_SECONDS = 3600  # after which an unfinished entry's writer is taken to have died

_is_read_only = ContextVar("cache is read-only", default=False)


class Entry(NamedTuple):
    header: bytes
    data: np.ndarray  # read-only bytes that start on a page, which every process that maps them shares


def folder() -> Path:
    return environment.home() / "cache"


def find(key: bytes) -> Entry | None:
    """`key` is a digest of all that decides the entry, the `code_digest` of whatever made it included."""
    if not environment.cache_limit():
        return None
    path = folder() / key.hex()
    try:
        contents = _mapped(path)
    except (OSError, ValueError):  # the latter for an empty file
        return None
    checksum = xxhash.xxh3_128(key)
    checksum.update(contents[:-_CHECKSUM_BYTES].data)
    if checksum.digest() != contents[-_CHECKSUM_BYTES:].tobytes():
        return None
    with suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return _entry(contents)


def store(key: bytes, header: bytes, parts: Iterable[np.ndarray] = ()) -> Entry | None:
    """Keeps the contiguous arrays `parts` end to end, and gives the entry as `find` would: None if it was not kept."""
    pieces = [part.reshape(-1).view(np.uint8).data for part in parts]
    pieces += [memoryview(header), memoryview(len(header).to_bytes(_LENGTH_BYTES, "little"))]
    room = environment.cache_limit() - sum(map(len, pieces)) - _CHECKSUM_BYTES
    if room < 0 or _is_read_only.get():
        return None
    checksum = xxhash.xxh3_128(key)
    try:
        _shrink(room)
        with write_whole(folder() / key.hex()) as staged, staged.open("wb") as file:
            for piece in pieces:
                checksum.update(piece)
                file.write(piece)
            file.write(checksum.digest())
        contents = _mapped(folder() / key.hex())
    except (Error, OSError, ValueError):
        return find(key)  # on Windows, another process may have stored and mapped it first
    # Reading it all to check it would hold it in memory twice. Only another writer's entry could be there instead.
    return _entry(contents) if contents[-_CHECKSUM_BYTES:].tobytes() == checksum.digest() else find(key)


@contextmanager
def read_only() -> Iterator[None]:
    """For work that will not be repeated, whose entries would only push out useful ones."""
    token = _is_read_only.set(True)
    try:
        yield
    finally:
        _is_read_only.reset(token)


@cache
def code_digest(package: ModuleType) -> bytes:
    """Of a package's Python sources, since an edit or an upgrade can change what it would compute."""
    assert package.__file__
    total = xxhash.xxh3_128(np.__version__.encode())
    if not hasattr(package, "__path__"):
        total.update(Path(package.__file__).read_bytes())
        return total.digest()
    for parent, folders, names in os.walk(Path(package.__file__).parent):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".pyc")):
                total.update(Path(parent, name).read_bytes())
    return total.digest()


def _mapped(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with suppress(AttributeError, OSError):  # where the system has huge pages, they make streaming weights quicker
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def _entry(contents: np.ndarray) -> Entry:
    header_end = len(contents) - _CHECKSUM_BYTES - _LENGTH_BYTES
    data_end = header_end - int.from_bytes(contents[header_end:-_CHECKSUM_BYTES].tobytes(), "little")
    return Entry(contents[data_end:header_end].tobytes(), contents[:data_end])


def _contents() -> list[tuple[Path, os.stat_result]]:
    """The most recently used first."""
    found = []
    for path in folder().glob("*"):
        with suppress(OSError):  # another process has just dropped it
            found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime)


def _shrink(room: int) -> None:
    """Drops the least recently used entries until the rest fit in `room` bytes."""
    for path, status in _contents():
        if path.name.startswith("."):
            if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path, ignore_errors=True)
        elif (room := room - status.st_size) < 0:
            with suppress(OSError):
                path.unlink()
