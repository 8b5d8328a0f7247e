"""Trained files, against the same files under ONNX Runtime or LiteRT with a plain decoder."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import zoo
from tests.vision import plain
from zoo.catalogue import plugins
from zoo.cli.tools import coco

DETECTORS = {
    "yolox_nano.onnx": ("yolox", "yolox"),
    "yolov5n_fp16.onnx": ("yolov5", "yolov5"),
    "yolov8n_dynamic_int8.onnx": (None, "yolov8"),
    "yolov8n-seg_dynamic_int8.onnx": (None, "yolov8"),
    "yolov8n_full_integer_quant.tflite": (None, "yolov8"),
    "ssd_mobilenet_v1_quant.tflite": ("ssd", "ssd"),
}
QUICK = ("yolox_nano.onnx", "yolov8n-seg_dynamic_int8.onnx", "deeplabv3_tf2onnx.onnx")


def load(data, name, recipe, many=False):
    if name.endswith(".tflite") and ".tflite" not in plugins.registry().importers.offers:
        pytest.skip("needs the zoo-tflite plugin")
    target = "reference" if name in QUICK and not many else "neon"  # for one photo, compiling takes longer
    return zoo.load(data / "models" / name, target, recipe=recipe), *plain.runner(data / "models" / name)


def read(path):
    return np.asarray(Image.open(path).convert("RGB"))


@pytest.mark.parametrize("name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in DETECTORS])
def test_each_detector_finds_the_dog(data, name):
    recipe, family = DETECTORS[name]
    model, run, shape = load(data, name, recipe)
    photo, dog = read(data / "darknet/dog.jpg"), 17 if family == "ssd" else 16
    (found,) = model.predict(photo, classes=dog)
    np.testing.assert_allclose(found.box, [130, 222, 310, 542], atol=25)
    if "seg" in name:
        rows, masks = plain.yolo(family, run, shape, photo, 0.25, 0.7)
        (expected,) = masks[rows[:, 5] == dog]
        assert (found.mask == expected).mean() > 0.99
        assert (found.mask & expected).sum() / (found.mask | expected).sum() > 0.95


@pytest.mark.parametrize(
    "name", ["deeplabv3_tf2onnx.onnx", pytest.param("coral_deeplabv3_dm05_quant.tflite", marks=pytest.mark.slow)]
)
def test_deeplab_agrees_on_its_pixels(data, name):
    model, run, shape = load(data, name, "deeplab")
    photo = read(data / "darknet/dog.jpg")
    assert (model.predict(photo).ids == plain.deeplab(run, shape, photo, takes_bytes="quant" in name)).mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in DETECTORS if "seg" not in name])
def test_map_is_a_plain_decoders(data, name):
    recipe, family = DETECTORS[name]
    model, run, shape = load(data, name, recipe, many=True)
    path, found = data / "coco/instances.json", []
    contents = json.loads(path.read_text())
    categories = range(1, 91) if family == "ssd" else sorted(category["id"] for category in contents["categories"])
    for image in contents["images"]:
        photo = read(path.with_name(image["file_name"]))
        if family == "ssd":
            rows = plain.ssd(run, shape, photo, 0.005)
        else:
            rows, _ = plain.yolo(family, run, shape, photo, 0.005, 0.7 if family == "yolov8" else 0.45)
        for x1, y1, x2, y2, score, id in rows.tolist():
            box = [x1, y1, x2 - x1, y2 - y1]
            found.append({"image_id": image["id"], "category_id": categories[int(id)], "bbox": box, "score": score})
    truth = COCO(path)
    scorer = COCOeval(truth, truth.loadRes(found), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert scorer.stats[0] > 0.25
    assert coco.evaluate(model, coco.read_dataset(path)).map == pytest.approx(scorer.stats[0], abs=0.01)


def test_an_empty_scene_has_nothing(data):
    found = zoo.load(data / "models" / QUICK[1], "reference").predict(np.full((90, 700, 3), 200, np.uint8))
    assert (found.to_json(), found.masks.shape) == ([], (0, 90, 700))
