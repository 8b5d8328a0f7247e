"""Folder jobs on one machine."""

import random
import time
from collections.abc import Iterator
from pathlib import Path

from tests.soak.trial import SPAWN, Figure, Trial, count_rows, in_new_process, megabytes, rows_amiss
from zoo.jobs import run_folder


def scaling(trial: Trial) -> Iterator[Figure]:
    trial.load()  # so that neither job fetches or compiles
    count, measured = trial.size(2_000, 200), []
    for size in (count, 10 * count):
        seconds, peak = in_new_process(_job, trial, trial.folder_of(size), trial.scratch / f"{size}.jsonl")
        measured.append((seconds, peak))
        yield Figure(f"rows for {size:,} photos", count_rows(trial.scratch / f"{size}.jsonl"), size, size)
        yield Figure("photos a second", size / seconds)
        yield Figure("peak memory, MB", peak)
    (small_seconds, small_peak), (large_seconds, large_peak) = measured
    yield Figure("time of the large job, over that of the small", large_seconds / small_seconds, 8.5, 11.5, timed=True)
    yield Figure("memory of the large job, over that of the small", large_peak / small_peak, most=1.15)


def resume(trial: Trial) -> Iterator[Figure]:
    count, kills, landed = trial.size(5_000, 2_000), trial.size(20, 2), 0
    folder, expected, output = trial.folder_of(count), trial.scratch / "whole.jsonl", trial.scratch / "killed.jsonl"
    _job(trial, folder, expected)
    for rows in sorted(random.Random(0).sample(range(1, count // 2), kills)):
        rows = max(rows, count_rows(output) + 1)
        job = SPAWN.Process(target=_job, args=(trial, folder, output))
        job.start()
        while job.is_alive() and count_rows(output) < rows:
            time.sleep(0.005)
        job.kill()
        job.join()
        landed += rows <= count_rows(output) < count
    _job(trial, folder, output)
    yield Figure(f"of {kills} kills, those that came part-way", landed, least=1)
    yield Figure(f"of {count:,} rows, those lost, doubled or different", rows_amiss(output, expected), most=0)


def _job(trial: Trial, folder: Path, output: Path) -> tuple[float, float]:
    """The seconds that it takes once the model is loaded, and the process's peak memory."""
    model = trial.load()
    start = time.perf_counter()
    run_folder(model, folder, output, progress=False)
    return time.perf_counter() - start, megabytes("VmHWM")
