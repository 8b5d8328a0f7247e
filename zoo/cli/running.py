"""`zoo run`: its flags, and which kind of run they ask for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli import compute_library
from zoo.cli.measuring import report_accuracy
from zoo.cli.options import COMPILING, PATH, POSITIVE, TARGET, Request, json_option, split_commas, takes_model
from zoo.cli.output import say, say_json
from zoo.cli.running_arrays import run_arrays
from zoo.cli.running_embeddings import run_embeddings, saves_embeddings
from zoo.cli.running_photos import run_photos
from zoo.cli.running_video import run_video
from zoo.cli.tools.inputs import are_photos, is_array, require_files
from zoo.vision.folders import has_video_suffix

SHARE = click.FloatRange(0, 1)
PREDICTING = ("top", "threshold", "iou", "only")
EVERYDAY = ("save", "output", "as_json", "top", "threshold", "iou", "only", "overwrite")


class Run(click.Command):
    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """In groups, from the everyday to the rare."""
        options = {option.name: option for option in self.get_params(context) if isinstance(option, click.Option)}

        def take(names: Sequence[str | None]) -> list[click.Option]:
            return [options.pop(name) for name in names if name in options]

        everyday, theirs = take(EVERYDAY), take([option.name for option in compute_library.FLAGS])
        speed = take([*(option.name for option in TARGET + COMPILING), "plan", "ray", "ray_cpus"])
        groups = {
            "Results": everyday,
            "The model": list(options.values()),
            "Speed and hardware": speed,
            "As in the Compute Library's examples": theirs,
        }
        for title, group in groups.items():
            with formatter.section(title):
                formatter.write_dl([row for option in group if (row := option.get_help_record(context))])


@takes_model()
@click.command(cls=Run, params=list(compute_library.RUNNING))
@click.argument("inputs", nargs=-1)
@click.option("--save", type=PATH, help="The drawn picture, folder or video; or the outputs, as .npy or .npz.")
@click.option("--output", type=PATH, help="A JSON Lines file: a row for each frame, or each photo of a folder.")
@click.option("--top", type=POSITIVE, metavar="N", help="The most results to give.  [default: 5 classes, every box]")
@click.option("--threshold", type=SHARE, metavar="SCORE", help="The score that a result must pass.")
@click.option("--iou", type=SHARE, metavar="SHARE", help="The overlap that drops the weaker of two boxes.")
@click.option("--only", multiple=True, metavar="CLASS[,CLASS]", help="Keep only these classes, by name or number.")
@click.option("--overwrite", is_flag=True, default=None, help="Replace a picture or video that zoo did not make.")
@click.option("--ray", metavar="ADDRESS", help="With --output, use this Ray cluster.")
@click.option("--ray-cpus", type=POSITIVE, metavar="N", help="For each of Ray's actors.  [default: 1]")
@click.option("--plan", is_flag=True, help="Show each layer's backend and method, on standard error.")
@json_option
def run(request: Request, inputs: tuple[str, ...], plan: bool, as_json: bool, **flags: Any) -> None:
    """Run MODEL on photos, folders of photos, a video, or one .npy file for each of its inputs.

    MODEL is a name from `zoo list`, or a model's file or folder. For example:

    \b
      zoo run resnet50 cat.jpg
      zoo run yolov8n.onnx street.jpg --save boxes.png
      zoo run yolov8n.onnx traffic.mp4 --save boxes.mp4 --output boxes.jsonl
    """
    inputs = compute_library.adopt_run_flags(inputs, flags, request.arguments)
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if "validation_file" in given:
        _options_for(given, "--validation-file", "validation_file", "validation_path", "validation_range")
        return report_accuracy(
            request, flags["validation_file"], flags["validation_path"], flags["validation_range"], as_json, plan
        )
    if any(has_video_suffix(path) and not Path(path).is_dir() for path in inputs):
        options = _options_for(given, "a video", "save", "output", "overwrite", *PREDICTING)
        return run_video(request, inputs, as_json, plan, **options)
    if "output" in given:
        options = _options_for(given, "--output", "output", "ray", "ray_cpus", *PREDICTING)
        return _run_job(request, inputs, as_json, plan, **options)
    if "tolerance" in given and "expected" not in given:
        raise click.UsageError("--tolerance is for --expected-output-filename.")
    if saves_embeddings(request, inputs, flags["save"]):
        _options_for(given, "embeddings", "save", "overwrite")
        return run_embeddings(request, inputs, as_json, plan, flags["save"])
    if not are_photos(inputs) or is_array(flags["save"]) or given.keys() & {"expected", "batches"}:
        options = _options_for(given, "arrays", "save", "overwrite", "batches", "expected", "tolerance", *PREDICTING)
        options.pop("overwrite", None)  # arrays are always replaced
        return run_arrays(request, inputs, as_json, plan, **options)
    options = _options_for(given, "photos, without --output", "save", "overwrite", *PREDICTING)
    return run_photos(request, inputs, as_json, plan, **options)


def _options_for(given: dict[str, Any], mode: str, *allowed: str) -> dict[str, Any]:
    """The flags as keyword arguments. --only is `predict`'s `classes`, since --classes is the model's count."""
    for parameter in click.get_current_context().command.params:
        if parameter.name in given and parameter.name not in allowed:
            raise click.UsageError(f"{parameter.opts[0]} has no effect on a run with {mode}.")
    options = dict(given)
    if "only" in options:
        options["classes"] = split_commas(options.pop("only"))
    return options


def _run_job(request: Request, inputs: Sequence[str], as_json: bool, plan: bool, output: Path, **options: Any) -> None:
    from zoo.jobs import run_folder

    require_files(inputs)
    if len(inputs) != 1 or not Path(inputs[0]).is_dir():
        raise click.UsageError("--output takes the results of one folder or video. For single photos, use --json.")
    summary = run_folder(request.load(plan, for_photos=True), inputs[0], output, **options)
    if as_json:
        say_json(summary)
    else:
        say(f"{output} has {summary.photos:,} rows, of which {summary.resumed:,} were there before.")
    if summary.errors:
        raise zoo.Error(f'{summary.errors:,} of the photos had no result. Their rows in {output} have an "error".')
