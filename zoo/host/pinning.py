"""A file that is read a span at a time, long after it was opened, and never gives another version's bytes."""

import math
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from xxhash import xxh3_128_digest

from zoo.errors import Error
from zoo.host.files import reading

_BLOCK_BYTES = 2**16


class PinnedFile:
    """Hashes each block of the file now, and checks later reads against those hashes.

    It holds no descriptor and none of the file's bytes, so there may be any number, they can be pickled, and the file
    can be replaced on Windows too. A span that has changed or gone is an `Error`.
    """

    def __init__(self, path: str | os.PathLike[str], remedy: str = "Check the path and its permissions.") -> None:
        self.path = Path(path).absolute()
        with reading(remedy):
            status = self.path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise Error(f"{str(self.path)!r} is no regular file. {remedy}")
            with self.path.open("rb") as file:
                self._hashes = [xxh3_128_digest(block) for block in iter(lambda: file.read(_BLOCK_BYTES), b"")]
                self.size = file.tell()
        self._version = _version(status)
        self.require_untouched()  # or the hashes could be of half of one version and half of the next
        self.digest = xxh3_128_digest(b"".join(self._hashes))  # of the contents alone

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """By default, all that follows `offset`."""
        size = self.size - offset if size is None else size
        self._require_span(offset, size)
        return b"".join(self._pieces(offset, offset + size))

    def array(self, offset: int, dtype: DTypeLike, shape: Sequence[int]) -> np.ndarray:
        """A new array of the values that start at `offset`, in C order."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self._require_span(offset, size)
        contents = np.empty(size, np.uint8)
        filled = 0
        for piece in self._pieces(offset, offset + size):
            contents.data[filled : filled + len(piece)] = piece
            filled += len(piece)
        return contents.view(dtype).reshape(shape)

    def require_untouched(self) -> None:
        """Called on several files once all are pinned, this shows that they existed together."""
        try:
            untouched = _version(self.path.stat()) == self._version
        except OSError:
            untouched = False
        if not untouched:
            raise self._changed()

    def _require_span(self, offset: int, size: int) -> None:
        if not 0 <= offset <= offset + size <= self.size:
            raise Error(
                f"{str(self.path)!r} is truncated or damaged: it has {self.size:,} bytes, and {size:,} are needed from "
                f"byte {offset:,}. Use a good copy."
            )

    def _pieces(self, start: int, end: int) -> Iterator[memoryview]:
        first = start - start % _BLOCK_BYTES
        with reading("It must stay in place while its model is in use."), self.path.open("rb") as file:
            file.seek(first)
            for position in range(first, end, _BLOCK_BYTES):
                block = file.read(_BLOCK_BYTES)
                if xxh3_128_digest(block) != self._hashes[position // _BLOCK_BYTES]:
                    raise self._changed()
                yield memoryview(block)[max(start - position, 0) : end - position]

    def _changed(self) -> Error:
        return Error(f"{str(self.path)!r} has changed since it was opened. Load the model again.")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
