"""Measures how far bf16, f16 and int8 move the published models' answers, beside OpenVINO and ONNX Runtime.

PHOTOS is the folder that measure_ranges.py read. ONNX Runtime calibrates on the same half as the shipped ranges, and
every figure comes from the other half. Exits with 1 if a figure misses its bar.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import onnx

import zoo
from measure_ranges import split_photos
from zoo.cli.tools import coco
from zoo.onnx import export
from zoo.signature import TO_NCHW

CLASSIFIERS = ("resnext50", "resnet50", "mobilenet_v2")
DETECTOR = "yolo_fastest"
ERROR_RATIO = 1.2  # the most that our mean logit error may be, over the peer's
MAP_DROPS = {"bf16": 0.01, "f16": 0.01, "int8": 0.03}

Run = Callable[[np.ndarray], np.ndarray]
Row = tuple[str, bool]  # a line of the table, and whether it meets its bar


def openvino_bf16(path: Path) -> Run:
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
    if model.get_property("INFERENCE_PRECISION_HINT").get_type_name() != "bf16":
        raise click.ClickException("OpenVINO has no bf16 on this CPU.")
    return lambda x: model(x.transpose(TO_NCHW))[0]


def onnxruntime_int8(path: Path, calibration: np.ndarray) -> Run:
    import onnxruntime
    from onnxruntime.quantization import QuantType, quantize_static

    name, quantized = onnx.load(path).graph.input[0].name, path.with_stem("int8")
    feeds = ({name: x[None].transpose(TO_NCHW)} for x in calibration)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    logging.getLogger().setLevel(logging.ERROR)
    quantize_static(path, quantized, reader, per_channel=True, activation_type=QuantType.QUInt8)
    session = onnxruntime.InferenceSession(quantized, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {name: x.transpose(TO_NCHW)})[0]


def classifier_rows(name: str, photos: Path, target: str) -> Iterator[Row]:
    with zoo.load(name, target) as model, tempfile.TemporaryDirectory() as work:
        calibration, inputs = (np.stack([model.preprocess(photo) for photo in half]) for half in split_photos(photos))
        want = model(inputs)

        def measure(run: Run) -> tuple[float, float]:
            got = np.concatenate([run(x[None]) for x in inputs])
            return np.abs(got - want).mean(), (got.argmax(axis=1) == want.argmax(axis=1)).mean()

        path = Path(work) / "f32.onnx"
        path.write_bytes(export(model.graph, layout="nchw", batch=1).SerializeToString())
        half = "OpenVINO bf16", *measure(openvino_bf16(path))
        byte = "ONNX Runtime int8", *measure(onnxruntime_int8(path, calibration))
    for dtype, (peer, peer_error, peer_top) in {"bf16": half, "f16": half, "int8": byte}.items():
        with zoo.load(name, target, dtype=dtype) as model:
            error, top = measure(model)
        ours, theirs = f"{error:.4f} | {top:.0%}", f"{peer} | {peer_error:.4f} | {peer_top:.0%}"
        yield f"| {name} | {dtype} | {ours} | {theirs} | {error / peer_error:.2f} |", error <= ERROR_RATIO * peer_error


def detector_rows(annotations: Path, target: str) -> Iterator[Row]:
    dataset, scores = coco.read_dataset(annotations), {}
    for dtype in ("f32", *MAP_DROPS):
        with zoo.load(DETECTOR, target, dtype=dtype) as model:
            scores[dtype] = score = coco.evaluate(model, dataset)
        drop = scores["f32"].map - score.map
        line = f"| {DETECTOR} | {dtype} | {score.map:.4f} | {drop:.4f} | {score.map50:.4f} |"
        yield line, drop <= MAP_DROPS.get(dtype, 0)


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--coco", "annotations", type=click.Path(exists=True, path_type=Path), help="Adds the detector's mAP.")
@click.option("--model", "names", multiple=True, default=CLASSIFIERS, show_default=True)
@click.option("--target", default="neon", show_default=True)
def main(photos: Path, annotations: Path | None, names: tuple[str, ...], target: str) -> None:
    tables = {
        "Model | Type | Mean logit error | Same top class | Peer | Its error | Its same top class | Error ratio": (
            row for name in names for row in classifier_rows(name, photos, target)
        )
    }
    if annotations:
        tables["Model | Type | mAP | Drop | mAP at IoU 0.5"] = detector_rows(annotations, target)
    missed = 0
    for heading, rows in tables.items():
        click.echo(f"\n| {heading} |\n|{'---|' * (heading.count('|') + 1)}")
        for line, met in rows:
            click.echo(line if met else f"{line} MISSED")
            missed += not met
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
