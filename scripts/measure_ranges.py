"""Measures the int8 ranges that ship with the published weights, and writes them into zoo/models/ranges.

It reads every second photo of the folder. accuracy.py measures on the others.
"""

import json
from pathlib import Path

import click
import numpy as np

import zoo
from zoo.catalogue import plugins
from zoo.host.files import write_whole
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
    corrections = {key: tuple(rounded(shift, 2) for shift in shifts) for key, shifts in found.corrections.items()}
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
def main(folder: Path, names: tuple[str, ...], target: str) -> None:
    photos, _ = split_photos(folder)
    for spec in map(find_model, names or zoo.list_models()):
        if not spec.ranges:
            if names:
                raise click.UsageError(f"{spec.name} names no file for its ranges. Give it one in the catalogue.")
            continue
        with zoo.load(spec.name, target) as model:
            trials = Compiler([target], plugins.backends(model.program.settings))
            found = calibrate(photos, model.graph, model.signature, model.recipe, trials)
        with write_whole(spec.ranges) as staged:
            staged.write_text(as_text(found, len(photos)))
        click.echo(f"{spec.name}: {len(found.ranges)} ranges from {len(photos)} photos")


if __name__ == "__main__":
    main()
