import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import zoo
from tests.tiny import answering
from zoo.vision.suppression import _Suppression, suppress

BLACK = np.zeros((480, 640, 3), np.uint8)


def detector(*found, fit="letterbox", size=(416, 416), labels=("cat", "traffic light")):
    """Each of `found` is a box, a class and a score."""
    rows = [[*box, 1, *(score * np.eye(2)[id])] for box, id, score in found]
    return answering(rows, size, output="boxes", fit=fit, filter="linear", labels=labels)


@pytest.mark.parametrize(
    ("fit", "size", "box", "expected"),
    [
        ("letterbox", (416, 416), (104, 130, 312, 286), (160, 120, 480, 360)),
        ("letterbox", (416, 416), (0, 40, 416, 400), (0, 0, 640, 480)),
        ("letterbox", (416, 240), (48, 0, 208, 120), (0, 0, 320, 240)),
        ("letterbox", (416, 416), (-np.inf, 52, np.inf, 208), (0, 0, 640, 240)),
        ("stretch", (320, 160), (80, 40, 240, 120), (160, 120, 480, 360)),
        ("crop", (210, 210), (0, 0, 210, 210), (110, 30, 530, 450)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_boxes_are_in_the_photos_pixels(fit, size, box, expected):
    np.testing.assert_allclose(detector((box, 0, 0.9), fit=fit, size=size).predict(BLACK).boxes, [expected])


@pytest.mark.parametrize(
    ("second", "ids"),
    [(((1, 0, 11, 10), 0, 0.8), [0]), (((1, 0, 11, 10), 1, 0.8), [0, 1]), (((0, 0, 10, 10), 0, 0.9), [0])],
    ids=["same class", "another class", "same box from two scales"],
)
def test_suppression_is_per_class(second, ids):
    found = detector(second, ((0, 0, 10, 10), 0, 0.9), fit="stretch", size=(640, 480)).predict(BLACK, iou=0.45)
    assert found.ids.tolist() == ids
    assert found.to_json()[0] == {"id": 0, "label": "cat", "score": 0.9, "box": [0, 0, 10, 10]}


@given(
    st.integers(0, 2**32 - 1), st.sampled_from([1, 5, 128, 129, 700]), st.integers(1, 4), st.sampled_from([0.2, 0.45])
)
def test_suppression_is_opencvs(seed, count, classes, iou):
    random = np.random.default_rng(seed)
    corners, sizes = random.uniform(0, 100, (count, 2)), random.uniform(1, 40, (count, 2))
    ids, scores = random.integers(0, classes, count), (random.permutation(count) + 1) / count
    expected = cv2.dnn.NMSBoxesBatched(np.hstack([corners, sizes]).tolist(), scores.tolist(), ids.tolist(), 0, iou)
    assert suppress(np.hstack([corners, corners + sizes]), ids, scores, iou).tolist() == list(expected)


def darknets_suppression(boxes, scores, iou, beta):
    kept = []
    for index in np.argsort(-scores):
        a, b = boxes[index], boxes[kept]
        shared = np.maximum(np.minimum(a[2:], b[:, 2:]) - np.maximum(a[:2], b[:, :2]), 0).prod(axis=1)
        union = (a[2:] - a[:2]).prod() + (b[:, 2:] - b[:, :2]).prod(axis=1) - shared
        d = (((a[:2] + a[2:]) / 2 - (b[:, :2] + b[:, 2:]) / 2) ** 2).sum(axis=1)
        c = ((np.maximum(a[2:], b[:, 2:]) - np.minimum(a[:2], b[:, :2])) ** 2).sum(axis=1)
        if not (shared / union - (0 if beta is None else (d / c) ** beta) > iou).any():
            kept.append(index)
    return kept


@pytest.mark.parametrize("beta", [None, 0.6, 1])
@pytest.mark.parametrize("iou", [0, 0.45])
def test_many_boxes_of_every_size_are_suppressed_as_darknet_does(iou, beta):
    random = np.random.default_rng(0)
    corners, scores = random.uniform(0, 300, (1500, 2)), random.random(1500)
    boxes = np.hstack([corners, corners + np.exp(random.uniform(1, 5, (1500, 2)))])
    assert suppress(boxes, np.zeros(1500, int), scores, iou, beta).tolist() == darknets_suppression(
        boxes, scores, iou, beta
    )


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
def test_distance_is_measured_in_fractions_of_the_photo(fit):
    """In a photo four times as wide as it is high, a step down counts for four steps across."""
    photo, size = np.zeros((100, 400, 3), np.uint8), (400, 100 if fit == "stretch" else 400)
    top = (size[1] - 100) / 2

    def found(across, down):
        rows = [[x, top + y, x + 40, top + y + 40, 1, score] for x, y, score in [(0, 0, 0.9), (across, down, 0.8)]]
        return len(
            answering(rows, size, output="boxes", fit=fit, filter="linear", nms_beta=0.6).predict(photo, iou=0.5)
        )

    # Both pairs have an IoU of 0.6. The term is 0.034 across and 0.142 down, where in pixels both would be 0.108.
    assert (found(10, 0), found(0, 10)) == (1, 2)


def test_separate_boxes_are_not_compared_all_with_all(monkeypatch):
    def overlap(self, first, second, real=_Suppression._overlap):
        pairs.append(len(first) * len(second))
        return real(self, first, second)

    pairs, count = [], 50_000
    monkeypatch.setattr(_Suppression, "_overlap", overlap)
    corners = np.stack(np.divmod(np.arange(count), 250), axis=1).astype(np.float32) * 10
    scores = np.random.default_rng(0).random(count)
    assert len(suppress(np.hstack([corners, corners + 8]), np.zeros(count, int), scores, 0.45)) == count
    assert sum(pairs) < 1000 * count


def test_a_score_is_objectness_times_class():
    model = answering([[0, 0, 8, 8, 0.5, 0.1, 0.6]], output="boxes", threshold=0.5)
    assert len(model.predict(BLACK)) == 0
    assert model.predict(BLACK, threshold=0).scores == pytest.approx([0.3])


@pytest.mark.parametrize("row", [((0, 60, 99, 99), 0, 0.2), ((0, 0, 99, 50), 0, 0.9)], ids=["weak", "in the margin"])
def test_nothing_found_has_the_usual_types(row):
    nothing, something = detector(row).predict(BLACK), detector(((0, 60, 99, 99), 0, 0.9)).predict(BLACK)
    assert (nothing.boxes.shape, nothing.labels, json.dumps(nothing.to_json())) == ((0, 4), (), "[]")
    for name in ("boxes", "ids", "scores"):
        assert getattr(nothing, name).dtype == getattr(something, name).dtype
    np.testing.assert_array_equal(nothing.draw(), BLACK)


@pytest.mark.parametrize("column", [0, 4, 6])
def test_nan_is_not_taken_for_an_empty_scene(column):
    row = np.array([0, 0, 8, 8, 0.9, 0.9, 0.1])
    row[column] = np.nan
    with pytest.raises(zoo.Error, match="NaN"):
        answering([row], output="boxes").predict(BLACK)


@pytest.mark.parametrize("label", ["cat", "vélo", "two\nlines\x1b", "long " * 1000], ids=lambda label: ascii(label[:9]))
def test_a_box_in_the_corner_keeps_its_caption_in_the_picture(label):
    model = detector(((600, 0, 640, 200), 0, 0.9), fit="stretch", size=(640, 480), labels=[label, "other"])
    photo = Image.fromarray(BLACK)
    drawn = np.asarray(model.predict(photo).draw()).max(axis=2)
    assert drawn[100, 600] == drawn[100, 639] == 255
    plate = np.flatnonzero(drawn[0])
    assert plate[0] < 600
    assert drawn[2:18, plate[0] : 600].min() < 100, "dark text on the plate"
    assert not drawn[25:, :600].any()
    assert not np.asarray(photo).any()


def test_drawing_uses_the_photo_as_it_was(tmp_path):
    frame = np.full((48, 64, 3), (1, 2, 3), np.uint8)
    found = detector(((0, 0, 1, 1), 0, 0.1)).predict(frame, bgr=True)
    frame[:] = 0
    assert found.draw().getpixel((9, 9)) == (3, 2, 1)
    with pytest.raises(zoo.Error, match="font"):
        found.draw(font=tmp_path / "missing.ttf")


def test_a_real_detector_finds_what_opencv_does(data):
    folder = data / "darknet"
    cfg = folder / "yolo-fastest-1.1-xl.cfg"
    model = zoo.load(cfg, "reference", weights=cfg.with_suffix(".weights"), labels=folder / "coco.names")
    found = model.predict(folder / "dog.jpg", threshold=0.5)
    assert found.labels == ("dog", "bicycle", "car")
    np.testing.assert_allclose(found.scores, [0.958, 0.894, 0.841], atol=0.005)
    boxes = [[113.9, 188.5, 385.9, 535.6], [113.0, 126.7, 573.5, 497.3], [449.8, 78.2, 684.6, 162.5]]
    np.testing.assert_allclose(found.boxes, boxes, atol=1)
