"""Each family's layout, on models whose answers are fixed. The input is 64x64, which has 84 cells."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from pycocotools import mask as coco_mask

import zoo
from tests.tiny import RECIPE, pixels
from zoo import graph as g
from zoo.resolving import find_model
from zoo.vision.metadata import to_metadata

CELLS, CELL = 84, 64 + 5  # that cell is at column 1 and row 1 of stride 16
CORNERS, CENTRED = [16, 24, 40, 32], [28, 28, 24, 8]
PHOTO = np.zeros((64, 128, 3), np.uint8)  # at half its size, with 16 rows of margin above if it is centred
IN_PHOTO = [32, 16, 80, 32]


def table(rows, box, scores, background):
    """Boxes all over the input, of which one is an object."""
    centres = np.linspace(4, 60, rows)
    found = np.column_stack([centres, centres, np.full((rows, 2), 6), np.tile(background, (rows, 1))])
    found[CELL] = [*box, *scores]
    return found


def yolov5(classes=3):
    return table(3 * CELLS, CENTRED, [0.9, *np.eye(classes)[-1] * 0.5], [0.001, *[0.3] * classes])


def yolov8(classes=3):
    return table(CELLS, CENTRED, np.eye(classes)[-1] * 0.45, [1e-5] * classes).T


def end_to_end(classes=3):
    found = table(300, CORNERS, [0.45, classes - 1], [0.001, 0])
    found[np.arange(300) != CELL, 2:4] += found[np.arange(300) != CELL, :2]
    return found


def decoded_yolox(classes=3):
    """Its letterbox has no margin above."""
    return table(CELLS, [28, 12, 24, 8], [0.9, *np.eye(classes)[-1] * 0.5], [0.001, *[0.3] * classes])


def yolox(classes=3):
    found = decoded_yolox(classes)
    found[:, :4] = 0.5, 0.5, -0.3, 0.2
    found[CELL, :4] = 28 / 16 - 1, 12 / 16 - 1, np.log(24 / 16), np.log(8 / 16)
    return found


def ssd(classes=3):
    """The second row is past the count."""
    return [[[0.25, 0.25, 0.5, 0.625], [0, 0, 9, 9]], [classes - 1, 0.3], [0.55, 7], 1]


def model(outputs, recipe, **options):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    constants = [g.constant(np.asarray(output, np.float32)[None]) for output in outputs]
    return zoo.load(g.Graph(g.input((64, 64, 3)), constants), "reference", recipe=recipe, **options)


def onnx_file(folder, outputs, metadata, input_type=onnx.TensorProto.FLOAT):
    """Each output is a constant plus nothing times the input."""
    make, nodes = onnx.helper, []
    nodes.append(make.make_node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT))
    nodes.append(make.make_node("ReduceMean", ["floats"], ["mean"], axes=[1, 2, 3], keepdims=0))
    nodes.append(make.make_node("Mul", ["mean", "zero"], ["nothing"]))
    values, ports = [onnx.numpy_helper.from_array(np.zeros(1, np.float32), "zero")], []
    for number, output in enumerate(outputs):
        values.append(onnx.numpy_helper.from_array(np.asarray(output, np.float32)[None], f"answer{number}"))
        nodes.append(make.make_node("Add", ["nothing", f"answer{number}"], [f"y{number}"]))
        ports.append(make.make_tensor_value_info(f"y{number}", onnx.TensorProto.FLOAT, [1, *np.shape(output)]))
    graph = make.make_graph(
        nodes, "fixed", [make.make_tensor_value_info("x", input_type, [1, 3, 64, 64])], ports, values
    )
    file = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)])
    make.set_model_props(file, metadata)
    onnx.save(file, folder / "model.onnx")
    return folder / "model.onnx"


FAMILIES = [
    (yolov5, "yolov5"),
    (yolov8, "yolov8"),
    (lambda classes: yolov8(classes).T, "yolov8"),
    (end_to_end, "yolo-end2end"),
    (yolox, "yolox"),
    (decoded_yolox, "yolox"),
    (ssd, "ssd"),
    (lambda classes: [ssd(classes)[index] for index in (2, 0, 3, 1)], "ssd"),
    (lambda classes: [yolov5(classes), np.zeros((3, 8, 8, 5 + classes))], "yolov5"),
]


@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize(("outputs", "recipe"), FAMILIES)
def test_each_family_finds_its_box(outputs, recipe, classes):
    detector = model(outputs(classes), recipe)
    (found,) = detector.predict(PHOTO)
    assert (found.id, found.mask) == (classes - 1, None)
    assert found.score == pytest.approx(0.55 if recipe == "ssd" else 0.45)
    np.testing.assert_allclose(found.box, IN_PHOTO, atol=1e-3)
    assert detector.predict(PHOTO, threshold=0.6).boxes.shape == (0, 4)


LAYOUTS = {"yolov5": yolov5, "yolov8": yolov8, "yolo-end2end": end_to_end, "yolox": yolox, "ssd": ssd}


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("recipe", [*LAYOUTS, "boxes", "probabilities", "segmentation"])
def test_another_familys_recipe_is_an_error(layout, recipe, classes):
    if recipe != layout:
        wrong = recipe if recipe in LAYOUTS else replace(RECIPE, output=recipe, fit="stretch")
        with pytest.raises(zoo.Error, match="recipe"):
            model(LAYOUTS[layout](classes), wrong).predict(PHOTO)


@pytest.mark.parametrize(("outputs", "recipe"), [(yolov8().T, "yolov5"), (decoded_yolox(), "yolov8")])
def test_objectness_tells_tables_of_one_shape_apart(outputs, recipe):
    with pytest.raises(zoo.Error, match="objectness"):
        model(outputs, recipe).predict(PHOTO)


def test_an_ssd_reads_the_usual_label_files():
    """Its dog is class 17, which is a horse among COCO's 80 names, and a cat in a list that has the background."""
    eighty = find_model("yolov3").recipe.labels
    ninety = model(ssd(18), "ssd", labels=eighty).labels
    assert (len(ninety), ninety[12], ninety[26], ninety[89]) == (90, "stop sign", "backpack", "toothbrush")
    for labels in eighty, ninety, ("???", *ninety), ("background", *eighty):
        assert model(ssd(18), "ssd", labels=labels).reload().predict(PHOTO).labels == ("dog",)


@pytest.mark.parametrize(("logit", "score"), [(-2, 0.1192), (0, 0.5), (500, 1)])
def test_a_lone_logit_gives_its_sigmoid(logit, score):
    (found,) = model(np.array([logit]), replace(RECIPE, output="logits", labels=["ripe"])).predict(PHOTO)
    assert (found.label, found.score) == ("ripe", pytest.approx(score, abs=1e-4))


@pytest.mark.parametrize("classes", [1, 3])
def test_a_graph_that_ends_in_a_sigmoid_gives_its_own_scores(classes):
    x = g.input((8, 8, 3))
    graph = g.Graph(x, g.sigmoid(g.fully_connected(x, "logits", classes)))
    loaded = zoo.load(graph, "reference", weights="random", recipe=replace(RECIPE, output="logits", labels=None))
    (scores,) = loaded(loaded.preprocess(PHOTO)[None])
    np.testing.assert_array_equal(loaded.predict(PHOTO).scores, np.sort(scores)[::-1])


def test_no_score_is_outside_0_to_1():
    logits = yolov8()
    logits[4:] = logits[4:] * 20 - 6
    for outputs, recipe in (logits, "yolov8"), (np.array([3, -2]), replace(RECIPE, output="probabilities")):
        with pytest.raises(zoo.Error, match="a score would be"):
            model(outputs, recipe).predict(PHOTO)
    rounded = yolov8()
    rounded[6, CELL] = 1.004
    assert model(rounded, "yolov8").predict(PHOTO).scores.tolist() == [1]


def test_units_are_the_recipes(tmp_path):
    fractions = yolov8() / np.array([64] * 4 + [1] * 3)[:, None]
    (tmp_path / "recipe.json").write_text('{"name": "yolov8", "units": "fractions"}')
    for recipe in zoo.Recipe.named("yolov8", units="fractions"), tmp_path / "recipe.json":
        np.testing.assert_allclose(model(fractions, recipe).predict(PHOTO).boxes, [IN_PHOTO])
        with pytest.raises(zoo.Error, match="units to 'pixels'"):
            model(yolov8(), recipe).predict(PHOTO)
    with pytest.raises(zoo.Error, match="units to 'fractions'"):
        model(fractions, "yolov8").predict(PHOTO)


@pytest.mark.parametrize("turned", [False, True])
def test_a_very_long_photo(turned):
    """It becomes 64x2 pixels, of which the box covers the left half."""
    order = [1, 0, 3, 2] if turned else [0, 1, 2, 3]
    outputs = yolov8()
    outputs[:4, CELL] = np.array([16, 32, 32, 20])[order]
    found = model(outputs, "yolov8").predict(np.zeros((3200, 100) if turned else (100, 3200), np.uint8))
    np.testing.assert_allclose(found.boxes, [np.array([0, 0, 1600, 100])[order]])


def test_rows_that_need_no_nms_get_none():
    rows = end_to_end()
    rows[0] = [*CORNERS, 0.3, 2]
    detector = model(rows, "yolo-end2end")
    assert detector.predict(PHOTO).scores == pytest.approx([0.45, 0.3])
    assert len(detector.predict(PHOTO, iou=0.5)) == 1
    with pytest.raises(zoo.Error, match="class 2, but there are 2 labels"):
        model(rows, "yolo-end2end", labels=["a", "b"]).predict(PHOTO)


def with_masks(layout):
    """The mask is the input's left of x = 32."""
    prototypes = np.stack([np.ones((16, 16)), np.tile(np.arange(16) + 0.5, (16, 1))])
    rows = layout().T if layout is yolov8 else layout()
    rows = np.column_stack([rows, np.tile([8, -1], (len(rows), 1))])
    return rows.T if layout is yolov8 else rows, prototypes


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("recipe", ["yolov5", "yolov8", "yolo-end2end"])
def test_masks_are_in_the_photos_pixels(recipe, channels_last):
    rows, prototypes = with_masks(LAYOUTS[recipe])
    outputs = [prototypes.transpose(1, 2, 0), rows] if channels_last else [rows, prototypes]
    found = model(outputs, recipe).predict(PHOTO)
    expected = np.zeros((1, 64, 128), bool)
    expected[0, 16:32, 32:64] = True
    np.testing.assert_array_equal(found.masks, expected)
    np.testing.assert_array_equal(found[0].mask, expected[0])
    assert found[found.scores > 1].masks.shape == (0, 64, 128)
    (entry,) = json.loads(json.dumps(found.to_json()))
    assert entry["mask"]["counts"].encode() == coco_mask.encode(np.asfortranarray(expected[0], np.uint8))["counts"]
    drawn = np.asarray(found.draw()).any(axis=2)
    assert drawn[24, 60]
    assert not drawn[24, 70]


ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "imgsz": "[64, 64]", "names": "{0: 'a', 1: \"b's\", 2: 'c'}"}


@pytest.mark.parametrize(
    ("outputs", "changes"),
    [
        ([yolov8()], {}),
        ([yolov8()], {"names": '{"2": "c", "0": "a", "1": "b"}', "end2end": "False"}),
        ([yolov8()], {"names": "['a', 'b', 'c']", "author": ""}),
        ([end_to_end()], {"end2end": "True"}),
        ([end_to_end()], {"end2end": "False", "args": "{'batch': 1, 'opset': None, 'nms': True}"}),
        ([end_to_end()], {}),
        (with_masks(yolov8), {"task": "segment"}),
    ],
)
def test_an_export_that_describes_itself_needs_no_argument(tmp_path, outputs, changes):
    (found,) = zoo.load(onnx_file(tmp_path, outputs, ULTRALYTICS | changes), "reference").predict(PHOTO)
    assert (found.label, list(found.box)) == ("c", IN_PHOTO)
    assert (found.mask is not None) == (len(outputs) == 2)


def test_a_described_classifier(tmp_path):
    path = onnx_file(tmp_path, [[0.1, 0.7, 0.2]], ULTRALYTICS | {"task": "classify"})
    assert zoo.load(path, "reference").predict(PHOTO)[0].label == "b's"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "pose"}, "'pose'"),
        ({"task": "obb"}, "'obb'"),
        ({"description": "Ultralytics rtdetr-l model trained on coco.yaml"}, "RT-DETR"),
        ({"names": "{0: 'a', 5: 'b'}"}, "class names"),
        ({"names": "open('ran', 'w')"}, "class names"),
    ],
)
def test_a_file_that_we_cannot_decode_still_takes_arrays(tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    path = onnx_file(tmp_path, [yolov8()], ULTRALYTICS | changes)
    loaded = zoo.load(path, "reference")
    assert loaded(np.zeros((1, 3, 64, 64), np.float32)).shape == (1, 7, CELLS)
    for attempt in lambda: loaded.predict(PHOTO), lambda: zoo.load(path, "reference", recipe="yolov8"):
        with pytest.raises(zoo.Error, match=message):
            attempt()
    assert not (tmp_path / "ran").exists()
    if "names" in changes:
        assert zoo.load(path, "reference", labels=["x", "y", "z"]).predict(PHOTO).labels == ("z",)


def test_a_named_recipe_takes_the_files_names(tmp_path):
    path = onnx_file(tmp_path, [yolov5()], {"stride": "32", "names": ULTRALYTICS["names"]})
    with pytest.raises(zoo.Error, match="recipe='yolov5'"):
        zoo.load(path, "reference", recipe="own")
    assert zoo.load(path, "reference", recipe="yolov5").predict(PHOTO).labels == ("c",)
    assert zoo.load(path, "reference", recipe="yolov5", labels=["x", "y", "z"]).reload().labels == ("x", "y", "z")


def test_our_own_metadata_gives_the_recipe_back(tmp_path):
    recipe = zoo.Recipe.named("yolov5", labels=("猫", "b", "c"), threshold=np.float32(0.5), units="pixels")
    assert zoo.load(onnx_file(tmp_path, [yolov5()], to_metadata(recipe)), "reference").recipe == recipe
    for text, message in ('{"format": 2}', "Upgrade"), ('{"format": 1, "recipe": {}}', "damaged"), ("{", "damaged"):
        with pytest.raises(zoo.Error, match=message):
            zoo.load(onnx_file(tmp_path, [yolov5()], {"zoo": text}), "reference").predict(PHOTO)


def test_a_model_that_takes_bytes_gets_the_pixels():
    x, photo = g.input((64, 64, 3), dtype=g.DType.U8), pixels(0, 64, 64)
    green = g.host(
        "green",
        lambda image: image[..., 1].astype(np.int64),
        x,
        type=g.TensorType((1, 64, 64), g.DType.I64),
        name="ids",
    )
    np.testing.assert_array_equal(zoo.load(g.Graph(x, green), recipe="deeplab").predict(photo).ids, photo[..., 1])
    with pytest.raises(zoo.Error, match="uint8 pixels"):
        zoo.load(g.Graph(x, green), recipe=zoo.Recipe.named("deeplab")).predict(photo)


def test_an_open_size_is_the_recipes_or_the_callers(tmp_path):
    make = onnx.helper
    x, y = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 3, "h", "w"]) for name in "xy")
    onnx.save(
        make.make_model(make.make_graph([make.make_node("Relu", ["x"], ["y"])], "open", [x], [y])), tmp_path / "a.onnx"
    )
    photo = np.zeros((20, 60, 3), np.uint8)
    photo[:, :30, 1] = photo[:, 30:, 2] = 255
    for options, shape in ({"recipe": "deeplab"}, (3, 513, 513)), ({"recipe": "deeplab", "size": (8, 12)}, (3, 8, 12)):
        loaded = zoo.load(tmp_path / "a.onnx", "reference", **options)
        assert loaded.preprocess(photo).shape == shape
        np.testing.assert_array_equal(loaded.predict([photo])[0].ids, photo.argmax(axis=2))


def test_rows_whose_number_depends_on_the_photo():
    def rows(image):
        count = int(image.max() > 0.9)  # only a white photo holds something
        return np.tile(np.float32([*CORNERS, 0.9, 1]), (1, count, 1))

    x = g.input((64, 64, 3))
    y = g.host("rows", rows, x, type=g.TensorType((1,), g.DType.OPAQUE), name="rows")
    found = zoo.load(g.Graph(x, y), "reference", recipe="yolo-end2end").predict([PHOTO, PHOTO + 255, PHOTO])
    assert [result.boxes.tolist() for result in found] == [[], [IN_PHOTO], []]


def test_a_cfg_at_any_size_predicts_at_its_usual_one(data):
    cfg = data / "darknet" / "yolo-fastest-1.1-xl.cfg"
    detector = zoo.load(cfg, "reference", weights=cfg.with_suffix(".weights"), size="any")
    assert detector.predict(data / "darknet" / "dog.jpg", top=1).scores == pytest.approx([0.958], abs=0.005)
