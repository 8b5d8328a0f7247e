"""Memory for kernels, and addresses in buffers that have yet to be placed."""

import hashlib
import math
import mmap
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from zoo_neon.kernels.contracts import SLACK

HUGE_PAGE = 1 << 21


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def allocate(size: int) -> np.ndarray:
    """Zeroed bytes with slack behind them, in huge pages if the system has them. A forked child gets its own copy."""
    pages = mmap.mmap(-1, round_up(size + SLACK, HUGE_PAGE) + HUGE_PAGE, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(pages, np.uint8)
    return raw[-raw.ctypes.data % HUGE_PAGE :][:size]


def padded_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new array that starts on a cache line and has slack behind it."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + 64 + SLACK, np.uint8)
    return np.ndarray(shape, dtype, raw.data, -raw.ctypes.data % 64)


def safe_to_overread(array: np.ndarray) -> np.ndarray:
    """`array` if loads past its end stay within its last page, and otherwise a copy."""
    if -(array.ctypes.data + array.nbytes) % mmap.PAGESIZE >= SLACK:
        return array
    copy = padded_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


@dataclass(frozen=True, eq=False)
class Buffer:
    """Working memory in the arena or, if `local`, in each thread's own."""

    size: int
    local: bool = False

    def at(self, offset: int = 0) -> "Address":
        return Address(self, offset)


@dataclass(frozen=True, slots=True)
class Address:
    buffer: Buffer
    offset: int

    def __add__(self, offset: int) -> "Address":
        return Address(self.buffer, self.offset + offset)


@dataclass(frozen=True)
class Place:
    """Where a tensor lies: rows along its last axis, `pitch` bytes apart."""

    start: Address | int
    pitch: int
    by_columns: bool = False  # whether threads share out its channels, and not its rows

    @classmethod
    def local(cls, rows: range, pitch: int) -> "Place":
        """Room for these rows alone, which keep their numbers."""
        return cls(Buffer(len(rows) * pitch, local=True).at(-rows.start * pitch), pitch)


class Heap:
    """Weights and tables, one after another, so that fetching past one layer's begins on the next's."""

    BLOCK = 1 << 25  # only what is written becomes resident

    def __init__(self) -> None:
        self._blocks: list[np.ndarray] = []
        self._free = np.empty(0, np.uint8)
        self._kept: dict[bytes, int] = {}

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size >= len(self._free):
            self._free = allocate(max(size, self.BLOCK))
            self._blocks.append(self._free)
        array, self._free = self._free[:size], self._free[round_up(size, 64) :]
        return array.view(dtype).reshape(shape)

    def keep(self, values: ArrayLike, dtype: DTypeLike | None = None) -> int:
        """The address of a copy. Equal arrays share one, and so share its place in the caches."""
        array = np.ascontiguousarray(values, dtype)
        key = hashlib.sha256(array.data).digest()
        if key not in self._kept:
            copy = self.zeros(array.shape, array.dtype)
            copy[...] = array
            self._kept[key] = copy.ctypes.data
        return self._kept[key]
