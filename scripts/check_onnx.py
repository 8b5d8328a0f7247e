"""Compares ONNX files, as we run them, with ONNX Runtime; and the built-in models with their exports.

python scripts/check_onnx.py files a.onnx b.onnx --target neon --target opencl
python scripts/check_onnx.py exports --target neon
"""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

import zoo
import zoo.onnx

TOLERANCE = 1e-4  # of each output's range
BATCH = 3

targets_option = click.option("--target", "targets", multiple=True, default=["neon"], show_default=True)


@click.group(help=__doc__)
def main() -> None:
    onnxruntime.set_default_logger_severity(3)


@main.command()
@click.argument("paths", nargs=-1, required=True)
@targets_option
def files(paths: Sequence[str], targets: Sequence[str]) -> None:
    """Each file, with no node left to another backend."""
    finish(
        compare(f"{path} on {target}", zoo.load(path, target, strict=True), path)
        for path in paths
        for target in targets
    )


@main.command()
@click.argument("names", nargs=-1)
@targets_option
def exports(names: Sequence[str], targets: Sequence[str]) -> None:
    """Each model of the catalogue that is built in Python, with random weights."""
    models = ((name, target) for name in names or zoo.list_models() for target in targets)
    finish(compare_export(name, target) for name, target in models)


def compare_export(name: str, target: str) -> bool:
    try:
        model = zoo.load(name, target, weights="random")
        exported = zoo.onnx.export(model.graph).SerializeToString()
    except zoo.Error as error:
        click.echo(f"{name}: {error}")
        return False
    return compare(f"{name} on {target}", model, exported)


def compare(title: str, model: zoo.Model, source: str | bytes) -> bool:
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    names = [info.name for info in session.get_inputs()]
    random = np.random.default_rng(0)
    shapes = [[size if isinstance(size, int) else 1 for size in info.shape] for info in session.get_inputs()]
    calls = [[random.standard_normal(shape, np.float32) for shape in shapes] for _ in range(BATCH)]
    theirs = joined(session.run(None, dict(zip(names, call, strict=True))) for call in calls)
    singles = joined(as_tuple(model(*call)) for call in calls)
    batched = as_tuple(model(*joined(calls)))
    error = np.max([np.abs(ours - other).max() / np.ptp(other) for ours, other in zip(singles, theirs, strict=True)])
    alike = all(map(np.array_equal, singles, batched))
    transposes = sum(node.op.kind == "transpose" for node in model.graph.nodes)
    click.echo(f"{title}: error {error:.1e} of the range, batch equals single calls: {alike}, transposes: {transposes}")
    return bool(alike and error <= TOLERANCE)


def as_tuple(result: Any) -> tuple[np.ndarray, ...]:
    return result if isinstance(result, tuple) else (result,)


def joined(calls: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(parts) for parts in zip(*calls, strict=True)]


def finish(results: Iterable[bool]) -> None:
    sys.exit(1 if list(results).count(False) else 0)


if __name__ == "__main__":
    main()
