"""Places a region's buffers in one block of memory, which they share when their lifetimes do not meet."""

import sys
from bisect import bisect
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from zoo import limits
from zoo.backend.integers import round_up

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Arena(Generic[Key]):
    offsets: Mapping[Key, int]
    size: int


def plan_arena(sizes: Mapping[Key, int], steps: Iterable[Iterable[Key]], alignment: int = 64) -> Arena[Key]:
    """`steps` lists the buffers that each step touches. A buffer lives from its first step through its last."""
    touched = [[key for key in dict.fromkeys(step) if key in sizes] for step in steps]
    last_use = {key: index for index, keys in enumerate(touched) for key in keys}
    spans: dict[Key, range] = {}
    free = [range(sys.maxsize)]  # in order, and no two adjoin
    for index, keys in enumerate(touched):
        for key in keys:
            if key not in spans:
                spans[key] = _take(free, round_up(sizes[key], alignment))
        for key in keys:
            if last_use[key] == index and spans[key]:
                _give_back(free, spans[key])
    size = max((span.stop for span in spans.values()), default=0)
    limits.enforce("The model's working memory", size, limits.ARENA_BYTES, "bytes")
    return Arena({key: span.start for key, span in spans.items()}, size)


def _take(free: list[range], length: int) -> range:
    """The lowest gap that fits, since low addresses were used last and are the likeliest to be in cache."""
    place, gap = next((place, gap) for place, gap in enumerate(free) if len(gap) >= length)
    free[place : place + 1] = [gap[length:]] if len(gap) > length else []
    return gap[:length]


def _give_back(free: list[range], span: range) -> None:
    place = bisect(free, span.start, key=lambda gap: gap.start)
    if free[place].start == span.stop:
        span = range(span.start, free.pop(place).stop)
    if place and free[place - 1].stop == span.start:
        place -= 1
        span = range(free.pop(place).start, span.stop)
    free.insert(place, span)
