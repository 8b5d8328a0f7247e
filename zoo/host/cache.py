"""Large results that are slow to make, such as packed weights, kept in `ZOO_HOME/cache` and mapped from there.

An entry is one file: its data, its header, the header's length, and a checksum of those and of its key. Whatever goes
wrong with one is a miss. Entries are replaced and deleted but never changed, so a process keeps what it has mapped.
"""

import mmap
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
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
_LONGEST_WAIT_SECONDS = 30  # for another writer, after which the entry is not kept
_IMPORTED_AT = time.time()

_is_read_only = ContextVar("cache is read-only", default=False)


class Entry(NamedTuple):
    header: bytes
    data: np.ndarray  # read-only bytes that start on a page, which every process that maps them shares


def folder() -> Path:
    return environment.home() / "cache"


def find(key: bytes) -> Entry | None:
    """`key` is a digest of all that decides the entry, the `code_digest` of whatever made it included."""
    contents = _checked(key) if environment.cache_limit() else None
    return None if contents is None else _entry(contents)


def store(key: bytes, header: bytes, parts: Iterable[np.ndarray] = ()) -> Entry | None:
    """Keeps the contiguous arrays `parts` end to end, and gives an entry of exactly those: None if it was not kept.

    Writers take turns, and use an equal entry if they find one. So workers that start together map the same file.
    """
    pieces = [part.reshape(-1).view(np.uint8).data for part in parts]
    pieces += [memoryview(header), memoryview(len(header).to_bytes(_LENGTH_BYTES, "little"))]
    room = environment.cache_limit() - sum(map(len, pieces)) - _CHECKSUM_BYTES
    if room < 0 or _is_read_only.get():
        return None

    from filelock import FileLock

    checksum = _checksum(key, pieces)
    try:
        with FileLock(folder().with_suffix(".lock"), _LONGEST_WAIT_SECONDS):
            contents = _checked(key)
            if contents is None or _stored_checksum(contents) != checksum:
                _shrink(room)
                with write_whole(folder() / key.hex()) as staged, staged.open("wb") as file:
                    file.writelines([*pieces, checksum])
                contents = _mapped(folder() / key.hex())  # reading it all to check it would hold it in memory twice
    except (Error, OSError, ValueError, NotImplementedError):  # the last where the file system has no locks
        return None
    return _entry(contents) if _stored_checksum(contents) == checksum else None


@contextmanager
def read_only() -> Iterator[None]:
    """For work that will not be repeated, whose entries would only push out useful ones."""
    token = _is_read_only.set(True)
    try:
        yield
    finally:
        _is_read_only.reset(token)


def package_of(code: Callable[..., object]) -> ModuleType:
    """The top-level package that holds a function or a class."""
    while isinstance(code, partial):
        code = code.func
    return sys.modules[code.__module__.partition(".")[0]]


@cache
def code_digest(package: ModuleType) -> bytes:
    """Of a package's Python sources, since an edit or an upgrade can change what it would compute.

    Where the files do not tell what this process runs, it is one that no other process has: the package is zipped or
    frozen, or it has been upgraded since the import.
    """
    sources, total = _sources(package), xxhash.xxh3_128(np.__version__.encode())
    try:
        for source in sources:
            total.update(source.read_bytes())
        is_known = sources and not any(_IMPORTED_AT < source.stat().st_ctime <= time.time() for source in sources)
    except OSError:
        is_known = False
    return total.digest() if is_known else os.urandom(total.digest_size)


def _sources(package: ModuleType) -> list[Path]:
    if not hasattr(package, "__path__"):
        return [Path(file)] if (file := getattr(package, "__file__", None)) else []
    sources = []
    for root in package.__path__:
        for parent, folders, names in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            sources += [Path(parent, name) for name in sorted(names) if name.endswith((".py", ".pyc"))]
    return sources


def _checked(key: bytes) -> np.ndarray | None:
    """The contents of the entry's file, if they are whole."""
    path = folder() / key.hex()
    try:
        contents = _mapped(path)
    except (OSError, ValueError):  # the latter for an empty file
        return None
    if _checksum(key, [contents[:-_CHECKSUM_BYTES].data]) != _stored_checksum(contents):
        return None
    with suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return contents


def _checksum(key: bytes, pieces: Iterable[memoryview]) -> bytes:
    total = xxhash.xxh3_128(key)
    for piece in pieces:
        total.update(piece)
    return total.digest()


def _stored_checksum(contents: np.ndarray) -> bytes:
    return contents[-_CHECKSUM_BYTES:].tobytes()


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
