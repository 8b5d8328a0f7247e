"""Addresses in buffers that have yet to be placed.

An address is a plain integer, so adding to one costs nothing: its buffer's number is in the high bits, and an offset,
which may be negative, in the low ones. Buffer 0 is no buffer, so every other argument of a kernel stands for itself.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from zoo.backend import round_up
from zoo_neon.contracts import Spec
from zoo_neon.packing.block import Block
from zoo_neon.runtime.memory import ALIGNMENT

Address = int

OFFSET_BITS = 40
_NEXT_BUFFER = 1 << OFFSET_BITS


class Place(NamedTuple):
    """Where a tensor lies: rows along its last axis, `pitch` bytes apart."""

    start: Address
    pitch: int
    by_columns: bool = False  # whether threads share out its channels, and not its rows

    def after(self, rows: int) -> "Place":
        return Place(self.start + rows * self.pitch, self.pitch, self.by_columns)


NOWHERE = Place(0, 0)


def buffer_of(address: Address) -> Address:
    """The start of the buffer that it points into."""
    return (address + _NEXT_BUFFER // 2) >> OFFSET_BITS << OFFSET_BITS


def buffers_and_offsets(addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The buffers are given by number."""
    buffers = (addresses + _NEXT_BUFFER // 2) >> OFFSET_BITS
    return buffers, addresses - (buffers << OFFSET_BITS)


class AddressSpace:
    """Hands out one schedule's addresses, and remembers what is to lie at each."""

    def __init__(self) -> None:
        self.last = 0
        self.maps: dict[Address, int] = {}  # each one's size
        self.ends: list[Address] = []
        self.kernels: dict[Spec, Address] = {}
        self.blocks: dict[Block, Address] = {}
        self.local_scopes: list[dict[Hashable, Address]] = []
        self.local_sizes: dict[Address, int] = {}
        self.fills: dict[bytes, Address] = {}
        self.fill_sizes: dict[Address, int] = {}
        self.constants, self.constants_start = bytearray(), self.new()
        self._constant_addresses: dict[bytes, Address] = {}
        self.table_bytes, self.tables_start = 0, self.new()
        self.discard = self.new()  # a tile's row of each thread's own memory, which nothing reads

    def new(self) -> Address:
        self.last += _NEXT_BUFFER
        return self.last

    def map(self, size: int) -> Address:
        """In the arena. It lasts from the first stage whose arguments point into it through the last."""
        address = self.new()
        self.maps[address] = size
        return address

    def end(self) -> Address:
        """The caller's next array."""
        self.ends.append(self.new())
        return self.ends[-1]

    def table(self, size: int) -> Address:
        """For a table that the schedule's first stage writes."""
        address = self.tables_start + self.table_bytes
        self.table_bytes += round_up(size, ALIGNMENT)
        return address

    def begin_step(self) -> None:
        self.local_scopes.append({})

    def local(self, name: Hashable, size: int) -> Address:
        """In each thread's own memory. Within a step, a name is one buffer, of the largest size asked for."""
        scope = self.local_scopes[-1]
        return self._grown(scope, self.local_sizes, name, size)

    def constant(self, data: bytes) -> Address:
        """Equal ones share their memory, and so their place in the caches. Weights are packed instead."""
        if data not in self._constant_addresses:
            self._constant_addresses[data] = self.constants_start + len(self.constants)
            self.constants += data.ljust(round_up(len(data), ALIGNMENT), b"\0")
        return self._constant_addresses[data]

    def filled(self, element: bytes, size: int) -> Address:
        """A constant of at least `size` bytes that repeats `element`."""
        return self._grown(self.fills, self.fill_sizes, element, size)

    def kernel(self, spec: Spec) -> Address:
        """Each one that is asked for is compiled, whether or not a call uses it."""
        return self.kernels.get(spec) or self.kernels.setdefault(spec, self.new())

    def block(self, block: Block) -> Address:
        return self.blocks.get(block) or self.blocks.setdefault(block, self.new())

    def _grown(self, addresses: dict, sizes: dict[Address, int], name: Hashable, size: int) -> Address:
        address = addresses.get(name) or addresses.setdefault(name, self.new())
        if size >= sizes.get(address, 0):
            sizes[address] = size
        return address
