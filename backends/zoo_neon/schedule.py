"""Turns kernel calls into the tables of integers that the driver walks."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from zoo.backend import Arena, plan_arena
from zoo_neon import native
from zoo_neon.kernels.contracts import LOCAL, SLACK, Job, Spec
from zoo_neon.memory import Address, Buffer, allocate, round_up

SPARE_BYTES = 1 << 25  # the most that the arena may grow for the sake of speed


class Call(NamedTuple):
    kernel: Spec
    arguments: tuple[Any, ...]  # nested integers, addresses and specs
    rows: range
    columns: range


Task = list[Call]  # run in order by one thread; tasks may share a first `Call`, which each thread then makes once
Stage = list[Task]  # run in any order, by any threads


class Schedule:
    """The buffers in `ends` are the caller's: `attach` an array to each before every run."""

    def __init__(self, stages: Sequence[Stage], threads: int, ends: Sequence[Buffer]) -> None:
        self.threads = threads = min(threads, max(map(len, stages), default=1))  # more would only be woken to wait
        tasks = list(chain(*stages))
        calls = list(chain(*tasks))
        distinct = {id(call.arguments): call.arguments for call in calls}  # many calls share theirs
        flat = {key: list(flatten(arguments)) for key, arguments in distinct.items()}
        fields = list(chain(*flat.values()))
        buffers = {key: {x.buffer: None for x in some if isinstance(x, Address)} for key, some in flat.items()}
        mentions: dict[Buffer, list[int]] = {end: [] for end in ends}

        def touched(run: Iterable[Call], local: bool) -> list[Buffer]:
            return [x for call in run for x in buffers[id(call.arguments)] if x.local == local and x not in mentions]

        shared = _plan_by_size([touched(chain(*stage), local=False) for stage in stages])
        local_uses = [touched([call], local=True) for call in calls]
        local = plan_arena({x: x.size for x in chain(*local_uses)}, local_uses)
        shared_bytes, local_bytes = (round_up(arena.size + SLACK, mmap.PAGESIZE) for arena in (shared, local))
        self._memory = [allocate(shared_bytes + threads * local_bytes)]
        start = self._memory[0].ctypes.data
        starts = {x: start + offset for x, offset in shared.offsets.items()} | dict.fromkeys(ends, 0)
        starts |= {x: LOCAL + offset for x, offset in local.offsets.items()}
        kernels = native.addresses([*(call.kernel for call in calls), *(x for x in fields if isinstance(x, Spec))])

        def resolve(x: int | Address | Spec) -> int:
            return starts[x.buffer] + x.offset if isinstance(x, Address) else kernels[x] if isinstance(x, Spec) else x

        first_argument = self._keep([resolve(x) for x in fields])
        self._arguments = self._memory[-1]
        for index, x in enumerate(fields):
            if isinstance(x, Address) and x.buffer in mentions:
                mentions[x.buffer].append(index)
        self._mentions = [(np.array(mentions[end], int), self._arguments[mentions[end]]) for end in ends]
        where = dict(zip(flat, accumulate((8 * len(x) for x in flat.values()), initial=first_argument), strict=False))
        counters = round_up(len(stages), 16)  # each thread's are in cache lines of their own
        job = Job(
            stages=self._keep([0, *accumulate(map(len, stages))]),
            tasks=self._keep(
                [*zip(accumulate(map(len, tasks), initial=0), [*(id(task[0]) for task in tasks), 0], strict=True)]
            ),
            calls=self._keep([(kernels[k], where[id(a)], r.start, r.stop, c.start, c.stop) for k, a, r, c in calls]),
            threads=threads,
            counters=round_up(self._keep([0] * (counters * (threads + 1) + 16)), 128),
            counters_pitch=8 * counters,
            local=start + shared_bytes,
            local_bytes=local_bytes,
        )
        self.job = self._keep(job)

    def attach(self, addresses: Iterable[int]) -> None:
        for (indices, offsets), address in zip(self._mentions, addresses, strict=True):
            self._arguments[indices] = offsets + address

    def _keep(self, integers: Sequence[Any]) -> int:
        self._memory.append(np.array(integers, np.int64))
        return self._memory[-1].ctypes.data


def _plan_by_size(uses: Sequence[Sequence[Buffer]]) -> Arena[Buffer]:
    """Only buffers of one size share memory. Threads split those alike, so each keeps writing lines that it owns."""
    packed = plan_arena({buffer: buffer.size for buffer in chain(*uses)}, uses)
    kinds: dict[int, dict[int, list[Buffer]]] = {}
    for stage, buffers in enumerate(uses):
        for buffer in buffers:
            kinds.setdefault(buffer.size, {}).setdefault(stage, []).append(buffer)
    offsets: dict[Buffer, int] = {}
    total = 0
    for size, stages in kinds.items():
        part = plan_arena(dict.fromkeys(chain(*stages.values()), size), stages.values())
        offsets |= {buffer: total + offset for buffer, offset in part.offsets.items()}
        total += part.size
        if total > packed.size + SPARE_BYTES:
            return packed
    return Arena(offsets, total)


def flatten(arguments: tuple[Any, ...]) -> Iterator[Any]:
    """Nested arguments in the order that a kernel reads them."""
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from flatten(argument)
        else:
            yield argument
