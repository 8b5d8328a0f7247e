"""Packed arrays end to end, known by their offsets, so that the whole can lie anywhere."""

import pickle
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np

from zoo.backend import cache, round_up
from zoo_neon.contracts import SLACK
from zoo_neon.runtime.memory import ALIGNMENT, HUGE_PAGE, allocate

Packed = Any  # an array as it is packed, an `Offset` in a block, and an `Address` in a plan
Record = tuple[Any, ...]

_CHUNK_BYTES = 4 * HUGE_PAGE  # a file that is written in whole huge pages can be mapped in them


class Offset(int):
    """Of an array, in bytes from the start of its block."""


def convert(record: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """`record`, with `function` applied to each field that is a `kind`."""
    fields = []
    for field in record:
        if isinstance(field, kind):
            field = function(field)
        elif isinstance(field, tuple):
            field = convert(field, kind, function)
        fields.append(field)
    return record._make(fields)


class Block:
    """Arrays lie in the order of their use, so that prefetching past one layer's begins on the next's."""

    def __init__(self, data: np.ndarray, index: bytes = b"") -> None:
        """`index` is the pickled `records`, if the block is in the cache."""
        self.data, self.index = data, index

    @cached_property
    def records(self) -> dict[Hashable, Record]:
        return pickle.loads(self.index) if self.index else {}


class BlockBuilder:
    """Fills a block, whose size is not known until the end. Until then it lies in chunks that are quick to free."""

    def __init__(self) -> None:
        self.block = Block(np.empty(0, np.uint8))
        self.size = 0
        self._chunks: list[np.ndarray] = []

    def add(self, key: Hashable, record: Record) -> None:
        self.block.records[key] = convert(record, np.ndarray, self._append)

    def store(self, key: bytes) -> bool:
        """Moves the block into the cache, where other processes share its pages, if that can be done."""
        entry = cache.store(key, pickle.dumps(self.block.records), [*self._filled(), np.zeros(SLACK, np.uint8)])
        if entry:
            self.block.data, self.block.index = entry.data, entry.header
        return entry is not None

    def keep_in_memory(self) -> None:
        parts, self._chunks = self._filled(), []
        self.block.data = allocate(self.size)
        while parts:  # each is freed as soon as it is copied
            start = (len(parts) - 1) * _CHUNK_BYTES
            self.block.data[start : start + _CHUNK_BYTES] = parts.pop()

    def _filled(self) -> list[np.ndarray]:
        return [chunk[: self.size - index * _CHUNK_BYTES] for index, chunk in enumerate(self._chunks)]

    def _append(self, array: np.ndarray) -> Offset:
        offset, rest = Offset(self.size), np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        while len(rest):
            used = self.size % _CHUNK_BYTES
            if not used:
                self._chunks.append(allocate(_CHUNK_BYTES))
            part, rest = rest[: _CHUNK_BYTES - used], rest[_CHUNK_BYTES - used :]
            self._chunks[-1][used : used + len(part)] = part
            self.size += round_up(len(part), ALIGNMENT)
        return offset
