import json
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

import zoo
from tests.tiny import RECIPE, answering, classifier, pixels, write_photos
from zoo import graph as g

THOUSAND = [f"class {number}" for number in range(1000)]


def test_the_top_five_are_a_softmax_of_one_normalised_input():
    model = classifier()
    logits = model(model.preprocess(pixels())[None])[0].astype(float)
    top = model.predict(pixels())
    assert top.ids.tolist() == np.argsort(-logits)[:5].tolist()
    assert top.labels == tuple(map(str, top.ids))
    np.testing.assert_allclose(top.scores, (np.exp(logits) / np.exp(logits).sum())[top.ids], rtol=1e-5)
    assert len(model.predict(pixels(), top=99)) == 10


def test_ties_go_to_the_lower_class_and_shared_names_keep_their_ids():
    model = answering([0.1, 0.3, 0.3, 0.3], output="probabilities", labels=["cat", "crane", "crane", "dog"])
    assert model.predict(pixels(), top=2).to_json() == [
        {"id": 1, "label": "crane", "score": 0.3},
        {"id": 2, "label": "crane", "score": 0.3},
    ]


@pytest.mark.parametrize("labels", [THOUSAND, ["background", *THOUSAND]], ids=len)
def test_a_declared_background_class_is_not_counted(labels):
    top = answering(np.eye(1001)[1], labels=labels, label_offset=1).predict(pixels())
    assert (top.ids[0], top.labels[0]) == (0, "class 0")


def test_an_undeclared_background_class_is_an_error():
    with pytest.raises(zoo.Error, match=r"1001 class outputs.*1000 labels.*label_offset"):
        answering(np.eye(1001)[1], labels=THOUSAND).predict(pixels())


def test_a_label_too_many_is_named():
    with pytest.raises(zoo.Error, match=r"1000 class outputs.*1001 labels.*'name'.*delete it"):
        answering(np.eye(1000)[1], labels=["name", *THOUSAND]).predict(pixels())


def test_top_and_threshold_hold_for_classes_and_boxes_alike():
    classes = answering([0.1, 0.6, 0.3], output="probabilities")
    assert classes.predict(pixels(), threshold=0.2).ids.tolist() == [1, 2]
    assert str(classes.predict(pixels(), threshold=0.9)) == "Nothing found."
    boxes = answering([[x, 0, x + 1, 1, 0.3 + x / 10, 1] for x in range(7)], output="boxes", fit="stretch")
    assert len(boxes.predict(pixels())) == 7
    assert boxes.predict(pixels(), top=2).to_json() == boxes.predict(pixels()).to_json()[:2]


def test_softmax_is_never_applied_twice():
    logits = with_graph((8, 8, 3), g.flatten)
    probabilities = with_graph((8, 8, 3), lambda x: g.reshape(g.softmax(g.flatten(x)), (1, 1, 192)))
    np.testing.assert_allclose(probabilities.predict(pixels()).scores, logits.predict(pixels()).scores, rtol=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mean": (123.7, 116.3, 103.5)}, "mean.*divide these by 255"),
        ({"std": (255, 255, 255)}, "std.*divide these by 255"),
        ({"labels": {0: "cat", 1: "dog"}}, "in class order"),
        ({"labels": {"cat", "dog"}}, "in class order"),
    ],
)
def test_a_recipe_that_would_give_nonsense_is_refused(fields, message):
    with pytest.raises(zoo.Error, match=message):
        replace(RECIPE, **fields)


def test_labels_stay_text():
    label = 'a\x1b[2J\n"b"'
    top = answering([1.0], labels=[label]).predict(pixels())
    assert str(top).isprintable()
    assert json.loads(json.dumps(top.to_json()))[0]["label"] == label


def test_features_come_as_they_are():
    assert answering([[0.1, 2], [3, 4]], output="features").predict(pixels()).to_json() == [0.1, 2, 3, 4]


def test_nchw_predicts_the_same():
    nhwc, nchw = classifier(), classifier(layout="nchw")
    np.testing.assert_array_equal(nchw(nchw.preprocess(pixels())[None]), nhwc(nhwc.preprocess(pixels())[None]))
    assert nchw.predict(pixels()).to_json() == nhwc.predict(pixels()).to_json()


def with_graph(shape, build, **recipe):
    x = g.input(shape)
    return zoo.load(g.Graph(x, build(x)), "reference", recipe=replace(RECIPE, **recipe))


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda: classifier(recipe=None), "no recipe"),
        (lambda: with_graph((8, 8, 3), lambda x: g.relu(g.dummy(x, (10,)))), "dummy"),
        (lambda: with_graph((8,), g.relu), r"1 or 3 channels.*\(1, 8\)"),
        (lambda: with_graph((8, 8, 3), lambda x: [g.relu(x), g.flatten(x)]), "one output"),
        (lambda: with_graph((8, 8, 3), g.relu), "one number for each class"),
        (lambda: with_graph((8, 8, 3), g.flatten, output="boxes"), r"5 \+ classes"),
        (lambda: answering([1, np.nan]), "NaN"),
    ],
)
def test_predict_never_guesses(load, message):
    model = load()
    with pytest.raises(zoo.Error, match=message):
        model.predict(pixels())


@pytest.mark.parametrize("options", [{"top": 0}, {"threshold": 50}, {"iou": float("nan")}, {"threshold": "0.5"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(zoo.Error, match=f"{next(iter(options))} must be"):
        classifier().predict(pixels(), **options)


@pytest.mark.parametrize("target", ["reference", "neon"])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_result_depends_on_no_neighbour(tmp_path, target, threads):
    model, paths = classifier(target, threads=threads), write_photos(tmp_path, 21)
    alone = [model.predict(path).to_json() for path in paths]
    assert len(set(map(str, alone))) == 21
    assert [result.to_json() for result in model.predict(paths)] == alone
    for number in (0, 9, 20):
        paths[number].write_bytes(b"broken")
    for number, result in enumerate(model.predict_each(paths)):
        if number in (0, 9, 20):
            assert isinstance(result, zoo.Error)
            assert paths[number].name in str(result)
        else:
            assert result.to_json() == alone[number]


def test_a_list_gives_a_list(tmp_path):
    model, paths = classifier(), write_photos(tmp_path, 2)
    assert len(model.predict(np.array(paths))) == len(model.predict(np.array(paths, str))) == 2
    assert model.predict([]) == []
    assert len(model.predict(np.stack([pixels(0), pixels(1)]))) == 2
    with pytest.raises(zoo.Error, match=r"index 1.*uint8"):
        model.predict([pixels(), pixels() / 255])
    with pytest.raises(zoo.Error, match="many photos"):
        model.predict_each("cat.jpg")


def test_a_camera_may_reuse_its_buffer():
    def frames():
        buffer = pixels()
        for seed in range(20):
            buffer[:] = pixels(seed)[..., ::-1]
            yield buffer

    model = classifier(threads=2)
    expected = [model.predict(pixels(seed)).to_json() for seed in range(20)]
    assert [result.to_json() for result in model.predict(frames(), bgr=True)] == expected


def test_a_stream_reads_little_ahead_and_leaves_no_threads():
    before, photos = threading.active_count(), iter([pixels()] * 1000)
    stream = classifier(threads=2).predict_each(photos)
    next(stream)
    stream.close()
    assert len(list(photos)) > 970
    assert threading.active_count() == before


def test_importing_zoo_does_not_import_pillow():
    subprocess.run([sys.executable, "-c", "import sys, zoo; assert 'PIL' not in sys.modules"], check=True)
