"""`zoo quantize`."""

from pathlib import Path

import click

import zoo
from zoo.cli.options import COMPILING, GRAPH, PATH, PHOTOS, TARGET, WEIGHTS, Request, json_option, takes_model
from zoo.cli.output import say, say_json

RUNNING = tuple(option for option in COMPILING if option.name in ("threads", "layout"))


@takes_model(GRAPH + WEIGHTS + PHOTOS + TARGET + RUNNING)
@click.command()
@click.argument("photos", type=PATH)
@click.argument("result", type=PATH)
@click.option("--check", type=PATH, metavar="PHOTOS", help="Others, to compare with f32 on.  [default: one in five]")
@json_option
def quantize(request: Request, photos: Path, result: Path, check: Path | None, as_json: bool) -> None:
    """Calibrate MODEL on PHOTOS (a folder, or a .npy batch of inputs), and store it in 8 bits as a new RESULT.

    A RESULT that ends in .onnx is one file that needs nothing else. Any other is a folder, to run with
    --weights RESULT --type int8.
    """
    agreement = zoo.quantize(request.model, photos, result, check=check, **request.arguments)
    (say_json if as_json else say)(agreement)
