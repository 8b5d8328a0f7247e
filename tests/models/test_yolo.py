"""No trained YOLOv3-tiny is at hand, so a file of zeros stands in for it, under a patched hash."""

import hashlib
import struct
from dataclasses import replace

import numpy as np
import pytest

import zoo
from zoo.catalogue import plugins
from zoo.resolving import find_model, resolve
from zoo.weights.folder import write_folder

TRAINED, IN_THE_CFG = [(23, 27), (37, 58), (81, 82)], [(10, 14), (23, 27), (37, 58)]


@pytest.fixture
def published(tmp_path, monkeypatch):
    spec = find_model("yolov3_tiny")
    contents = struct.pack("<3iq", 0, 2, 0, 0).ljust(spec.published.size, b"\0")
    spec = replace(spec, published=replace(spec.published, sha256=hashlib.sha256(contents).hexdigest()))
    monkeypatch.setitem(plugins.registry().models.offers, spec.name, [("tests", spec)])
    (tmp_path / "tiny.weights").write_bytes(contents)
    yield tmp_path / "tiny.weights"
    (tmp_path / "tiny.weights").unlink()


def fine_anchors(model, side=32):
    """With zero weights, each box has its anchor's size."""
    rows = model(np.zeros((1, side, side, 3), np.float32))[0, -3:]
    return list(map(tuple, np.rint(rows[:, 2:4] - rows[:, :2]).tolist()))


def test_the_published_file_has_the_anchors_that_it_was_trained_with(data, published):
    cfg = published.with_suffix(".cfg")
    cfg.write_text((data / "darknet" / "yolov3-tiny.cfg").read_text())
    assert fine_anchors(zoo.load(cfg, "reference", size=32)) == TRAINED
    assert fine_anchors(zoo.load("yolov3_tiny", "reference", weights=published, size="any"), 64) == TRAINED
    cfg.write_text(cfg.read_text().replace("10,14", "11,15"))
    assert fine_anchors(zoo.load(cfg, "reference", size=32))[0] == (11, 15)


def test_other_weights_keep_the_cfgs_anchors(published):
    with published.open("r+b") as file:
        file.write(struct.pack("<3iq", 0, 2, 0, 1))
    assert fine_anchors(zoo.load("yolov3_tiny", "reference", weights=published, size=32)) == IN_THE_CFG


def test_the_tag_and_its_fetched_folder_have_the_trained_anchors(tmp_path, monkeypatch):
    parameters = find_model("yolov3_tiny").network().graph.parameters
    folder = tmp_path / "weights" / "yolov3_tiny.coco"
    write_folder(folder, ((name, np.zeros(x.shape, np.float32)) for name, x in parameters.items()), model=folder.name)
    monkeypatch.setenv("ZOO_HOME", str(tmp_path))
    assert fine_anchors(zoo.load("yolov3_tiny", "reference", size=32)) == TRAINED
    assert fine_anchors(zoo.load("yolov3_tiny", "reference", weights=folder, size=32)) == TRAINED


def test_a_quantized_folder_remembers_its_checkpoint(data, published, tmp_path):
    options = {"target": "reference", "size": 32}
    zoo.quantize("yolov3_tiny", [data / "darknet" / "dog.jpg"], tmp_path / "int8", weights=published, **options)
    assert fine_anchors(zoo.load("yolov3_tiny", weights=tmp_path / "int8", dtype="int8", **options)) == TRAINED


def test_yolo_fastest_suppresses_as_its_cfg_says(data):
    assert resolve(data / "darknet" / "yolo-fastest-1.1-xl.cfg")[0].recipe.nms_beta == 0.6
    assert resolve("yolo_fastest")[0].recipe.nms_beta == 0.6
    assert resolve("yolov3")[0].recipe.nms_beta is None


@pytest.mark.parametrize("name", ["yolov3", "yolov3_tiny"])
def test_the_published_files_have_a_second_address(name):
    published = find_model(name).published
    assert published.url.startswith("https://data.pjreddie.com/files/")
    assert published.other_urls
