"""Long RUNS (by default, all) that show zoo to be safe in a server or a large job. Needs Linux.

Each prints its figures beside their bounds, and one that is out of bounds makes the exit status 1.

\b
    python -m tests.soak --photos FOLDER
    python -m tests.soak folder ray --model resnext50 --photos FOLDER
    python -m tests.soak --short
"""

import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import click

import zoo
from tests.soak import cluster, damage, folders, process
from tests.soak.trial import Figure, Trial, load_tiny

RUNS: dict[str, Callable[[Trial], Iterable[Figure]]] = {
    "threads": process.threads,
    "loads": process.loads,
    "idle": process.idle,
    "interrupt": process.interrupt,
    "denormals": process.denormals,
    "download": damage.download,
    "weights": damage.weights,
    "kernels": damage.kernels,
    "tuner": damage.tuner,
    "folder": folders.scaling,
    "resume": folders.resume,
    "ray": cluster.isolated,
}


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, type=click.Choice(list(RUNS)))
@click.option("--model", default="mobilenet_v2", show_default=True)
@click.option("--weights", help='Other than the published ones, such as "random".')
@click.option("--target", default="neon", show_default=True)
@click.option(
    "--photos",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=Path(__file__).parents[2] / "examples",
    help="The photos that jobs repeat. By default, the sample.",
)
@click.option("--short", is_flag=True, help="Few rounds on a tiny model. Times are shown, but not judged.")
def main(runs: tuple[str, ...], model: str, weights: str | None, target: str, photos: Path, short: bool) -> None:
    load = partial(load_tiny, target=target) if short else partial(zoo.load, model, target=target, weights=weights)
    failures = 0
    for name in runs or RUNS:
        click.echo(name)
        with tempfile.TemporaryDirectory(prefix="soak") as scratch:
            for figure in RUNS[name](Trial(load, photos, Path(scratch), short)):
                judged = figure.bounds and not (short and figure.timed)
                verdict = "" if not judged else "ok" if figure.holds else "FAILED"
                failures += verdict == "FAILED"
                click.echo(f"  {figure.name:58} {figure.value:10,.6g}  {figure.bounds:14} {verdict}".rstrip())
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
