"""One contestant's process. It answers each line of its standard input with one of JSON.

zoo's timing code is imported late, so that it is no part of a peer's start.
"""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np

from benchmarking.contestants import CONTESTANTS, Call, Job, channels_first

WARM_UP_SECONDS = 0.2


class Worker:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.contestant = CONTESTANTS[job.contestant](job)
        if job.measure != "call":
            self.contestant.classify(job.photos[0])

    def memory(self) -> float | None:
        """Peak resident MB. `ru_maxrss` would count the process that started this one."""
        status = Path("/proc/self/status")
        found = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
        return int(found[1]) / 1024 if found else None

    def warm_up(self) -> dict[str, object]:
        """Chooses the fastest way to run, and measures its error."""
        from zoo.cli.tools.timing import in_batches

        inputs = self._read(self.job.inputs)
        if self.job.integers:
            inputs = list(map(_stored, inputs, self.job.integers["inputs"]))
        batches = in_batches(zip(*(x[:, None] for x in inputs), strict=True), self.job.batch)
        trials = {name: self._try(call, batches) for name, call in self.contestant.ways.items()}
        way = min(trials, key=trials.__getitem__)
        if self.job.measure == "call":
            self.call, self.arguments = self.contestant.ways[way], cycle(batches)
        else:
            self.call, self.arguments = self.contestant.classify, cycle(zip(self.job.photos))
        return {"way": way, "error": trials[way][1]}

    def round(self, seconds: float) -> list[float]:
        from zoo.cli.tools.timing import time_calls

        return time_calls(self.call, self.arguments, seconds)

    def _try(self, call: Call, batches: Sequence[Sequence[np.ndarray]]) -> tuple[float, float]:
        """Its time and its error."""
        from zoo.cli.tools.timing import time_calls

        start = time.perf_counter()
        outputs = call(*batches[0])
        seconds = time.perf_counter() - start
        if seconds < 1:  # a longer call has warmed itself up
            seconds = median(time_calls(call, cycle(batches), WARM_UP_SECONDS))
        if self.job.integers:
            outputs = list(map(_real, outputs, self.job.integers["outputs"]))
        return seconds, _error(outputs, self._read(self.job.expected))

    def _read(self, path: str) -> list[np.ndarray]:
        with np.load(path) as arrays:
            return [channels_first(x) if self.job.channels_first else x for x in arrays.values()]


def _stored(x: np.ndarray, port: tuple[str, float, int]) -> np.ndarray:
    dtype, scale, offset = port
    return np.clip(np.rint(x / scale) + offset, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype) if scale else x


def _real(x: np.ndarray, port: tuple[str, float, int]) -> np.ndarray:
    _, scale, offset = port
    return (x.astype(np.float32) - offset) * scale if scale else x


def _error(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst output's relative L2 error, on the first item of the batch."""
    pairs = [(x[0].ravel(), y[0].astype(np.float64).ravel()) for x, y in zip(outputs, expected, strict=True)]
    return float(np.max([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs]))


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # runtimes print
    worker = Worker(Job(**json.loads(sys.stdin.readline())))
    print("null", file=replies)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=replies)


if __name__ == "__main__":
    main()
