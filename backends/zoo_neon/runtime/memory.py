"""Memory that kernels may read a little past the end of."""

import math
import mmap
from contextlib import suppress
from ctypes import addressof, c_char

import numpy as np

from zoo.backend import round_up
from zoo_neon.contracts import SLACK

ALIGNMENT = 64  # a cache line
HUGE_PAGE = 1 << 21
GROWTH = 3  # of a workspace that has proved too small, over what is needed now


def allocate(size: int) -> np.ndarray:
    """Zeroed bytes with slack behind them, in huge pages if they fill much of one. A forked child gets its own copy."""
    if size < HUGE_PAGE // 8:
        return _aligned(np.zeros(size + mmap.PAGESIZE + SLACK, np.uint8), mmap.PAGESIZE)[:size]
    pages = mmap.mmap(-1, round_up(size + SLACK, HUGE_PAGE) + HUGE_PAGE, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return _aligned(np.frombuffer(pages, np.uint8), HUGE_PAGE)[:size]


def _aligned(raw: np.ndarray, alignment: int) -> np.ndarray:
    return raw[-raw.ctypes.data % alignment :]


def padded_empty(shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, int]:
    """A new array that starts on a cache line and has slack behind it, and its address."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT + SLACK, np.uint8)
    start = addressof(c_char.from_buffer(raw.data))  # in a third of the time that `raw.ctypes` takes
    return np.ndarray(shape, dtype, raw, -start % ALIGNMENT), start + -start % ALIGNMENT


def safe_to_overread(array: np.ndarray) -> tuple[np.ndarray, int]:
    """`array` if loads past its end stay within its last page, and otherwise a copy. With its address."""
    address = array.ctypes.data
    if -(address + array.nbytes) % mmap.PAGESIZE >= SLACK:
        return array, address
    copy, address = padded_empty(array.shape, array.dtype)
    copy[...] = array
    return copy, address


class Workspace:
    """The working memory of schedules that take turns. It grows to what the largest needs."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self.user: object = None  # whose tables are in it

    def reserve(self, size: int) -> int:
        """Its address, which changes when it grows."""
        if size > len(self._memory):
            self.user = None
            # Each new page costs a fault, so it should seldom move. Only what is used becomes resident.
            self._memory = allocate(GROWTH * size if len(self._memory) else size)
        return self._memory.ctypes.data
