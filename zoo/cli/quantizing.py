"""`zoo quantize`."""

from functools import partial
from pathlib import Path

import click

import zoo
from zoo.cli.options import COMPILING, GRAPH, PATH, PHOTOS, TARGET, WEIGHTS, Request, json_option, takes_model
from zoo.cli.output import say, say_json
from zoo.host.progress import progress_bar

RUNNING = tuple(option for option in COMPILING if option.name in ("threads", "layout"))


@takes_model(GRAPH + WEIGHTS + PHOTOS + TARGET + RUNNING)
@click.command()
@click.argument("photos", type=PATH)
@click.argument("folder", type=PATH)
@click.option("--check", type=PATH, metavar="PHOTOS", help="Others, to compare with f32 on.  [default: one in five]")
@json_option
def quantize(request: Request, photos: Path, folder: Path, check: Path | None, as_json: bool) -> None:
    """Calibrate MODEL on PHOTOS (a folder, or a .npy batch of inputs), and store it in 8 bits in a new FOLDER.

    Run the result with --weights FOLDER --type int8.
    """
    progress = partial(progress_bar, unit="sample", leave=False, disable=None)
    agreement = zoo.quantize(request.model, photos, folder, check=check, progress=progress, **request.arguments)
    (say_json if as_json else say)(agreement)
