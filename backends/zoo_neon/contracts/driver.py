"""The loop that runs a whole schedule, and the tables of integers that it walks."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec


@dataclass(frozen=True)
class Driver(Spec):
    """Takes a mailbox, a `Job`, a thread's number and a range of stages. Thread 0 posts the job; the others help."""

    source = "driver:driver"


class Job(NamedTuple):
    stages: Pointer  # each stage's first task, and then the number of tasks
    tasks: Pointer  # a `TaskEntry` for each, and one more to end the last
    calls: Pointer  # a `CallEntry` for each
    threads: int
    counters: Pointer  # (threads + 1, stages): tasks taken from each thread's share, and then tasks done
    counters_pitch: int
    local: Pointer
    local_bytes: int  # for each thread
    patches: Pointer = 0  # a `Patch` for each
    patch_count: int = 0


class Patch(NamedTuple):
    """An argument that points into one of the caller's arrays, which may be elsewhere in each run."""

    argument: Pointer
    array: Pointer  # where its address is
    offset: int


class TaskEntry(NamedTuple):
    first_call: int
    opening: int  # the same number for tasks that begin with the same call


class CallEntry(NamedTuple):
    kernel: Pointer
    arguments: Pointer
    first_row: int
    stop_row: int
    first_column: int
    stop_column: int
    block: int  # the kernel is given this many rows at a time
    opens: int  # if not 0, it is left out when the thread's last task had the same opening
