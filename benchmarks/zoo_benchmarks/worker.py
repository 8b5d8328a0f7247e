"""One contestant's process. It answers each line of its standard input with one of JSON.

zoo's timing code is imported late, so that it is no part of a peer's start.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from zoo_benchmarks.cases import FIXED_ROUNDS, NEW_SIZES, RAPIDOCR
from zoo_benchmarks.contestants import CONTESTANTS, Call
from zoo_benchmarks.inputs import channels_first, new_sizes
from zoo_benchmarks.job import Job, Port

WARM_UP_SECONDS = 0.2
SMALLEST_OUTPUT = 1e-3  # as a root mean square. An output of nearly nothing is judged as if it were this large.


class Worker:
    call: Callable[..., object]
    arguments: Iterator[Sequence[Any]]

    def __init__(self, job: Job) -> None:
        self.job = job
        self.contestant = CONTESTANTS[job.contestant](job)
        if job.measure == "photo" or ("start" in job.measure and job.recipe):
            self.contestant.classify(job.photos[0])
        elif "start" in job.measure:
            next(iter(self.contestant.ways.values()))(*self._inputs())

    def memory(self) -> float | None:
        """Peak resident MB. `ru_maxrss` would count the process that started this one."""
        status = Path("/proc/self/status")
        found = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
        return int(found[1]) / 1024 if found else None

    def warm_up(self) -> dict[str, object]:
        """Chooses the fastest way to run, and measures its error."""
        from zoo.cli.tools.timing import in_batches

        batches = [
            list(map(self.contestant.upload, batch))
            for batch in in_batches(zip(*(x[:, None] for x in self._inputs()), strict=True), self.job.batch)
        ]
        trials = {name: self._try(call, batches) for name, call in self.contestant.ways.items()}
        way = min(trials, key=trials.__getitem__)
        self.call, self.arguments = self.contestant.ways[way], cycle(batches)
        if self.job.measure == "photo":
            self.call, self.arguments = self.contestant.classify, cycle(zip(self.job.photos))
        elif self.job.measure == "new-sizes":
            self.arguments = _at_new_sizes(batches[0][0])
        return {"way": way, "error": trials[way][1]}

    def round(self, seconds: float) -> list[float]:
        from zoo.cli.tools.timing import time_calls

        if self.job.measure == "new-sizes":
            return time_calls(self.call, self.arguments, seconds=0, at_least=NEW_SIZES // FIXED_ROUNDS)
        return time_calls(self.call, self.arguments, seconds)

    def _try(self, call: Call, batches: Sequence[Sequence[Any]]) -> tuple[float, float]:
        """Its time and its error."""
        from zoo.cli.tools.timing import time_calls

        outputs = list(map(self.contestant.download, call(*batches[0])))
        if self.job.output_ports:
            outputs = list(map(Port.real, self.job.output_ports, outputs))
        error = relative_error(outputs, self._read(self.job.expected))
        return median(time_calls(call, cycle(batches), WARM_UP_SECONDS)), error

    def _inputs(self) -> list[np.ndarray]:
        inputs = self._read(self.job.inputs)
        return list(map(Port.stored, self.job.input_ports, inputs)) if self.job.input_ports else inputs

    def _read(self, path: str) -> list[np.ndarray]:
        with np.load(path) as arrays:
            return [channels_first(x) if self.job.channels_first else x for x in arrays.values()]


def relative_error(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst output's relative L2 error, on the batch's first item. For class numbers, the share that differ."""
    errors = []
    for x, y in zip(outputs, expected, strict=True):
        found, wanted = np.ravel(x)[: y.size].astype(np.float64), y.ravel().astype(np.float64)
        if found.size < wanted.size:
            return float("inf")
        if not y.size:
            continue
        if y.dtype.kind == "i":
            errors.append(np.mean(found != wanted))
        else:
            errors.append(np.linalg.norm(found - wanted) / max(np.linalg.norm(wanted), SMALLEST_OUTPUT * y.size**0.5))
    return float(np.max(errors, initial=0))


def _at_new_sizes(x: np.ndarray) -> Iterator[tuple[np.ndarray]]:
    """An image, repeated or cut to each size."""
    first_axis = 2 if x.shape[1] <= 4 else 1
    for height, width in new_sizes(NEW_SIZES):
        yield (x.take(range(height), first_axis, mode="wrap").take(range(width), first_axis + 1, mode="wrap"),)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # runtimes print
    job = Job(**json.loads(sys.stdin.readline()))
    if job.model == RAPIDOCR:
        from zoo_benchmarks.ocr import OcrWorker
    worker = OcrWorker(job) if job.model == RAPIDOCR else Worker(job)
    print("null", file=replies)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=replies)


if __name__ == "__main__":
    main()
