"""Kernel calls, and how they are shared among threads."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from zoo.backend import ceil_div
from zoo_neon.planning.addresses import Address

USUAL_TASK_CYCLES = 600_000
FEWEST_TASK_CYCLES = 4000  # less is not worth handing to another core
FEWEST_TASKS_PER_THREAD, MOST_TASKS_PER_THREAD = 2, 8


class Call(NamedTuple):
    kernel: Address
    arguments: tuple[Any, ...]  # nested integers and addresses; calls that share one object are quicker to plan
    rows: range
    columns: range
    block: int = 0  # if not 0, the kernel is called for this many rows at a time
    # Tasks with one object as their first call have the same opening calls, which a thread makes once for them all.
    opens: bool = False


Task = list[Call]  # run in order by one thread
Stage = list[Task]  # run in any order, by any threads


def task_count(cycles: float, threads: int) -> int:
    """Several for each thread, so that quick cores can take work from slow ones, but none too small to pay."""
    if threads == 1 or cycles < FEWEST_TASKS_PER_THREAD * threads * FEWEST_TASK_CYCLES:
        return max(1, min(threads, int(cycles / FEWEST_TASK_CYCLES)))
    per_thread = int(cycles / threads / USUAL_TASK_CYCLES)
    return threads * max(FEWEST_TASKS_PER_THREAD, min(MOST_TASKS_PER_THREAD, per_thread))


def side_by_side(stages: Iterable[Stage]) -> Stage:
    """One stage, in which each thread's share covers about the same rows of every part."""
    placed = [((index + 0.5) / len(stage), task) for stage in stages for index, task in enumerate(stage)]
    placed.sort(key=lambda pair: pair[0])
    return [task for _, task in placed]


def split(whole: range, parts: int, unit: int = 1) -> list[range]:
    """At most `parts` nearly equal runs, each but the last a multiple of `unit` long."""
    units = ceil_div(len(whole), unit)
    parts = min(parts, units)
    if parts <= 1:
        return [whole]
    starts = [whole.start + units * part // parts * unit for part in range(parts)]
    return list(map(range, starts, [*starts[1:], whole.stop]))
