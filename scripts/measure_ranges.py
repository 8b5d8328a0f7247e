"""Measures the int8 ranges that ship with the published weights, and writes them into zoo/models/ranges.

It reads every second photo of the folder. accuracy.py measures on the others.
"""

import json
from pathlib import Path

import click
import numpy as np

import zoo
from zoo.catalogue import plugins
from zoo.quantization.calibration import calibrate
from zoo.quantization.folder import FORMAT
from zoo.quantization.scales import Range
from zoo.resolving import find_model
from zoo.vision import find_photos


def split_photos(folder: Path) -> tuple[list[str], list[str]]:
    """Those to calibrate on, and those to evaluate on."""
    photos = list(find_photos(folder))
    return photos[::2], photos[1::2]


def shortened(found: Range) -> list:
    ends = [float(np.format_float_positional(end, 5, fractional=False)) for end in found[:2]]
    return [*ends, found.gains] if found.gains else ends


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
            samples = ([model.preprocess(photo)[None]] for photo in photos)
            ranges = calibrate(model.graph, samples, [target], plugins.backends(model.program.settings))
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(shortened(found))}" for key, found in ranges.items())
        spec.ranges.write_text(f'{{"format": {FORMAT}, "photos": {len(photos)}, "ranges": {{\n{lines}\n}}}}\n')
        click.echo(f"{spec.name}: {len(ranges)} ranges from {len(photos)} photos")


if __name__ == "__main__":
    main()
