"""Places a region's buffers in one block of memory, which they share when their lifetimes do not meet."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from zoo import limits

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Arena(Generic[Key]):
    offsets: Mapping[Key, int]
    size: int


def plan_arena(sizes: Mapping[Key, int], steps: Iterable[Iterable[Key]], alignment: int = 64) -> Arena[Key]:
    """`steps` lists the buffers that each step touches. A buffer lives from its first step through its last."""
    touched = [[key for key in dict.fromkeys(step) if key in sizes] for step in steps]
    last_use = {key: index for index, keys in enumerate(touched) for key in keys}
    offsets: dict[Key, int] = {}
    live: dict[Key, range] = {}
    size = 0
    for index, keys in enumerate(touched):
        for key in keys:
            if key not in offsets:
                length = -(-sizes[key] // alignment) * alignment
                offsets[key] = _first_gap(live.values(), length)
                live[key] = range(offsets[key], offsets[key] + length)
                size = max(size, live[key].stop)
        live = {key: span for key, span in live.items() if last_use[key] > index}
    limits.enforce("The model's working memory", size, limits.ARENA_BYTES, "bytes")
    return Arena(offsets, size)


def _first_gap(taken: Iterable[range], length: int) -> int:
    """The lowest that fits, since low addresses were used last and are the likeliest to be in cache."""
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if span.start - start >= length:
            break
        start = span.stop
    return start
