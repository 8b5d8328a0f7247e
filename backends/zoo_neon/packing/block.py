"""Packed arrays end to end, known by their offsets, so that the whole can lie anywhere."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from zoo.backend import round_up
from zoo_neon.contracts import SLACK
from zoo_neon.runtime.memory import ALIGNMENT, allocate

Packed = Any  # an array as it is packed, an `Offset` in a block, and an `Address` in a plan
Record = tuple[Any, ...]

_CHUNK_BYTES = 1 << 25  # only what is written becomes resident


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

    def __init__(self, records: dict[Hashable, Record], data: np.ndarray) -> None:
        self.records, self.data = records, data


class BlockBuilder:
    """Fills a block, whose size is not known until the end. Until then it lies in chunks that are quick to free."""

    def __init__(self) -> None:
        self.block = Block({}, np.empty(0, np.uint8))
        self.size = 0
        self._parts: list[np.ndarray] = []
        self._free = np.empty(0, np.uint8)

    def add(self, key: Hashable, record: Record) -> None:
        self.block.records[key] = convert(record, np.ndarray, self._append)

    def parts(self) -> list[np.ndarray]:
        return [*self._parts, np.zeros(SLACK, np.uint8)]

    def finish(self, data: np.ndarray | None = None) -> None:
        """`data` is a copy of the `parts`, if there is one already."""
        if data is None:
            data, end = allocate(self.size), self.size
            while self._parts:
                part = self._parts.pop()
                data[end - len(part) : end] = part
                end -= len(part)
        self.block.data = data
        self._parts, self._free = [], np.empty(0, np.uint8)

    def _append(self, array: np.ndarray) -> Offset:
        offset, size = Offset(self.size), round_up(array.nbytes, ALIGNMENT)
        if size > len(self._free):
            self._free = allocate(max(size, min(self.size, _CHUNK_BYTES)))
        part, self._free = self._free[:size], self._free[size:]
        part[: array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
        self._parts.append(part)
        self.size += size
        return offset
