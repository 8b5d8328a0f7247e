"""Lays out memory, and flattens stages of calls into the integers that the driver walks."""

import mmap
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from zoo.backend import ceil_div, plan_arena, round_up
from zoo_neon.contracts import LOCAL, SLACK, flatten
from zoo_neon.contracts.driver import CallEntry, Job
from zoo_neon.planning.addresses import OFFSET_BITS, Address, AddressSpace, buffers_and_offsets
from zoo_neon.planning.arena import plan_by_size
from zoo_neon.planning.context import Context
from zoo_neon.planning.tasks import Stage
from zoo_neon.runtime import native
from zoo_neon.runtime.memory import ALIGNMENT
from zoo_neon.runtime.schedule import CONSTANTS, FIRST_KERNEL, INTEGERS, NOTHING, WORKSPACE, Schedule

COUNTER_ALIGNMENT = 2 * ALIGNMENT  # cache lines are prefetched in pairs, and each thread's counters need their own


def link(steps: Sequence[Sequence[Stage]], context: Context, weight_bytes: int) -> Schedule:
    space = context.space
    stages = [context.tables.stage(), *chain(*steps)]
    threads = max(1, min(context.threads, max(map(len, stages))))  # more would only be woken to wait
    own, maps, counters, local = space.new(), space.new(), space.new(), space.new()

    # The job comes first, then the arguments, and then the job's tables.
    integers = [0] * len(Job._fields)
    calls: list[int] = []
    tasks: list[int] = []
    argument_starts = [len(integers)]
    for stage in stages:
        known: dict[int, Address] = {}
        for task in stage:
            tasks += len(calls) // len(CallEntry._fields), known.setdefault(id(task[0]), len(tasks))
            for kernel, arguments, rows, columns, block, opens in task:
                if id(arguments) not in known:
                    known[id(arguments)] = own + 8 * len(integers)
                    flatten(arguments, integers)
                address = known[id(arguments)]
                calls += kernel, address, rows.start, rows.stop, columns.start, columns.stop, block or len(rows), opens
        argument_starts.append(len(integers))
    tasks += len(calls) // len(CallEntry._fields), 0

    def append(table: list[int]) -> Address:
        integers.extend(table)
        return own + 8 * (len(integers) - len(table))

    tables = append([0, *accumulate(map(len, stages))]), append(tasks), append(calls)

    local_offsets, local_bytes = _lay_out_local(space)
    counters_pitch = round_up(8 * len(stages), COUNTER_ALIGNMENT)
    integers[: len(Job._fields)] = Job(*tables, threads, counters, counters_pitch, local, local_bytes)
    buffers, offsets = buffers_and_offsets(np.array(integers, np.int64))

    uses = _maps_used(space, buffers, argument_starts)
    arena = plan_arena(space.maps, uses) if context.any_size else plan_by_size(space.maps, uses, weight_bytes)
    sizes = {
        maps: arena.size + SLACK,
        local: threads * local_bytes,
        space.tables_start: space.table_bytes + SLACK,
        counters: (threads + 1) * counters_pitch,
    }
    workspace = plan_arena(sizes, [sizes], mmap.PAGESIZE)

    # What each buffer is an offset from, and how far.
    homes = {0: (NOTHING, 0), own: (INTEGERS, 0), space.constants_start: (CONSTANTS, 0)}
    homes |= {buffer: (WORKSPACE, workspace.offsets[buffer]) for buffer in (local, space.tables_start, counters)}
    homes |= {buffer: (WORKSPACE, workspace.offsets[maps] + offset) for buffer, offset in arena.offsets.items()}
    homes |= {buffer: (NOTHING, LOCAL + offset) for buffer, offset in local_offsets.items()}
    for element, buffer in space.fills.items():
        filled = space.constant(element * ceil_div(space.fill_sizes[buffer], len(element)))
        homes[buffer] = CONSTANTS, filled - space.constants_start
    for base, buffer in enumerate([*space.kernels.values(), *space.blocks.values(), *space.ends], FIRST_KERNEL):
        homes[buffer] = base, 0
    bases, starts = np.zeros((2, (space.last >> OFFSET_BITS) + 1), np.int64)
    numbers = [buffer >> OFFSET_BITS for buffer in homes]
    bases[numbers], starts[numbers] = zip(*homes.values(), strict=True)

    return Schedule(
        integers=offsets + starts[buffers],
        bases=bases.astype(np.int32)[buffers],
        constants=bytes(space.constants),
        kernels=native.load(list(space.kernels)),
        ends=len(space.ends),
        workspace_bytes=workspace.size,
        threads=threads,
        step_starts=list(accumulate(map(len, steps), initial=1)),
    )


def _lay_out_local(space: AddressSpace) -> tuple[dict[Address, int], int]:
    """Each step's buffers lie side by side. Gives their offsets, and the bytes that each thread needs."""
    offsets, most = {space.discard: 0}, SLACK
    for scope in space.local_scopes:
        end = round_up(SLACK, ALIGNMENT)
        for buffer in scope.values():
            offsets[buffer] = end
            end += round_up(space.local_sizes[buffer], ALIGNMENT)
        most = max(most, end)
    return offsets, round_up(most + SLACK, mmap.PAGESIZE)


def _maps_used(space: AddressSpace, buffers: np.ndarray, stage_starts: Sequence[int]) -> list[list[Address]]:
    """Those that each stage's arguments point into."""
    is_map = np.zeros((space.last >> OFFSET_BITS) + 1, bool)
    is_map[[buffer >> OFFSET_BITS for buffer in space.maps]] = True
    fields = np.flatnonzero(is_map[buffers])
    maps = (buffers[fields] << OFFSET_BITS).tolist()
    return [maps[first:stop] for first, stop in pairwise(np.searchsorted(fields, stage_starts).tolist())]
