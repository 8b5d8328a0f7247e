"""`zoo run`: photos, folders and arrays, and the command line of the Compute Library's examples."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import zoo
from zoo.cli.measuring import report_accuracy
from zoo.cli.options import PATH, POSITIVE, Request, json_option, takes_model
from zoo.cli.output import say, say_json, write_file
from zoo.cli.running_arrays import run_arrays
from zoo.cli.tools.inputs import are_photos, is_array, photos_at
from zoo.host.text import printable

if TYPE_CHECKING:
    from zoo.vision import Result

SHARE = click.FloatRange(0, 1)
PREDICTING = ("top", "threshold", "iou")


@takes_model()
@click.command()
@click.argument("inputs", nargs=-1)
@click.option("--image", multiple=True, metavar="FILE", help="The same as one of INPUTS.")
@click.option("--top", type=POSITIVE, metavar="N", help="The most results to give.  [default: 5 classes, every box]")
@click.option("--threshold", type=SHARE, metavar="SCORE", help="The score that a result must pass.")
@click.option("--iou", type=SHARE, metavar="SHARE", help="The overlap that drops the weaker box.  [default: 0.45]")
@click.option("--save", type=PATH, help="A picture of one photo with its boxes, or the outputs as .npy or .npz.")
@click.option("--output", type=PATH, help="A JSON Lines file for a folder's results. A job that was stopped resumes.")
@click.option("--ray", metavar="ADDRESS", help="With --output, use this Ray cluster.")
@click.option("--ray-cpus", type=POSITIVE, metavar="N", help="For each of Ray's actors.  [default: 1]")
@click.option("--batches", type=POSITIVE, metavar="N", help="Repeat one input to make a batch.")
@click.option(
    "--expected-output-filename", "expected", type=PATH, help="Fail unless the output matches this .npy file."
)
@click.option("--tolerance", type=click.FloatRange(min=0), metavar="X", help="Of that check.  [default: 0.0001]")
@click.option("--validation-file", type=PATH, help="Give the accuracy on this list, as `zoo validate` does.")
@click.option("--validation-path", metavar="FOLDER", help="Where that list's photos are.")
@click.option("--validation-range", metavar="START,END", help="Which of that list's lines, from 0.")
@click.option("--plan", is_flag=True, help="Show each layer's backend and method, on standard error.")
@json_option
def run(
    request: Request, inputs: tuple[str, ...], image: tuple[str, ...], plan: bool, as_json: bool, **flags: Any
) -> None:
    """Run MODEL on photos, folders of photos, or one .npy file for each of its inputs."""
    inputs += image
    if is_array(request.arguments.get("labels", "")):  # as in the Compute Library's ResNeXt50 example
        expected = Path(request.arguments.pop("labels"))
        flags["expected"] = flags["expected"] or expected
    if flags["batches"] == 1:
        flags["batches"] = None
    given = {name: value for name, value in flags.items() if value is not None}
    if "validation_file" in given:
        _allow(given, "--validation-file", "validation_file", "validation_path", "validation_range")
        return report_accuracy(
            request, flags["validation_file"], flags["validation_path"], flags["validation_range"], as_json, plan
        )
    if "output" in given:
        _allow(given, "--output", "output", "ray", "ray_cpus", *PREDICTING)
        return _run_job(request, inputs, as_json, plan, **given)
    if "tolerance" in given and "expected" not in given:
        raise click.UsageError("--tolerance is for --expected-output-filename.")
    if not are_photos(inputs) or is_array(flags["save"]) or given.keys() & {"expected", "batches"}:
        _allow(given, "arrays", "save", "batches", "expected", "tolerance", *PREDICTING)
        return run_arrays(request, inputs, as_json, plan, **given)
    _allow(given, "photos, without --output", "save", *PREDICTING)
    return _run_photos(request, inputs, as_json, plan, **given)


def _allow(given: dict[str, Any], mode: str, *allowed: str) -> None:
    for parameter in click.get_current_context().command.params:
        if parameter.name in given and parameter.name not in allowed:
            raise click.UsageError(f"{parameter.opts[0]} has no effect on a run with {mode}.")


def _require_files(inputs: Sequence[str]) -> None:
    """Before the model loads, which can take a download."""
    if missing := [repr(path) for path in inputs if not Path(path).exists()]:
        raise zoo.Error(f"There is no file or folder {' or '.join(missing)}. Check the path.")


def _run_photos(
    request: Request, inputs: Sequence[str], as_json: bool, plan: bool, save: Path | None = None, **options: Any
) -> None:
    if len(inputs) > 1 or Path(inputs[0]).is_dir():
        if save:
            raise click.UsageError("--save draws one photo. Give one, or use --json or --output for many.")
        photos = photos_at(inputs)  # before the model loads
        return _run_many(request.load(plan), photos, as_json, options)
    _require_files(inputs)
    result = request.load(plan).predict(inputs[0], **options)
    if save:
        write_file(save, _picture(result, save), inputs)
    return say_json({"photo": inputs[0], "result": result.to_json()}) if as_json else say(result)


def _run_many(model: zoo.Model, paths: Iterable[str], as_json: bool, options: dict[str, Any]) -> None:
    from zoo.jobs.outcomes import outcome

    names, photos = tee(paths)
    errors = 0
    for name, result in zip(names, model.predict_each(photos, **options), strict=True):
        errors += isinstance(result, zoo.Error)
        if as_json:
            say_json({"photo": name} | outcome(result))
        elif isinstance(result, zoo.Error):
            say(f"Error: {result}", err=True)
        else:
            say(f"{printable(name)}\n{result}\n")
    if errors:
        raise zoo.Error(f"{errors:,} of the photos had no result.")


def _picture(result: Result, path: Path) -> bytes:
    from PIL import Image

    from zoo.vision import Detections

    if not isinstance(result, Detections):
        raise zoo.Error("This model finds no boxes to draw. To keep its output, --save it as a .npy file.")
    file = io.BytesIO()
    try:
        result.draw().save(file, Image.registered_extensions()[path.suffix.lower()])
    except (KeyError, OSError, ValueError):
        raise zoo.Error(f"Cannot save a picture as {path.name!r}. End the name in .png or .jpg.") from None
    return file.getvalue()


def _run_job(request: Request, inputs: Sequence[str], as_json: bool, plan: bool, output: Path, **options: Any) -> None:
    from zoo.jobs import run_folder

    _require_files(inputs)
    if len(inputs) != 1 or not Path(inputs[0]).is_dir():
        raise click.UsageError("--output takes the results of one folder. For single photos, use --json.")
    summary = run_folder(request.load(plan), inputs[0], output, **options)
    if as_json:
        say_json(summary)
    else:
        say(f"{output} has {summary.photos:,} rows, of which {summary.resumed:,} were there before.")
    if summary.errors:
        raise zoo.Error(f'{summary.errors:,} of the photos had no result. Their rows in {output} have an "error".')
