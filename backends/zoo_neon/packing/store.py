"""Finds packed weights in the model's other blocks or in the cache on disk, and packs those that are in neither."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any
from weakref import WeakSet

from zoo.backend import cache
from zoo.graph import Tensor
from zoo_neon.packing.block import Block, BlockBuilder, Record

FEWEST_CACHED_BYTES = 1 << 18  # less is packed as quickly as it is found


class WeightStore:
    """One region's packed weights.

    A record is known by its function and all of its arguments, and a constant by its digest. So whichever block one is
    found in, it is the one that packing would give.
    """

    def __init__(self, cache_key: Callable[[], bytes | None], shared: WeakSet[Block]) -> None:
        """`shared` has the blocks of the model's other regions and sizes, for as long as one of those uses them."""
        self._cache_key, self._shared = cache_key, shared
        self.blocks: list[Block] = []  # those that this region uses
        self._builder: BlockBuilder | None = None
        self._found_records = 0

    def get(self, pack: Callable[..., Record], *arguments: Any) -> tuple[Block, Record]:
        """The record that `pack(*arguments)` gives, with offsets for its arrays, and the block that they lie in."""
        key = (pack.__name__, _identity(arguments))
        block = self._find(key)
        if block:
            self._found_records += 1
        else:
            self._builder = self._builder or BlockBuilder()
            self._builder.add(key, pack(*arguments))
            block = self._builder.block
        if block not in self.blocks:
            self.blocks.append(block)
        return block, block.records[key]

    def finish(self) -> None:
        """Gives the block that is being packed its memory."""
        builder, self._builder = self._builder, None
        if builder:
            if self._is_worth_caching(builder) and self.key and builder.store(self.key):
                self.cached = builder.block
            else:
                builder.keep_in_memory()
        self._shared.update(self.blocks)

    @cached_property
    def key(self) -> bytes | None:
        """Of its entry in the cache. It is worked out only when the model's other blocks lack something."""
        return self._cache_key()

    @cached_property
    def cached(self) -> Block | None:
        entry = cache.find(self.key) if self.key else None
        return Block(entry.data, entry.header) if entry else None

    def _find(self, key: Hashable) -> Block | None:
        for block in self.blocks:
            if key in block.records:
                return block
        for block in self._shared:
            if key in block.records:
                return block
        return self.cached if self.cached and key in self.cached.records else None

    def _is_worth_caching(self, builder: BlockBuilder) -> bool:
        """Not if it holds only the few constants that differ with the input's size."""
        is_most = len(builder.block.records) > self._found_records
        return builder.size >= FEWEST_CACHED_BYTES and is_most and not self.cached


def _identity(argument: Any) -> Hashable:
    if isinstance(argument, Tensor):
        return argument.digest
    return tuple(map(_identity, argument)) if isinstance(argument, tuple) else argument
