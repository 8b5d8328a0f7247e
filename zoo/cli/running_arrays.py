"""`zoo run` where the raw arrays matter: they come from files, or the outputs are saved or checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import zoo
from zoo.cli import compute_library
from zoo.cli.options import Request
from zoo.cli.output import say, say_json, say_table, write_file
from zoo.cli.tools.inputs import are_photos, inputs_from, photos_at, read_arrays, repeated
from zoo.cli.tools.outputs import Statistics, interpret, match, serialized, summarize


def run_arrays(
    request: Request,
    inputs: Sequence[str],
    as_json: bool,
    plan: bool,
    save: Path | None = None,
    batches: int | None = None,
    expected: Path | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> None:
    inputs = inputs or _stored_inputs(request)
    model, given, wanted = _load_with_files(request, inputs, expected, plan)
    outputs = model(*repeated(given, batches))
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    if save:
        write_file(save, serialized(outputs, save.suffix), [*inputs, expected])
    summaries, results = summarize(model, outputs), interpret(model, given[0].shape, outputs, **options)
    if results and are_photos(inputs):  # boxes belong in the photos' own pixels
        results = model.predict(photos_at(inputs), **options)
    checked = None if wanted is None else match(outputs[0], wanted, tolerance)
    if as_json:
        say_json({"outputs": summaries, "results": [result.to_json() for result in results], "match": checked})
    else:
        say_table([("output", "shape", "min", "mean", "max"), *map(_row, summaries)], right=(2, 3, 4))
        for result in results:
            say(f"\n{result}")
        if checked:
            say(f"\n{checked.matching:,} of {checked.total:,} values ({checked.share:.2%}) match {expected}.")
    if broken := [summary.name for summary in summaries if summary.not_finite]:
        raise zoo.Error(f"The output {broken[0]!r} holds NaN or infinity. Check the inputs and the weights.")
    if checked and checked.matching < checked.total:
        worst = f"At {checked.worst_at} it is {checked.found}, not {checked.expected}"
        raise zoo.Error(f"The output does not match. {worst}.")


def _row(summary: Statistics) -> list[object]:
    figures = ("" if x is None else f"{x:.6g}" for x in (summary.min, summary.mean, summary.max))
    return [summary.name, summary.shape, *figures]


def _load_with_files(
    request: Request, inputs: Sequence[str], expected: Path | None, plan: bool
) -> tuple[zoo.Model, list[np.ndarray], np.ndarray | None]:
    """One error names every fault of the weights, the inputs and the expected output."""
    from_photos, faults = are_photos(inputs), []
    try:
        model = request.load(plan, for_photos=from_photos)
        signature = model.signature
    except zoo.Error as error:
        faults.append(str(error))
        network = request.network()[0]
        signature = network.signature(request.arguments.get("layout", "nhwc"))
    try:
        given, wanted = read_arrays(signature, None if from_photos else inputs, expected)
    except zoo.Error as error:
        faults.append(str(error))
    if faults:
        raise zoo.Error("\n".join(faults))
    return model, inputs_from(model, inputs) if from_photos else given, wanted


def _stored_inputs(request: Request) -> list[str]:
    names = [x.name for x in request.network()[0].graph.inputs]
    if stored := compute_library.stored_inputs(request.spec, request.arguments.get("weights"), names):
        return stored
    raise click.UsageError(
        f"Give {request.model} photos, a folder, a video, or a .npy file for each of: {', '.join(names)}."
    )
