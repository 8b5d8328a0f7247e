"""Runs the examples of docs/detection.md, on `reference`, which has no kernels to compile."""

import json
import shutil
from functools import partial
from pathlib import Path

from click.testing import CliRunner

import zoo
from tests.test_docs import ROOT, commands, program
from zoo.cli import main
from zoo.vision import write_video

PAGE = ROOT / "docs" / "detection.md"
FILES = {
    "yolov8n.onnx": "models/yolov8n-seg_dynamic_int8.onnx",  # it takes a quarter of the pixels
    "yolov8n-seg.onnx": "models/yolov8n-seg_dynamic_int8.onnx",
    "yolox_nano.onnx": "models/yolox_nano.onnx",
    "deeplab.onnx": "models/deeplabv3_tf2onnx.onnx",
    "coco.names": "darknet/coco.names",
    "street.jpg": "darknet/dog.jpg",
    "photos/riding.jpg": "darknet/person.jpg",
}


def test_the_examples_run(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(zoo, "load", partial(zoo.load, target="reference"))
    Path("photos").mkdir()
    for name, source in FILES.items():
        shutil.copyfile(data / source, name)
    with write_video("traffic.mp4", 25) as write:
        write("street.jpg")
    for arguments in commands(PAGE):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
    assert "dog" in [entry["label"] for entry in json.loads(Path("boxes.jsonl").read_text())["result"]]
    names = {}
    exec(compile(program(PAGE), PAGE, "exec"), names)
    assert "dog" in names["sure"].labels
    assert names["dog"][400, 200]
    assert all(Path(name).is_file() for name in ("boxes.png", "drawn/riding.jpg", "boxes.mp4", "drawn.mp4"))
