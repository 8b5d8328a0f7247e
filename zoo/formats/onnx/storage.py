"""Where a model's large weights stay until a backend packs them."""

import mmap
import tempfile
import weakref
from contextlib import suppress
from typing import IO

import numpy as np

from zoo.graph import Shape
from zoo.host.pinning import PinnedFile

_COPIED_AT_ONCE = 2**22  # bytes


class Storage:
    """A model file, or one of its external data files."""

    def __init__(self, pinned: PinnedFile) -> None:
        self.pinned = pinned
        self._copy: IO[bytes] | None = None

    def read(self, offset: int, size: int) -> bytes:
        if self._copy is None:
            return self.pinned.read(offset, size)
        # A map has no position, which threads and forked workers would share.
        with mmap.mmap(self._copy.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return contents[offset : offset + size]

    def array(self, offset: int, dtype: np.dtype, shape: Shape) -> np.ndarray:
        if self._copy is None:
            return self.pinned.array(offset, dtype, shape)
        return np.frombuffer(self.read(offset, int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)

    def keep(self) -> None:
        """Reads from a private copy on disk from now on, so that the file itself may change or go.

        Without room for one, a later read of a changed file is still an error, and never other weights.
        """
        if self._copy is not None:
            return
        with suppress(OSError):
            copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as we do
            weakref.finalize(self, copy.close)
            for offset in range(0, self.pinned.size, _COPIED_AT_ONCE):
                copy.write(self.pinned.read(offset, min(_COPIED_AT_ONCE, self.pinned.size - offset)))
            if copy.tell() == self.pinned.size:
                self._copy = copy
