"""Runs the contestants of one row in turn, each in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import mean, median
from typing import Any, Self

from zoo.backend import home
from zoo_benchmarks.cases import FIXED_ROUNDS, Case
from zoo_benchmarks.job import Job, LeftOut
from zoo_benchmarks.ocr import OcrPreparation
from zoo_benchmarks.preparing import Preparation

ROUND_SECONDS = 0.25
FEWEST_ROUNDS = 3
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+bmi,+bmi2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


@dataclass
class Result:
    ms: float | None = None  # of a typical call or start
    calls: int = 0
    error: float | None = None
    way: str | None = None
    peak_mb: float | None = None  # at the first result of a start
    left_out: str | None = None


@dataclass
class Row:
    case: Case
    weights: str
    inputs: str
    threads: int
    results: dict[str, Result] = field(default_factory=dict)
    limit_ms: float | None = None  # the dense limit

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        peers = [result.ms for name, result in self.results.items() if name != "zoo" and result.ms]
        ours = self.results["zoo"].ms
        return min(peers) / ours if peers and ours else None


class Process:
    """A worker. It is frozen between its turns, since a pool that spins would slow the others. Windows cannot."""

    def __init__(self, job: Job, environment: Mapping[str, str]) -> None:
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed on exit
        self.process = subprocess.Popen(
            [sys.executable, "-m", "zoo_benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=environment,
            text=True,
        )
        print(json.dumps(asdict(job)), file=self.process.stdin, flush=True)

    def reply(self) -> Any:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            self._signal("SIGSTOP")
            return json.loads(line)
        self.log.seek(0)
        last_words = self.log.read().strip().rpartition("\n")[2]
        raise LeftOut(f"failed with status {self.process.wait()}: {last_words}")

    def ask(self, *request: object) -> Any:
        self._signal("SIGCONT")
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.reply()

    def _signal(self, name: str) -> None:
        if sys.platform != "win32":
            self.process.send_signal(signal.Signals[name])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        self.log.close()


def race(prepared: Preparation | OcrPreparation, peers: Sequence[str], seconds: float) -> Row:
    """Gives each contestant about `seconds` of calls."""
    case = prepared.case
    names = ["zoo", *(peer for peer in prepared.peers if peer in peers)]
    results = {name: Result() for name in names}
    jobs: dict[str, Job] = {}
    times: dict[str, list[float]] = {name: [] for name in names}
    environment = _environment(case)

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except LeftOut as reason:
            results[name].left_out = str(reason)

    def racing() -> Iterator[str]:
        return (name for name in names if not results[name].left_out)

    for name in racing():
        with attempt(name):
            jobs[name] = prepared.job(name)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(Process(jobs[name], environment)) for name in racing()}
        for name in racing():
            with attempt(name):
                processes[name].reply()
        for name in racing():
            with attempt(name):
                _check(results[name], processes[name].ask("warm_up"), prepared.error_limit(name))
        if case.busy_core:
            stack.enter_context(_busy_core())
        fewest = {"first-start": 1, "new-sizes": FIXED_ROUNDS}.get(case.measure, FEWEST_ROUNDS)
        most = fewest if case.measure in ("first-start", "new-sizes") else max(fewest, round(seconds / ROUND_SECONDS))
        for turn in range(most):
            for name in racing():
                with attempt(name):
                    if turn >= fewest and sum(times[name]) > seconds:
                        continue
                    if "start" in case.measure:
                        times[name].append(_start(jobs[name], environment, results[name]))
                    else:
                        times[name] += processes[name].ask("round", min(ROUND_SECONDS, seconds / FEWEST_ROUNDS))
    typical = mean if case.measure == "new-sizes" else median  # a median would hide the few sizes that cost most
    for name in racing():
        results[name].ms, results[name].calls = typical(times[name]) * 1e3, len(times[name])
    return Row(case, prepared.weights, prepared.inputs, prepared.threads, results, prepared.limit_ms)


def _environment(case: Case) -> dict[str, str]:
    return {**os.environ, **(AVX2 if case.avx2 else {})}


def _check(result: Result, report: Mapping[str, Any], limit: float) -> None:
    if not report["error"] <= limit:
        raise LeftOut(f"wrong output, with a relative error of {report['error']:.2g}")
    result.error, result.way = report["error"], report["way"]


def _start(job: Job, environment: Mapping[str, str], result: Result) -> float:
    """Seconds from the start of a process to its first result."""
    with tempfile.TemporaryDirectory() as empty:
        if job.measure == "first-start":
            Path(empty, "weights").symlink_to(home().absolute() / "weights")
            environment = {**environment, "ZOO_HOME": empty, "NUMBA_CACHE_DIR": empty}
        start = time.perf_counter()
        with Process(job, environment) as process:
            process.reply()
            seconds = time.perf_counter() - start
            result.peak_mb = process.ask("memory")
    return seconds


@contextmanager
def _busy_core() -> Iterator[None]:
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", spin]) as spinner:
        try:
            os.sched_setaffinity(spinner.pid, [max(os.sched_getaffinity(0))])
            yield
        finally:
            spinner.kill()
