"""Our YOLO models and the importer, against OpenCV's reading of the official cfg files."""

import re
import struct

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import zoo
from zoo.graph import Graph, ops
from zoo.loading import prepare
from zoo.resolving import resolve

TARGETS = ["reference", "neon"]
LEAST_SCORE = 0.01


def write_weights(path, network, added_variance=0.0):
    """OpenCV's batch-norm epsilon is 1e-6 where Darknet's is 1e-5, so its copy needs 9e-6 more variance."""
    weights = network.weights(network.graph)
    with path.open("wb") as file:
        file.write(struct.pack("<3iq", 0, 2, 0, 0))
        for layer in sorted({int(name.split("_")[0].removeprefix("layer")) for name in weights}):
            for part in ("biases", "bn_beta", "bn_gamma", "bn_moving_mean", "bn_moving_variance", "weights"):
                if stored := weights.get(f"layer{layer}_conv_{part}"):
                    file.write((stored.read() + added_variance if "variance" in part else stored.read()).data)
    return path


def read_with_opencv(cfg, network, folder):
    # OpenCV zeroes the scores under a threshold, which only the cfg can set.
    (folder / "opencv.cfg").write_text(cfg.read_text().replace("[yolo]", f"[yolo]\nthresh={LEAST_SCORE}"))
    net = cv2.dnn.readNetFromDarknet(folder / "opencv.cfg", write_weights(folder / "opencv.weights", network, 9e-6))
    (folder / "opencv.weights").unlink()
    return net


def forward(net, x, layers=None):
    net.setInput(np.ascontiguousarray(x.transpose(0, 3, 1, 2)))
    return net.forward(layers or net.getUnconnectedOutLayersNames())


def assert_same_rows(ours, net, x):
    """OpenCV gives centres and sizes as fractions of the image, and multiplies class scores by objectness."""
    theirs = np.vstack(forward(net, x))
    centre, extent = (theirs[:, span] * x.shape[2:0:-1] for span in (slice(2), slice(2, 4)))
    assert_allclose((ours[:, :2] + ours[:, 2:4]) / 2, centre, atol=0.02, rtol=0)
    assert_allclose(ours[:, 2:4] - ours[:, :2], extent, atol=1e-3, rtol=2e-3)
    assert_allclose(ours[:, 4], theirs[:, 4], atol=5e-4, rtol=0)
    kept = theirs[:, 5:] > 0
    assert_allclose((ours[:, 4:5] * ours[:, 5:])[kept], theirs[:, 5:][kept], atol=5e-4, rtol=0)


@pytest.mark.parametrize(("name", "cfg"), [("yolov3", "yolov3.cfg"), ("yolov3_tiny", "yolov3-tiny.cfg")])
def test_random_weights_give_opencvs_rows(data, tmp_path, name, cfg):
    cfg, size = data / "darknet" / cfg, (128, 160)
    network, _ = resolve(cfg, weights="random")
    net, weights = read_with_opencv(cfg, network, tmp_path), write_weights(tmp_path / "random.weights", network)
    x = np.random.default_rng(0).standard_normal((2, *size, 3), np.float32)
    for model, target in [(name, "reference"), (cfg, "reference"), (name, "neon")]:
        first, second = zoo.load(model, target, weights=weights, size=size)(x)
        assert np.abs(first - second)[:, 4:].mean() > 0.05
        assert_same_rows(first, net, x[:1])
    weights.unlink()


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov7-tiny", "yolov3-tiny-prn", "enet-coco", "darknet19"])
def test_published_cfgs_agree_with_opencv(data, tmp_path, name):
    text = re.sub(r"(?m)^(width|height) *=.*", r"\1=96", (data / "models" / f"{name}.cfg").read_text())
    (cfg := tmp_path / "net.cfg").write_text(text)
    net = read_with_opencv(cfg, resolve(cfg, weights="random")[0], tmp_path)
    x = np.random.default_rng(0).standard_normal((2, 96, 96, 3), np.float32)
    first, second = zoo.load(cfg, "reference", weights="random")(x)
    assert not np.allclose(first, second, rtol=0.1, atol=0)
    if name == "darknet19":
        assert_allclose(first, forward(net, x[:1])[0].ravel(), atol=1e-6, rtol=1e-3)
    else:
        assert_same_rows(first, net, x[:1])


@pytest.mark.parametrize("activation", ["logistic", "mish", "relu", "swish", "tanh"])
def test_the_sections_of_later_yolos_and_of_classifiers(tmp_path, activation):
    sections = [
        "[net] width=9 height=7 channels=3",
        f"[convolutional] filters=8 size=3 stride=1 pad=1 batch_normalize=1 activation={activation}",
        "[route] layers=-1 groups=2 group_id=1",
        "[maxpool] size=3 stride=2",
        "[convolutional] filters=5 size=1 stride=1 activation=linear",
        "[avgpool]",
        "[softmax]",
    ]
    (cfg := tmp_path / "net.cfg").write_text("\n".join(sections).replace(" ", "\n"))
    net = read_with_opencv(cfg, resolve(cfg, weights="random")[0], tmp_path)
    x = np.random.default_rng(0).standard_normal((2, 7, 9, 3), np.float32)
    found = zoo.load(cfg, "reference", weights="random")(x)
    assert np.abs(found[0] - found[1]).max() > 1e-3
    assert_allclose(found, forward(net, x)[0].reshape(2, 5), atol=1e-6, rtol=0)


@pytest.fixture(scope="module")
def cfg(data):
    return data / "darknet" / "yolo-fastest-1.1-xl.cfg"


@pytest.fixture(scope="module")
def net(cfg, tmp_path_factory):
    return read_with_opencv(cfg, resolve(cfg)[0], tmp_path_factory.mktemp("opencv"))


@pytest.fixture(scope="module", params=TARGETS)
def fastest(cfg, request):
    return zoo.load("yolo_fastest", request.param, weights=cfg.with_suffix(".weights"))


@pytest.mark.parametrize("target", TARGETS)
def test_yolo_fastests_head_convolutions(cfg, net, target):
    graph = prepare(resolve(cfg)[0])
    heads = [x for x in graph.nodes if isinstance(x.op, ops.Conv) and x.shape[-1] == 255]
    x = cv2.dnn.blobFromImage(cv2.imread(cfg.with_name("dog.jpg")), 1 / 255, (320, 320), swapRB=True).transpose(
        0, 2, 3, 1
    )
    found = zoo.load(Graph(graph.inputs, heads), target)(x)
    for ours, theirs in zip(found, forward(net, x, ["conv_120", "conv_129"]), strict=True):
        assert_allclose(ours, theirs.transpose(0, 2, 3, 1), atol=1e-3, rtol=0)


def test_yolo_fastest_finds_the_dog_the_bicycle_and_the_car(cfg, net, fastest):
    x = fastest.preprocess(cfg.with_name("dog.jpg"))[np.newaxis]
    assert_same_rows(fastest(x)[0], net, x)
    found = fastest.predict(cfg.with_name("dog.jpg"), threshold=0.5)
    assert list(found.ids) == [16, 1, 2]
    assert_allclose(found.scores, [0.958, 0.894, 0.841], atol=0.03)
    assert_allclose(found.boxes, [(114, 189, 386, 536), (113, 127, 574, 497), (450, 78, 685, 163)], atol=4)


def opencv_detections(net, x, width, height):
    rows = np.vstack(forward(net, x))
    which, ids = np.nonzero(rows[:, 5:])
    scores, (centre, extent) = rows[which, 5 + ids], np.split(rows[which, :4] * [width, height, width, height], 2, 1)
    near, far = centre - extent / 2, centre + extent / 2
    kept = list(cv2.dnn.NMSBoxesBatched(np.hstack([near, extent]), scores, ids, LEAST_SCORE, 0.45))
    return np.hstack([near, far]).clip(0, [width, height] * 2)[kept], ids[kept], scores[kept]


def mean_average_precision(truth, detections):
    categories = sorted(truth.getCatIds())
    results = [
        {"image_id": image, "category_id": categories[index], "bbox": [*box[:2], *box[2:] - box[:2]], "score": score}
        for image, found in detections.items()
        for box, index, score in zip(*found, strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:2]  # over IoU 0.5 to 0.95, and at 0.5


@pytest.mark.parametrize("fastest", ["neon"], indirect=True)
def test_yolo_fastests_map_is_opencvs(data, net, fastest):
    truth, ours, theirs = COCO(data / "coco" / "instances.json"), {}, {}
    for key, image in truth.imgs.items():
        photo = data / "coco" / image["file_name"]
        found = fastest.predict(photo, threshold=LEAST_SCORE)
        ours[key] = found.boxes, found.ids, found.scores
        theirs[key] = opencv_detections(net, fastest.preprocess(photo)[np.newaxis], image["width"], image["height"])
    expected = mean_average_precision(truth, theirs)
    assert expected[1] > 0.3
    assert_allclose(mean_average_precision(truth, ours), expected, atol=0.01, rtol=0)
