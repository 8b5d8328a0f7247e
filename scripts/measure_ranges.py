"""Measures the int8 ranges that ship with the published weights, and writes them into zoo/models/ranges.

It reads every second photo of the folder. accuracy.py measures on the others.
"""

import json
import math
from pathlib import Path

import click
import numpy as np

import zoo
from zoo.catalogue import plugins
from zoo.host.files import write_whole
from zoo.models.timm.pinned import RANGES
from zoo.quantization.calibration import calibrate
from zoo.quantization.ranges import Calibration, Range
from zoo.quantization.record import to_record
from zoo.quantization.trials import Compiler
from zoo.resolving import find_model
from zoo.vision import find_photos


def split_photos(folder: Path) -> tuple[list[str], list[str]]:
    """Those to calibrate on, and those to evaluate on."""
    photos = list(find_photos(folder))
    return photos[::2], photos[1::2]


def rounded(value: float, digits: int) -> float:
    return float(np.format_float_positional(value, digits, fractional=False))


def as_text(found: Calibration, photos: int) -> str:
    """With a line for each layer, and no more digits than matter."""
    ranges = {key: Range(rounded(low, 5), rounded(high, 5), gains) for key, (low, high, gains) in found.ranges.items()}
    corrections = {}
    for key, shifts in found.corrections.items():
        step = (ranges[key].high - ranges[key].low) / 255
        decimals = math.ceil(-math.log10(step / 8))
        corrections[key] = tuple(round(shift, decimals) or 0 for shift in shifts)
    fields = []
    for name, value in to_record(Calibration(ranges, corrections, found.float_layers), photos=photos).items():
        if value and isinstance(value, dict):
            lines = (f" {json.dumps(key)}: {json.dumps(entry, separators=',:')}" for key, entry in value.items())
            fields.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
        else:
            fields.append(f'"{name}": {json.dumps(value)}')
    return "{" + ", ".join(fields) + "}\n"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--target", default="neon", show_default=True)
@click.option("--threads", type=int)
def main(folder: Path, names: tuple[str, ...], target: str, threads: int | None) -> None:
    photos, _ = split_photos(folder)
    for spec in map(find_model, names or zoo.list_models()):
        if not (names or spec.ranges):
            continue
        with zoo.load(spec.name, target, threads=threads) as model:
            trials = Compiler([target], plugins.backends(model.program.settings))
            found = calibrate(photos, model.graph, model.signature, model.recipe, trials)
        with write_whole(spec.ranges or RANGES / f"{spec.name}.json") as staged:
            staged.write_text(as_text(found, len(photos)))
        click.echo(f"{spec.name}: {len(found.ranges)} ranges from {len(photos)} photos")


if __name__ == "__main__":
    main()
