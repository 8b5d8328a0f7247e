"""Reading and writing files, with the system's refusals reported as `Error`."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.errors import Error

if TYPE_CHECKING:
    from _hashlib import HASH


@contextmanager
def reading(remedy: str = "Check the path and its permissions.") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{str(error.filename)!r}: {error.strerror}" if error.filename else f"a file: {error}"
        raise Error(f"Cannot read {cause}. {remedy}") from None


@reading()
def is_missing(path: str | os.PathLike[str]) -> bool:
    """From Python 3.14 on, `Path.exists` would say the same of a path that is refused, such as for its permissions."""
    try:
        Path(path).stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return True
    return False


def new_sha256(contents: bytes | bytearray | memoryview = b"") -> "HASH":
    import hashlib  # only now, since it loads OpenSSL, which a warm start does not need

    return hashlib.sha256(contents)


@reading()
def file_hash(*paths: Path) -> str:
    """The SHA-256 of the files' bytes, one after another."""
    total = new_sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(2**18):
                total.update(chunk)
    return total.hexdigest()


@contextmanager
def write_whole(path: str | os.PathLike[str], remedy: str = "Make room, or name another place.") -> Iterator[Path]:
    """Gives a path of the same name, in a hidden folder, at which to make a file or a folder.

    If the block ends well, that takes the place of `path` in one step, after any files that were made beside it.
    Otherwise `path` stays as it was. A folder replaces only an empty one.
    """
    given = Path(path)
    try:
        if given.exists() and not (given.is_file() or given.is_dir()):  # a pipe or a device, such as /dev/stdout
            yield given
            return
        target = Path(os.path.realpath(given))  # a link stays a link
        if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".zoo-", dir=target.parent) as staging:
            staged = Path(staging, target.name if given.name in ("", "..") else given.name)
            yield staged
            _flush(Path(staging))
            _require_replaceable(staged, target)
            for companion in set(Path(staging).iterdir()) - {staged}:
                _replace(companion, target.with_name(companion.name))
            _replace(staged, target)
    except BrokenPipeError:  # the reader has what it wanted, as with `| head`
        raise
    except OSError as error:
        raise Error(f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. {remedy}") from None


def _flush(folder: Path) -> None:
    """Without this, a power cut could leave the new name on a file that has no contents yet."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _require_replaceable(new: Path, old: Path) -> None:
    """Asked before any of the files beside `new` takes its place."""
    if old.is_dir() and (new.is_file() or any(old.iterdir())):
        code = errno.EISDIR if new.is_file() else errno.ENOTEMPTY
        raise OSError(code, os.strerror(code))


def _replace(new: Path, old: Path) -> None:
    if old.exists() and old.is_dir() == new.is_dir():
        shutil.copymode(old, new)  # a private file stays private
        if old.is_dir():
            old.rmdir()  # Windows renames nothing onto a folder
    new.replace(old)
