"""`zoo export`."""

from pathlib import Path

import click

from zoo.cli.options import GRAPH, PATH, POSITIVE, WEIGHTS, Request, takes_model
from zoo.cli.output import say, write_file
from zoo.errors import Error
from zoo.loading import prepare
from zoo.quantization.folder import read_int8
from zoo.resolving import resolve, weights_path


@takes_model(GRAPH + WEIGHTS)
@click.command()
@click.argument("file", type=PATH)
@click.option(
    "--layout",
    type=click.Choice(["nchw", "nhwc"]),
    help="Of the file's inputs and outputs.  [default: nchw, or that of a model which has its own]",
)
@click.option("--batch", type=POSITIVE, metavar="N", help="Fix the batch size. By default, it is left open.")
def export(request: Request, file: Path, layout: str | None, batch: int | None) -> None:
    """Write MODEL, with its weights, to FILE as ONNX."""
    from zoo import onnx

    if file.suffix.lower() != ".onnx":
        raise click.UsageError("FILE must end in .onnx.")
    if (folder := weights_path(request.arguments.get("weights"))) and read_int8(folder):
        raise Error(f"{str(folder)!r} is for int8, and export writes only float models. Give the original weights.")
    network, unknown = resolve(request.model, **request.arguments)
    if unknown:
        raise Error(f"{request.model} takes no {next(iter(unknown))!r}. Leave it out.")
    if network.layout and layout not in (None, network.layout):
        raise Error(f"{request.model} keeps its own layout, {network.layout}. Leave out --layout.")
    # The graph of a model that has a layout of its own already takes arrays in it.
    transposed = not network.layout and layout != "nhwc"
    exported = onnx.export(
        prepare(network), layout="nchw" if transposed else "nhwc", batch=batch, fixed_batch=network.fixed_batch
    )
    write_file(file, exported.SerializeToString(), [request.model, *network.data_files])
    say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")
