"""`zoo export`."""

from pathlib import Path

import click

from zoo.cli.options import GRAPH, PATH, PHOTOS, POSITIVE, WEIGHTS, Request, takes_model
from zoo.cli.output import say, write_file
from zoo.errors import Error
from zoo.loading import prepare
from zoo.quantization.conversion import convert
from zoo.quantization.folder import read_int8
from zoo.quantization.narrowing import can_narrow
from zoo.resolving import resolve, weights_path


@takes_model(GRAPH + WEIGHTS + PHOTOS)
@click.command()
@click.argument("file", type=PATH)
@click.option(
    "--layout",
    type=click.Choice(["nchw", "nhwc"]),
    help="Of the file's inputs and outputs.  [default: nchw, or that of a model which has its own]",
)
@click.option("--batch", type=POSITIVE, metavar="N", help="Fix the batch size. By default, it is left open.")
@click.option(
    "--type",
    "--dtype",
    "dtype",
    type=click.Choice(["f32", "int8"], case_sensitive=False),
    help="int8 is written as QDQ, and needs ranges.  [default: f32, or int8 for a folder from `zoo quantize`]",
)
def export(request: Request, file: Path, layout: str | None, batch: int | None, dtype: str | None) -> None:
    """Write MODEL, with its weights, its recipe and its labels, to FILE as ONNX."""
    from zoo.formats.onnx.exporter import export_network

    if file.suffix.lower() != ".onnx":
        raise click.UsageError("FILE must end in .onnx.")
    if (folder := weights_path(request.arguments.get("weights"))) and read_int8(folder):
        if dtype == "f32":
            raise Error(f"{str(folder)!r} is for int8. Leave out --type, or give the original weights.")
        dtype = "int8"
    network, unknown = resolve(request.model, **request.arguments)
    if unknown:
        raise Error(f"{request.model} takes no {next(iter(unknown))!r}. Leave it out.")
    if network.layout and layout not in (None, network.layout):
        raise Error(f"{request.model} keeps its own layout, {network.layout}. Leave out --layout.")
    if dtype == "int8" and not network.ranges and can_narrow(network.graph):
        raise Error(f"These weights have no ranges for int8. Measure them with `zoo quantize MODEL PHOTOS {file}`.")
    ranges = network.ranges() if network.ranges and dtype == "int8" else None
    exported = export_network(network, convert(prepare(network), dtype or "f32", ranges), layout, batch)
    write_file(file, exported.SerializeToString(), [request.model, *network.data_files])
    say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")
