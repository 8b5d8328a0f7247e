"""Tells whether a photo is still the one that its row was made from.

A stamp is a hash of the file's size and times, followed by one of its contents. The first spares a resumed job from
reading every photo, and the second from doing again those that were only copied or touched.
"""

import hashlib
import sys
from pathlib import Path

import xxhash

STAMP_BYTES = 16
_HALF = STAMP_BYTES // 2
_UNKNOWN = bytes(_HALF)


def stamp(path: str) -> bytes:
    """Taken before the photo is read, so that a change in between is noticed the next time."""
    return _status(path) + _contents(path)


def stamp_unread(path: str) -> bytes:
    return _status(path) + _UNKNOWN


def has_changed(path: str, earlier: bytes) -> bool:
    """A photo that cannot be read now, such as a link to a disk that has gone, keeps its row."""
    status, contents = earlier[:_HALF], earlier[_HALF:]
    trusts_status = sys.platform != "win32" or contents == _UNKNOWN  # Windows gives no time of the last change
    if trusts_status and _status(path) == status:
        return False
    return _contents(path) not in (contents, _UNKNOWN)


def _status(path: str) -> bytes:
    """With the time of the last change, which unlike that of the last write is not kept by `cp -p` or rsync."""
    try:
        found = Path(path).stat()
    except (OSError, ValueError):  # the latter for a name that no file can have
        return _UNKNOWN
    return xxhash.xxh3_64_digest(f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}".encode())


def _contents(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_64).digest()
    except OSError:
        return _UNKNOWN
