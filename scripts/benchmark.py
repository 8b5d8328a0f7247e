#!/usr/bin/env python3
"""Times zoo beside ONNX Runtime, OpenVINO, ncnn and LiteRT, on MODELS (names or files) and on any --suite.

Each contestant runs in a process of its own, in alternating rounds, with its number type pinned, and its time counts
only if its output agrees with `reference`. Nothing is downloaded: `zoo fetch` the published weights first, or the row
runs on seeded random ones and is marked so. Install the peers with: pip install '.[bench]'

\b
    scripts/benchmark.py resnext50 yolov3 --photos FOLDER
    scripts/benchmark.py mobilenet_v2 --dtype bf16 --dtype int8 --threads 1 --photos FOLDER
    scripts/benchmark.py --suite all --photos FOLDER --output results/cpu
"""

import os
import signal
import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, get_args

import click

import zoo
from benchmarking import report
from benchmarking.cases import OPERATOR, SUITES, Case, Measure
from benchmarking.contestants import CONTESTANTS
from benchmarking.operators import OPERATORS
from benchmarking.preparing import Preparation
from benchmarking.race import race
from zoo.host.environment import home

PEERS = [name for name in CONTESTANTS if name != "zoo"]
ALL_SUITES = {
    **SUITES,
    "all": [case for cases in SUITES.values() for case in cases],
    "operators": [Case(OPERATOR + name) for name in OPERATORS],
}
POSITIVE = click.IntRange(min=1)
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__, context_settings={"show_default": True, "max_content_width": 120})
@click.argument("models", nargs=-1)
@click.option("--suite", "suites", type=click.Choice(list(ALL_SUITES)), multiple=True, help="all: all but operators.")
@click.option("--photos", type=FOLDER, help="JPEG files. Without them, the inputs are noise.")
@click.option("--dtype", type=click.Choice(CONTESTANTS["zoo"].dtypes), multiple=True, default=["f32"])
@click.option("--threads", type=POSITIVE, multiple=True, help="By default, all cores.")
@click.option("--batch", type=POSITIVE, multiple=True, default=[1])
@click.option("--size", type=POSITIVE, multiple=True, help="The input's side, for a model that takes one.")
@click.option(
    "--measure",
    type=click.Choice(get_args(Measure)),
    multiple=True,
    default=["call"],
    help="Arrays to arrays; JPEG to label; process start to first label, and peak memory; the same with cold caches.",
)
@click.option("--avx2", is_flag=True, help="Hold zoo and OpenVINO to AVX2.")
@click.option("--no-zeros", is_flag=True, help="Use weights that leave no zeros to skip.")
@click.option("--busy-core", is_flag=True, help="Keep one core busy with another process.")
@click.option("--target", default="neon", help="Our backend.")
@click.option("--peer", "peers", type=click.Choice([*PEERS, "none"]), multiple=True, help="By default, all.")
@click.option("--seconds", type=click.FloatRange(min=0), default=1.5, help="Of calls, for each contestant in each row.")
@click.option("--output", type=click.Path(path_type=Path), help="Write OUTPUT.json, OUTPUT.md and OUTPUT.svg.")
@click.option("--update", is_flag=True, help="Keep the rows of OUTPUT.json that this run does not measure.")
@click.option(
    "--scratch", type=click.Path(path_type=Path), help="For converted models. By default, ZOO_HOME/benchmark."
)
def main(
    models: tuple[str, ...],
    suites: tuple[str, ...],
    photos: Path | None,
    peers: tuple[str, ...],
    seconds: float,
    output: Path | None,
    update: bool,
    scratch: Path | None,
    **conditions: Any,
) -> None:
    os.environ.update(ORT_DISABLE_TELEMETRY="1", ZOO_OFFLINE="1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or frozen workers would outlive this process
    if find_spec("openvino_telemetry"):
        raise click.ClickException("OpenVINO would report its use. First run: pip uninstall openvino-telemetry")
    files = sorted(str(path) for path in photos.iterdir() if path.suffix.lower() in (".jpg", ".jpeg")) if photos else []
    if photos and not files:
        raise click.ClickException(f"There are no JPEG files in {photos}.")
    choices = {key: (value or [None]) if isinstance(value, tuple) else [value] for key, value in conditions.items()}
    cases = [case for suite in suites for case in ALL_SUITES[suite]]
    cases += [
        Case(model, **dict(zip(choices, row, strict=True))) for model in models for row in product(*choices.values())
    ]
    if not cases and not update:
        raise click.UsageError("Name a model or a --suite.")
    rows = {row.case: row for row in report.load(output)} if output and update else {}
    failed = False
    for case in cases:
        try:
            prepared = Preparation(case, files, (scratch or home() / "benchmark").absolute())
            row = race(prepared, [peer for peer in peers or PEERS if peer in PEERS], seconds)
        except zoo.Error as error:
            click.echo(f"{case}: {error}", err=True)
            failed = True
            continue
        rows[row.case] = row
        failed |= not row.results["zoo"].ms
        click.echo(report.line(row), err=True)
        if output:
            report.save(list(rows.values()), output)
    click.echo(report.markdown(list(rows.values())))
    if output and find_spec("matplotlib"):
        report.chart(list(rows.values()), Path(f"{output}.svg"))
    elif output:
        click.echo("There is no chart, since matplotlib is not installed.", err=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
