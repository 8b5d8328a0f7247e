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
from statistics import median
from typing import Any, Self

from benchmarking.cases import OPERATOR, Case
from benchmarking.contestants import CONTESTANTS, Job
from benchmarking.preparing import LeftOut, Preparation
from zoo.host.environment import home

# The relative L2 error from `reference` in f32, above which a contestant's answer is wrong and its time does not count.
ERROR_LIMITS = {"f32": 1e-3, "f16": 0.03, "bf16": 0.15, "int8": 0.5}
ROUND_SECONDS = 0.25
FEWEST_ROUNDS = 3
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c,+bmi,+bmi2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


@dataclass
class Result:
    ms: float | None = None  # the median call or start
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

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        peers = [result.ms for name, result in self.results.items() if name != "zoo" and result.ms]
        ours = self.results["zoo"].ms
        return min(peers) / ours if peers and ours else None


class Process:
    """A worker. It is frozen between its turns, since a pool that spins would slow the others."""

    def __init__(self, job: Job, environment: Mapping[str, str]) -> None:
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed on exit
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarking.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=environment,
            text=True,
        )
        print(json.dumps(asdict(job)), file=self.process.stdin, flush=True)

    def reply(self) -> Any:
        if line := self.process.stdout.readline():
            self.process.send_signal(signal.SIGSTOP)
            return json.loads(line)
        self.log.seek(0)
        last_words = self.log.read().strip().rpartition("\n")[2]
        raise LeftOut(f"failed with status {self.process.wait()}: {last_words}")

    def ask(self, *request: object) -> Any:
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.reply()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        self.log.close()


def race(prepared: Preparation, peers: Sequence[str], seconds: float) -> Row:
    """Gives each contestant about `seconds` of calls."""
    case = prepared.case
    ours = prepared.job("zoo")
    names = ["zoo", *(peer for peer in peers if _takes_part(peer, case))]
    results = {name: Result() for name in names}
    jobs, times = {}, {name: [] for name in names}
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
                _check(results[name], processes[name].ask("warm_up"), case)
        if case.busy_core:
            stack.enter_context(_busy_core())
        for turn in range(1 if case.measure == "first-start" else max(FEWEST_ROUNDS, round(seconds / ROUND_SECONDS))):
            for name in racing():
                with attempt(name):
                    if turn >= FEWEST_ROUNDS and sum(times[name]) > seconds:
                        continue
                    if "start" in case.measure:
                        times[name].append(_start(jobs[name], environment, results[name]))
                    else:
                        times[name] += processes[name].ask("round", min(ROUND_SECONDS, seconds / FEWEST_ROUNDS))
    for name in racing():
        results[name].ms, results[name].calls = median(times[name]) * 1e3, len(times[name])
    return Row(case, prepared.weights, "photos" if prepared.on_photos else "noise", ours.threads, results)


def _takes_part(peer: str, case: Case) -> bool:
    if case.dtype not in CONTESTANTS[peer].dtypes or case.measure == "first-start":
        return False
    if case.avx2:
        return peer == "openvino"  # the others cannot be held to it
    if case.model.startswith(OPERATOR):
        return peer == "onnxruntime"
    return peer != "litert" or case.suffix == ".tflite"


def _environment(case: Case) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **(AVX2 if case.avx2 else {})}


def _check(result: Result, report: Mapping[str, Any], case: Case) -> None:
    if not report["error"] <= ERROR_LIMITS[case.dtype]:
        raise LeftOut(f"wrong output, with a relative error of {report['error']:.2g}")
    result.error, result.way = report["error"], report["way"]


def _start(job: Job, environment: Mapping[str, str], result: Result) -> float:
    """Seconds from the start of a process to its first label."""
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
