"""The process's one pool of workers. They spin briefly inside the driver between jobs, and then sleep here."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from zoo_neon.contracts.driver import Driver
from zoo_neon.runtime import native


class _Worker(threading.Thread):
    def __init__(self, drive: Callable[..., None], mailbox: np.ndarray, number: int) -> None:
        super().__init__(name=f"zoo-neon-{number}", daemon=True)
        self.drive, self.mailbox, self.number = drive, mailbox, number
        self.retired = False
        self.bell = threading.Lock()  # released to ring it; unlike an event, that costs the caller next to nothing
        self.start()

    def ring(self) -> None:
        if self.bell.locked():
            self.bell.release()

    def run(self) -> None:
        while self.bell.acquire() and not self.retired:
            self.drive(self.mailbox.ctypes.data, 0, self.number, 0, 0)


class Pool:
    """Lives for as long as a model holds it."""

    def __init__(self) -> None:
        self._drive = native.function(Driver(), arguments=5)
        self._workers: list[_Worker] = []
        self.reset()
        weakref.finalize(self, _retire, self._workers).atexit = False

    def reset(self) -> None:
        self._workers.clear()
        self._busy = threading.Lock()
        self._mailbox = np.zeros(32, np.int64)
        self._mailbox_address = self._mailbox.ctypes.data

    def run(self, job: int, threads: int, first_stage: int, stop_stage: int) -> None:
        """While another model has the workers, the calling thread does the job alone."""
        if threads == 1 or self._busy.locked():
            self._drive(0, job, 0, first_stage, stop_stage)
            return
        with self._busy:
            while len(self._workers) < threads - 1:
                self._workers.append(_Worker(self._drive, self._mailbox, len(self._workers) + 1))
            for worker in self._workers[: threads - 1]:
                worker.ring()
            self._drive(self._mailbox_address, job, 0, first_stage, stop_stage)


def _retire(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.retired = True
        worker.ring()
    for worker in workers:
        with suppress(RuntimeError):  # the garbage collector may be running on that very worker
            worker.join()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def shared_pool() -> Pool:
    pool = next(iter(_pools), None) or Pool()
    _pools.add(pool)
    return pool


def _forget_workers() -> None:
    for pool in _pools:
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
