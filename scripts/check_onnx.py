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
from zoo.graph import ops

TOLERANCE = 1e-4  # of each output's range
SMALLEST_RANGE = 0.01  # noise leaves some outputs flat, such as a text detector's
BATCH = 3

targets_option = click.option("--target", "targets", multiple=True, default=["neon"], show_default=True)


@click.group(help=__doc__)
def main() -> None:
    onnxruntime.set_default_logger_severity(3)


@main.command()
@click.argument("paths", nargs=-1, required=True)
@targets_option
def files(paths: Sequence[str], targets: Sequence[str]) -> None:
    """Each file, on noise. Open sizes take their typical values. Ties in a TopK or an ArgMax can show as errors."""
    finish(compare(f"{path} on {target}", zoo.load(path, target), path) for path in paths for target in targets)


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
    random = np.random.default_rng(0)
    calls = [[noise(random, port.shape, port.dtype) for port in model.signature.inputs] for _ in range(BATCH)]
    singles = [as_tuple(model(*call)) for call in calls]
    error = max(largest_error(ours, run(session, call)) for ours, call in zip(singles, calls, strict=True))
    alike = True
    if any(0 in port.open_axes for port in model.signature.inputs):  # a node mixes the items
        error = max(error, largest_error(as_tuple(model(*joined(calls))), run(session, joined(calls))))
    elif all(port.shape and port.dtype != object for port in (*model.signature.inputs, *model.signature.outputs)):
        alike = all(map(np.array_equal, joined(singles), as_tuple(model(*joined(calls)))))
    transposes = sum(node.op.kind == "transpose" for node in model.graph.nodes)
    on_host = sum(isinstance(node.op, ops.Host) for node in model.graph.nodes)
    counts = f"transposes: {transposes}, host nodes: {on_host}"
    click.echo(f"{title}: error {error:.1e} of the range, batch equals single calls: {alike}, {counts}")
    return alike and error <= TOLERANCE


def noise(random: np.random.Generator, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 128, shape)
    return values.astype(dtype)


def run(session: Any, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    feed = zip(session.get_inputs(), arrays, strict=True)
    return session.run(None, {info.name: x.astype(np.float16) if "float16" in info.type else x for info, x in feed})


def largest_error(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """As a share of each output's range. Another shape, or a NaN, is an infinite error."""
    errors = [0.0]
    for ours, theirs in zip(results, expected, strict=True):
        if ours.shape != theirs.shape:
            return np.inf
        if theirs.size:
            wide = theirs.astype(np.float64)
            errors.append(np.abs(ours - wide).max() / max(np.ptp(wide), SMALLEST_RANGE))
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def as_tuple(result: Any) -> tuple[np.ndarray, ...]:
    return result if isinstance(result, tuple) else (result,)


def joined(calls: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(parts) for parts in zip(*calls, strict=True)]


def finish(results: Iterable[bool]) -> None:
    sys.exit(1 if list(results).count(False) else 0)


if __name__ == "__main__":
    main()
