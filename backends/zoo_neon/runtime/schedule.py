"""A whole run as relocatable integers, and what fills in their addresses and runs them."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo_neon.contracts.driver import Job
from zoo_neon.runtime import native
from zoo_neon.runtime.memory import Workspace, allocate
from zoo_neon.runtime.pool import shared_pool

# What an integer is an offset from. After these come each of the kernels, the blocks of weights and the ends.
NOTHING, INTEGERS, CONSTANTS, WORKSPACE, FIRST_KERNEL = range(5)
_PATCHES = Job._fields.index("patches")  # and then their count


class Schedule(NamedTuple):
    """Its first stage writes the indirection tables, which last until another schedule uses the workspace."""

    integers: np.ndarray  # a `Job`, then its tables and the kernels' arguments
    bases: np.ndarray  # what each of those is an offset from
    constants: bytes
    kernels: Sequence[str]  # their symbols
    ends: int  # the number of the caller's arrays
    workspace_bytes: int
    threads: int
    step_starts: Sequence[int]  # the first stage of each step, and then the number of stages


class Runner:
    """A schedule in this process's memory, where its kernels must be already."""

    def __init__(self, schedule: Schedule, blocks: Sequence[np.ndarray], workspace: Workspace) -> None:
        self.schedule, self._blocks, self._workspace = schedule, blocks, workspace
        self._pool = shared_pool()
        self._token = object()
        self._integers = np.empty_like(schedule.integers)
        self._job = self._integers.ctypes.data
        self._constants = allocate(len(schedule.constants))
        self._constants[:] = np.frombuffer(schedule.constants, np.uint8)
        weights = [block.ctypes.data for block in blocks]
        fixed = [0, self._job, self._constants.ctypes.data, 0, *map(native.address, schedule.kernels), *weights]
        self._addresses = np.array(fixed + [0] * schedule.ends, np.int64)
        self._ends = (ctypes.c_int64 * schedule.ends)()
        fields = np.flatnonzero(schedule.bases >= len(fixed))
        ends = ctypes.addressof(self._ends) + 8 * (schedule.bases[fields] - len(fixed)).astype(np.int64)
        self._patches = np.column_stack([self._job + 8 * fields, ends, schedule.integers[fields]])  # each a `Patch`

    def attach(self, ends: Sequence[int]) -> None:
        """Before each run, with the addresses of the caller's arrays. Those must be held until it ends."""
        if self._workspace.user is not self._token:
            self._workspace.user = None
            self._addresses[WORKSPACE] = self._workspace.reserve(self.schedule.workspace_bytes)
            np.add(self.schedule.integers, self._addresses[self.schedule.bases], out=self._integers)
            self._integers[_PATCHES : _PATCHES + 2] = self._patches.ctypes.data, len(self._patches)
            self.run(0, 1)
            self._workspace.user = self._token
        self._ends[:] = list(ends)

    def run(self, first_stage: int, stop_stage: int) -> None:
        self._pool.run(self._job, self.schedule.threads, first_stage, stop_stage)
