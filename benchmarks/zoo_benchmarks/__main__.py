"""Times zoo beside other runtimes, on MODELS (names, or ONNX, TFLite and Darknet files) and on any --suite.

On the CPU the peers are ONNX Runtime, OpenVINO, ncnn and LiteRT: pip install 'cnn-zoo[bench]'. With --target opencl the
peer is PyTorch with cuDNN, and the data is already on the device. Each contestant runs in a process of its own, in
alternating rounds, with its number type pinned, and its time counts only if its output agrees with `reference`. Nothing
is downloaded: `zoo fetch` the published weights first, or the row runs on seeded random ones and is marked so.

\b
    python -m zoo_benchmarks --suite headline --photos FOLDER
    python -m zoo_benchmarks models/*.onnx models/*.tflite --photos FOLDER --output results/files
    python -m zoo_benchmarks resnext50 resnet18.onnx --measure start
    python -m zoo_benchmarks text_detector.onnx rapidocr --measure new-sizes
    python -m zoo_benchmarks resnet50 --target opencl --dtype f16 --batch 64
"""

import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, get_args

import click

from zoo.backend import home
from zoo_benchmarks import tables
from zoo_benchmarks.cases import GPU_SUITE, OPERATOR, RAPIDOCR, SUITES, Case, Measure
from zoo_benchmarks.contestants import CONTESTANTS
from zoo_benchmarks.operators import OPERATORS
from zoo_benchmarks.running import PEERS, race_each

ALL_SUITES = {
    **SUITES,
    "all": [case for cases in SUITES.values() for case in cases],
    "operators": [Case(OPERATOR + name) for name in OPERATORS],
    "gpu": GPU_SUITE,
}
POSITIVE = click.IntRange(min=1)
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__, context_settings={"show_default": True, "max_content_width": 120})
@click.argument("models", nargs=-1)
@click.option("--suite", "suites", type=click.Choice(list(ALL_SUITES)), multiple=True, help="all: but the last two.")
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
    help="Arrays to arrays; JPEG to label; process start to first result, and peak memory; the same with cold caches; "
    f"a new size in each call, for a file of open size or for {RAPIDOCR}.",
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
    files = sorted(str(path) for path in photos.iterdir() if path.suffix.lower() in (".jpg", ".jpeg")) if photos else []
    if photos and not files:
        raise click.ClickException(f"There are no JPEG files in {photos}.")
    choices: dict[str, Any] = {
        key: (value or [None]) if isinstance(value, tuple) else [value] for key, value in conditions.items()
    }
    cases = [case for suite in suites for case in ALL_SUITES[suite]]
    cases += [
        Case(model, **dict(zip(choices, row, strict=True))) for model in models for row in product(*choices.values())
    ]
    if not cases and not update:
        raise click.UsageError("Name a model or a --suite.")
    rows = {row.case: row for row in tables.load(output)} if output and update else {}
    failed = False
    for row in race_each(cases, files, (scratch or home() / "benchmark").absolute(), peers or PEERS, seconds):
        rows[row.case] = row
        failed |= not row.results["zoo"].ms
        if output:
            tables.save(list(rows.values()), output)
    click.echo(tables.markdown(list(rows.values())))
    if output and find_spec("matplotlib"):
        tables.chart(list(rows.values()), Path(f"{output}.svg"))
    elif output:
        click.echo("There is no chart, since matplotlib is not installed.", err=True)
    sys.exit(failed)


if __name__ == "__main__":
    main(prog_name="python -m zoo_benchmarks")
