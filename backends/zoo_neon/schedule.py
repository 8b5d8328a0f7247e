"""Turns kernel calls into the tables of integers that the driver walks."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from zoo.backend import plan_arena
from zoo_neon import native
from zoo_neon.kernels.contracts import LOCAL, SLACK, Job, Spec
from zoo_neon.memory import Address, Buffer, allocate, round_up


class Call(NamedTuple):
    kernel: Spec
    arguments: tuple[Any, ...]  # nested integers, addresses and specs
    rows: range
    columns: range


Task = list[Call]  # run in order by one thread
Stage = list[Task]  # run in any order, by any threads


class Schedule:
    """`inputs` are written before the first stage, and `outputs` are read after the last."""

    def __init__(
        self, stages: Sequence[Stage], threads: int, inputs: Iterable[Buffer], outputs: Iterable[Buffer]
    ) -> None:
        tasks = [task for stage in stages for task in stage]
        calls = [call for task in tasks for call in task]
        fields = {id(call.arguments): call.arguments for call in calls}  # many calls share their arguments
        fields = {key: tuple(_flatten(arguments)) for key, arguments in fields.items()}
        buffers = {key: [x.buffer for x in flat if isinstance(x, Address)] for key, flat in fields.items()}

        def touched(run: Iterable[Call]) -> list[Buffer]:
            return [buffer for call in run for buffer in buffers[id(call.arguments)]]

        uses = [list(inputs), *(touched(call for task in stage for call in task) for stage in stages), list(outputs)]
        shared = plan_arena({x: x.size for use in uses for x in use if not x.local}, uses)
        local = plan_arena({x: x.size for use in uses for x in use if x.local}, [touched([call]) for call in calls])
        local_bytes = round_up(local.size + SLACK, 4096)
        self._offsets, self._arena = shared.offsets, allocate(round_up(shared.size, 4096) + threads * local_bytes)
        start = self._arena.ctypes.data

        named = (x for flat in fields.values() for x in flat if isinstance(x, Spec))
        kernels = native.addresses([*(call.kernel for call in calls), *named])

        def resolve(x: int | Address | Spec) -> int:
            if isinstance(x, Address):
                return x.offset + (
                    LOCAL + local.offsets[x.buffer] if x.buffer.local else start + shared.offsets[x.buffer]
                )
            return kernels[x] if isinstance(x, Spec) else x

        self._tables: list[np.ndarray] = []
        arguments = self._keep([resolve(x) for flat in fields.values() for x in flat])
        where = dict(
            zip(fields, accumulate((8 * len(flat) for flat in fields.values()), initial=arguments), strict=False)
        )
        rows = [(kernels[k], where[id(a)], r.start, r.stop, c.start, c.stop) for k, a, r, c in calls]
        counters = round_up(len(stages), 16)  # each thread's are in cache lines of their own
        job = Job(
            stages=self._keep([0, *accumulate(map(len, stages))]),
            tasks=self._keep([0, *accumulate(map(len, tasks))]),
            calls=self._keep(rows),
            threads=threads,
            counters=round_up(self._keep([0] * (counters * (threads + 1) + 16)), 128),
            counters_pitch=8 * counters,
            local=start + round_up(shared.size, 4096),
            local_bytes=local_bytes,
        )
        self.job = self._keep(job)

    def bytes_of(self, buffer: Buffer) -> np.ndarray:
        return self._arena[self._offsets[buffer] :][: buffer.size]

    def _keep(self, integers: Sequence[Any]) -> int:
        self._tables.append(np.array(integers, np.int64))
        return self._tables[-1].ctypes.data


def _flatten(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _flatten(argument)
        else:
            yield argument
