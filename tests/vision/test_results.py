import json
import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

import zoo
from tests.tiny import answering, pixels
from zoo.jobs import run_folder
from zoo.vision.drawing import colour
from zoo.vision.masks import run_lengths

NAMES = ("cat", "dog", "bird")
PHOTO = pixels(0, 40, 24)


def detector():
    rows = [[2 * id, 0, 2 * id + 2, 4, 0.9 - id / 5, *np.eye(3)[id]] for id in range(3)]
    return answering(rows, output="boxes", fit="stretch", labels=NAMES)


def classifier():
    return answering([0.9, 0.7, 0.5], output="probabilities", labels=NAMES)


def segmenter(answer, **recipe):
    return answering(answer, **{"output": "segmentation", "fit": "stretch"} | recipe)


@pytest.mark.parametrize("model", [detector, classifier])
def test_a_result_is_a_sequence(model):
    found = model().predict(PHOTO)
    assert [(x.id, x.label, x.score) for x in found] == [(0, "cat", 0.9), (1, "dog", 0.7), (2, "bird", 0.5)]
    assert found[-1] == found[np.int64(2)] == list(found)[2]
    assert found[found.scores > 0.6].to_json() == found[:2].to_json() == found.to_json()[:2]
    assert found[[2, 0]].labels == found[np.array([2, 0])].labels == ("bird", "cat")
    assert not found[found.scores > 1]
    assert not found[[]]
    assert pickle.loads(pickle.dumps(found)).to_json() == found.to_json()
    with pytest.raises(IndexError):
        found[3]


@pytest.mark.parametrize("model", [detector, classifier])
def test_classes_are_chosen_before_the_top(model):
    for classes in ["bird", "dog"], [1, 2], {"dog", np.int64(2)}:
        assert model().predict(PHOTO, classes=classes).labels == ("dog", "bird")
        assert model().predict(PHOTO, classes=classes, top=1).labels == ("dog",)
    assert model().predict(PHOTO, classes="bird").ids.tolist() == model().predict(PHOTO, classes=2).ids.tolist() == [2]
    assert len(model().predict(PHOTO, classes=[])) == 0
    for classes, message in ("Dogs", "'dog'"), ([3], "0 to 2"), ([-1], "0 to 2"), ([0.5], "names or ids"):
        with pytest.raises(zoo.Error, match=message):
            model().predict_each([PHOTO], classes=classes)


def test_twenty_classes_in_a_row_have_distinct_colours():
    lab = cv2.cvtColor(np.array([[colour(id) for id in range(7, 27)]], np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    assert np.linalg.norm(lab[:, None] - lab, axis=2)[~np.eye(20, dtype=bool)].min() > 35


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.02, 0.5, 0.98, 1]), st.integers(0, 2), st.integers(0, 2))
def test_run_lengths_are_pycocotools(seed, density, before, after):
    patch = np.random.default_rng(seed).random((70, 9)) < density
    whole = np.pad(patch, (before, after))
    expected = coco_mask.encode(np.asfortranarray(whole, np.uint8))
    found = run_lengths(patch, (before, before), whole.shape[::-1])
    assert found == {"size": expected["size"], "counts": expected["counts"].decode()}


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)], ids=["channels last", "channels first"])
def test_logits_are_enlarged_as_opencv_does(order):
    logits = cv2.resize(np.random.default_rng(0).normal(size=(3, 3, 5)).astype(np.float32), (16, 16))
    found = segmenter(logits.transpose(order)).predict(pixels(0, 500, 300))
    assert found.ids.shape == (300, 500)
    assert (found.ids == cv2.resize(logits, (500, 300)).argmax(axis=2)).mean() > 0.999


RIGHT_HALF = np.tile(np.arange(8) >= 4, (8, 1))


@pytest.mark.parametrize(
    ("answer", "id"),
    [
        (RIGHT_HALF * 2.0, 2),
        (RIGHT_HALF[None] * 2.0, 2),
        (RIGHT_HALF[..., None] * 0.8 + 0.1, 1),
        (RIGHT_HALF * 9 - 4.5, 1),
    ],
    ids=["ids", "ids with a channel", "probabilities", "logits"],
)
def test_a_map_of_one_channel(answer, id):
    found = segmenter(answer).predict(PHOTO)
    np.testing.assert_array_equal(found.ids, np.tile(np.arange(40) >= 20, (24, 1)) * id)


def test_a_letterboxs_margin_is_left_out():
    ids = np.tile(np.arange(8.0)[:, None], 8)
    found = segmenter(ids, fit="pad-centre").predict(pixels(0, 16, 8))
    assert found.ids[:, 0].tolist() == [2, 2, 3, 3, 4, 4, 5, 5]


def test_a_segmentation_lists_draws_and_encodes_its_regions(tmp_path):
    ids = np.zeros((8, 8))
    ids[:, 6:], ids[:4, :2] = 2, 1
    model, photo = segmenter(ids, labels=("background", "dog", "bird")), np.zeros((160, 160), np.uint8)
    found = model.predict(photo)
    assert [(x.label, x.share) for x in found] == [("background", 0.625), ("bird", 0.25), ("dog", 0.125)]
    assert (len(found), str(found).split("\n")[1].split()) == (3, ["0.2500", "2", "bird"])
    np.testing.assert_array_equal(found.mask("dog", 2), found.ids > 0)
    drawn = np.asarray(found.draw())
    assert not drawn[150, 60].any()
    assert drawn[150, 150].tolist() == pytest.approx(np.array(colour(2)) / 2, abs=1)
    assert [x.label for x in model.predict(photo, classes="dog")] == ["dog"]
    (tmp_path / "photos").mkdir()
    cv2.imwrite(tmp_path / "photos/a.png", photo)
    run_folder(model, tmp_path / "photos", tmp_path / "rows.jsonl", classes=["dog", "bird"])
    entries = json.loads((tmp_path / "rows.jsonl").read_text())["result"]
    assert [entry["label"] for entry in entries] == ["bird", "dog"]
    for entry in entries:
        expected = coco_mask.encode(np.asfortranarray(found.ids == entry["id"], np.uint8))
        assert entry["mask"]["counts"].encode() == expected["counts"]


def test_a_segmentation_never_guesses():
    for model, message in [
        (segmenter(RIGHT_HALF * 1.0, fit="crop"), "crop"),
        (segmenter(RIGHT_HALF * 5.0, labels=NAMES), "class 5"),
        (segmenter(RIGHT_HALF * np.nan), "NaN"),
        (segmenter(np.zeros(10)), "a map over the photo"),
    ]:
        with pytest.raises(zoo.Error, match=message):
            model.predict(PHOTO)


def test_results_are_not_drawn_on_another_photo():
    with pytest.raises(zoo.Error, match="changed"):
        replace(detector().predict(PHOTO), photo=pixels(0, 9, 9)).draw()
