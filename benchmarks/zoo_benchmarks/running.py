"""Prepares and races each row of a table."""

import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

import zoo
from zoo.host.cores import usable_cores
from zoo_benchmarks import tables
from zoo_benchmarks.cases import RAPIDOCR, Case
from zoo_benchmarks.contestants import CONTESTANTS
from zoo_benchmarks.ocr import OcrPreparation
from zoo_benchmarks.preparing import Preparation
from zoo_benchmarks.race import Result, Row, race

PEERS = [name for name in CONTESTANTS if name != "zoo"]


def race_each(
    cases: Iterable[Case], photos: Sequence[str], scratch: Path, peers: Sequence[str], seconds: float
) -> Iterator[Row]:
    """Each row is shown as it ends. One that cannot be prepared has no times, and says why."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", ZOO_OFFLINE="1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or frozen workers would outlive this process
    for case in cases:
        threads = case.threads or usable_cores()
        try:
            if case.model == RAPIDOCR:
                row = race(OcrPreparation(replace(case, measure="new-sizes"), threads, scratch), peers, seconds)
            else:
                row = race(Preparation(case, threads, photos, scratch), peers, seconds)
        except zoo.Error as error:
            row = Row(case, "", "", threads, {"zoo": Result(left_out=str(error))})
        click.echo(tables.line(row), err=True)
        yield row
