"""`zoo validate` and `zoo bench`: how right a model is, and how fast."""

from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np

from zoo.cli.options import PATH, POSITIVE, Request, json_option, takes_model
from zoo.cli.output import say, say_json, say_layers, say_table
from zoo.cli.tools.inputs import photos_at

DIFFERENT_INPUTS = 32


@takes_model()
@click.command()
@click.argument("truth", type=PATH)
@click.option("--photos", "--validation-path", metavar="FOLDER", help="By default, the folder of TRUTH.")
@click.option("--range", "--validation-range", "lines", metavar="START,END", help="Only these photos, counted from 0.")
@click.option("--threshold", type=click.FloatRange(0, 1), metavar="SCORE", help="For detections.  [default: 0.005]")
@json_option
def validate(
    request: Request, truth: Path, photos: str | None, lines: str | None, threshold: float | None, as_json: bool
) -> None:
    """Give a classifier's top-1 and top-5 accuracy, or a detector's COCO mAP.

    TRUTH has a photo's name and its class number on each line, or is COCO's instances .json.
    """
    if truth.suffix.lower() != ".json":
        if threshold is not None:
            raise click.UsageError("--threshold is for a detector, whose TRUTH is a .json file.")
        return report_accuracy(request, truth, photos, lines, as_json)
    from zoo.cli.tools import coco

    dataset = coco.read_dataset(truth, photos, lines)
    found = coco.evaluate(request.load(for_photos=True), dataset, threshold)
    if as_json:
        return say_json(found)
    rows = [("mAP, IoU 0.5 to 0.95", found.map), ("mAP, IoU 0.5", found.map50), ("mAP, IoU 0.75", found.map75)]
    return say_table([("photos", found.photos), *((name, f"{value:.4f}") for name, value in rows)], right=(1,))


def report_accuracy(
    request: Request, truth: Path, photos: str | None, lines: str | None, as_json: bool, plan: bool = False
) -> None:
    from zoo.cli.tools import validation

    samples = validation.read_samples(truth, photos, lines)
    found = validation.evaluate(request.load(plan, for_photos=True), samples)
    if as_json:
        return say_json(found)
    rows = [("top-1", found.top1_right, found.top1), ("top-5", found.top5_right, found.top5)]
    return say_table([(name, f"{share:.2%}", f"{right:,} of {found.photos:,}") for name, right, share in rows], (1, 2))


@takes_model()
@click.command()
@click.option("--batch", "--batches", type=POSITIVE, default=1, metavar="N", help="Inputs in each call.  [default: 1]")
@click.option("--photos", metavar="FOLDER", help="Real inputs. By default, they are noise.")
@click.option(
    "--seconds", type=click.FloatRange(0, 86400), default=2, metavar="S", help="How long to time.  [default: 2]"
)
@click.option("--layers", is_flag=True, help="Also time each step.")
@json_option
def bench(request: Request, batch: int, photos: str | None, seconds: float, layers: bool, as_json: bool) -> None:
    """Time MODEL's calls, on changing inputs."""
    from zoo.cli.tools import timing

    paths = list(islice(photos_at([photos]), DIFFERENT_INPUTS)) if photos else []
    model = request.load(for_photos=bool(paths))
    items = [(model.preprocess(path)[None],) for path in paths] or timing.noise(model, DIFFERENT_INPUTS // 8)
    batches = timing.in_batches(items, batch)
    timing.time_calls(model, cycle(batches), seconds / 10)
    times = timing.time_calls(model, cycle(batches), seconds, at_least=3)
    low, median, high = (np.percentile(times, (10, 50, 90)) * 1e3).tolist()
    steps = timing.time_steps(model, batches, seconds) if layers else []
    report = {
        "model": request.model,
        "backends": dict(model.plan.backends),
        "threads": model.program.settings.threads,
        "batch": batch,
        "inputs": "photos" if paths else "noise",
        "calls": len(times),
        "median_ms": median,
        "p10_ms": low,
        "p90_ms": high,
        "per_second": batch / median * 1e3,
    }
    if as_json:
        return say_json(report | {"steps": steps} if layers else report)
    if layers:
        rows = [("layer", "operators", "result", "ms", "share", "GFLOP/s", "backend", "method")]
        for x in steps:
            figures = f"{x.ms:.3f}", f"{x.share:.1%}", f"{x.gflops:.1f}" if x.gflops else ""
            rows.append((x.layer, x.operators, x.result, *figures, x.backend, x.method))
        say_layers(rows, right=(3, 4, 5))
        say()
    for name, hardware in model.plan.backends.items():
        say(f"{name}: {hardware}")
    conditions = f"batch {batch}, threads {report['threads']}, on {report['inputs']}"
    say(f"{median:.3f} ms a call, {report['per_second']:,.1f} inputs a second ({conditions}).")
    return say(f"That is the median of {len(times):,} calls. Eight in ten took {low:.3f} to {high:.3f} ms.")
