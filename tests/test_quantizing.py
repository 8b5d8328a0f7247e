"""`dtype=` and `calibration=` as users give them, and the folders of `zoo.quantize`."""

import hashlib
import json
import pickle
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from hypothesis import given
from PIL import Image

import zoo
from tests import tiny
from tests.conftest import unavailable
from tests.mutation import mutations
from zoo import graph as g
from zoo.catalogue import store
from zoo.cli import main
from zoo.loading import prepare
from zoo.onnx import export
from zoo.quantization.conversion import convert
from zoo.resolving import find_model, resolve
from zoo.vision import find_photos
from zoo.weights.seeded import random_weights

OPTIONS = {"target": "reference", "recipe": replace(tiny.RECIPE, labels=tuple("abcdefghij"))}


def network():
    x = g.input((16, 16, 3))
    y = g.leaky_relu(g.batch_norm(g.conv(x, "conv", 8, 3, stride=2, bias=False), "norm"))
    return g.Graph(x, g.fully_connected(g.relu(g.depthwise_conv(y, "depthwise", 3)), "logits", 10))


def load(**options):
    return zoo.load(network(), **OPTIONS | {"weights": "random"} | options)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return tiny.write_photos(tmp_path_factory.mktemp("photos"), 10)


@pytest.fixture(scope="module")
def inputs(photos):
    return np.stack(list(map(load().preprocess, photos)))


@pytest.fixture(scope="module")
def stored(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("stored") / "int8"
    return folder, zoo.quantize(network(), photos[0].parent, folder, weights="random", **OPTIONS)


def test_every_form_of_calibration_gives_the_same_model(photos, inputs, tmp_path):
    np.save(tmp_path / "batch.npy", inputs)
    want = load(dtype="int8", calibration=photos)(inputs)
    assert 0 < np.abs(want - load()(inputs)).max() < 0.1 * want.std()
    images = [Image.open(photo) for photo in photos]
    batches = (part for part in (inputs[:3], inputs[3:].astype(np.float64)))
    for form in (str(photos[0].parent), images, list(map(np.asarray, images)), inputs, batches, tmp_path / "batch.npy"):
        np.testing.assert_array_equal(load(dtype="int8", calibration=form)(inputs), want)
    for form in (photos, planes := inputs.transpose(0, 3, 1, 2)):
        np.testing.assert_array_equal(load(dtype="int8", calibration=form, layout="nchw")(planes), want)


def test_several_inputs_calibrate_from_tuples():
    x, y = g.input((3,), "x"), g.input((4,), "y")
    graph = g.Graph([x, y], g.fully_connected(x, "a", 2) + g.fully_connected(y, "b", 2))
    arrays = np.split(np.random.default_rng(0).random((20, 7), np.float32), [3], axis=1)
    exact = zoo.load(graph, "reference", weights="random")(*arrays)
    for form in (zip(*arrays, strict=True), [tuple(arrays)]):
        model = zoo.load(graph, "reference", weights="random", dtype="int8", calibration=form)
        np.testing.assert_allclose(model(*arrays), exact, atol=0.05)


def test_a_pickled_model_needs_no_photos(photos, inputs):
    model = load(dtype="int8", calibration=iter(photos))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(inputs), model(inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "f64"}, "Choose from: f32, bf16, f16, int8"),
        ({"dtype": "int8"}, "calibration=photos.*zoo quantize"),
        ({"dtype": "int8", "calibration": []}, "nothing to calibrate on"),
        ({"dtype": "int8", "calibration": "no-such-folder"}, "no-such-folder"),
        ({"dtype": "int8", "calibration": np.full((1, 16, 16, 3), np.nan)}, "NaN"),
        ({"dtype": "int8", "calibration": np.zeros((1, 8, 8, 3))}, r"takes the shape \(N, 16, 16, 3\)"),
        ({"dtype": "int8", "calibration": [tiny.pixels()], "recipe": None}, "float32 arrays"),
        ({"dtype": "int8", "calibration": {"input": (0, np.inf)}}, "no finite"),
        ({"calibration": [tiny.pixels()]}, "dtype='int8'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(zoo.Error, match=message):
        load(**options)


def test_published_weights_without_ranges_are_refused_before_the_download(monkeypatch):
    monkeypatch.setattr(store, "fetch", pytest.fail)
    with pytest.raises(zoo.Error, match="have none"):
        zoo.load("yolov3", "reference", dtype="int8")
    with pytest.raises(zoo.Error, match="have none"):
        zoo.load("mobilenet_v2", "reference", weights="random", dtype="int8")


def with_ranges():
    for spec in map(find_model, zoo.list_models()):
        if spec.ranges:
            is_large = spec.published.size > 2**25 and "50" not in spec.name
            yield pytest.param(spec.name, marks=[pytest.mark.slow] if is_large else [])


@pytest.mark.parametrize("name", list(with_ranges()))
def test_shipped_ranges_fit_their_graph(name):
    calibration = resolve(name)[0].ranges()
    graph = convert(prepare(resolve(name, weights="random")[0]), "int8", calibration)
    layers = [node for node in graph.nodes if isinstance(node.op, g.ops.Filter | g.ops.MatMul)]
    assert {node.dtype for node in layers if node.name not in calibration.float_layers} == {g.DType.U8}


@pytest.mark.parametrize(("dtype", "most"), [("bf16", 0.05), ("f16", 0.01), ("int8", 0.15)])
def test_published_weights_keep_their_answers(data, dtype, most):
    try:
        exact, narrow = (zoo.load("mobilenet_v2", "reference", dtype=each) for each in ("f32", dtype))
    except zoo.Error as error:
        unavailable(f"needs the published weights: {error}")
    x = np.stack([exact.preprocess(photo) for photo in list(find_photos(data / "imagenet"))[1:6:2]])
    want, got = exact(x), narrow(x)
    assert np.abs(got - want).mean() < most
    assert got.argmax(axis=1).tolist() == want.argmax(axis=1).tolist()


def test_a_folder_holds_8_bit_weights_and_gives_what_calibrating_gives(stored, photos, inputs):
    folder, agreement = stored
    assert np.load(folder / "logits_weights.npy").dtype == np.int8
    model = load(weights=folder, dtype="int8")
    seen = [photo for index, photo in enumerate(photos) if index % 5]
    np.testing.assert_array_equal(model(inputs), load(dtype="int8", calibration=seen)(inputs))
    want, got = load()(inputs[::5]), model(inputs[::5])
    assert (agreement.calibrated_on, agreement.checked_on, agreement.held_out) == (8, 2, True)
    assert agreement.mean_error == pytest.approx(np.abs(got - want).mean())
    assert agreement.same_answer == (got.argmax(axis=1) == want.argmax(axis=1)).mean()


def test_a_folder_of_format_1_opens(tmp_path):
    """Written out by hand, so that it stays as it is when the writer changes."""
    arrays = {"f_weights": np.int8([[127, -64]]), "f_weights.scales": np.float32([1 / 64]), "f_biases": np.float32([1])}
    for name, values in arrays.items():
        np.save(tmp_path / f"{name}.npy", values)
    files = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.iterdir()}
    record = {"format": 1, "labels": None, "ranges": {"input": [0, 255 / 64], "f": [-128 / 16, 127 / 16, []]}}
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 1, "int8": record, "files": files}))
    x = g.input((2,))
    model = zoo.load(g.Graph(x, g.fully_connected(x, "f", 1)), "reference", weights=tmp_path, dtype="int8")
    assert model(np.float32([[1, 0.5]])).item() == 2.5


def test_a_folder_run_as_f32_says_so(stored):
    with pytest.warns(zoo.Notice, match="dtype='int8'"):
        load(weights=stored[0])


def test_a_folder_from_a_later_release_or_for_another_model_is_refused(stored, tmp_path):
    with pytest.raises(zoo.Error, match=r"conv_biases\.npy"):
        tiny.classifier(weights=stored[0], dtype="int8")
    manifest = json.loads((stored[0] / "manifest.json").read_text())
    manifest["int8"]["format"] = 3
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(zoo.Error, match="Upgrade zoo"):
        load(weights=tmp_path, dtype="int8")


def test_a_damaged_manifest_gives_an_error_or_a_model(stored, tmp_path):
    folder = shutil.copytree(stored[0], tmp_path / "copy")
    contents = (folder / "manifest.json").read_bytes()

    @given(mutations(contents))
    def check(damaged):
        (folder / "manifest.json").write_bytes(damaged)
        with suppress(zoo.Error):
            assert load(weights=folder, dtype="int8").graph.nodes[0].dtype == g.DType.U8

    check()


def test_nothing_is_overwritten_or_left_behind(stored, photos, tmp_path):
    with pytest.raises(zoo.Error, match="exists already"):
        zoo.quantize(network(), photos, stored[0], weights="random", **OPTIONS)
    with pytest.raises(zoo.Error, match="no-such"):
        zoo.quantize(network(), photos, tmp_path / "new", check="no-such.jpg", weights="random", **OPTIONS)
    assert not list(tmp_path.iterdir())


def test_the_command_on_a_file_that_holds_its_own_weights(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("inputs.npy", inputs[:4])
    for name, model in [("mine.onnx", load()), ("other.onnx", tiny.classifier())]:
        (tmp_path / name).write_bytes(export(model.graph).SerializeToString())
    result = CliRunner().invoke(main, "quantize mine.onnx inputs.npy out --target reference", catch_exceptions=False)
    assert "calibrated on 4 samples, checked on the same" in result.output
    want = load()(inputs[:4])
    got = zoo.load("mine.onnx", "reference", weights="out", dtype="int8")(inputs[:4])
    assert 0 < np.abs(got - want).max() < 0.1 * want.std()
    with pytest.raises(zoo.Error, match="calibrated for another file"):
        zoo.load("other.onnx", "reference", weights="out", dtype="int8")


def test_a_folder_keeps_the_labels_that_other_weights_would_lose(photos, tmp_path):
    options = {"target": "reference", "size": 32, "width": 0.25, "classes": 3}
    zoo.quantize("mobilenet_v1", photos[:2], tmp_path, weights="random", labels=["x", "y", "z"], **options)
    assert zoo.load("mobilenet_v1", weights=tmp_path, dtype="int8", **options).recipe.labels == ("x", "y", "z")


def test_a_folder_keeps_the_class_count_of_fine_tuned_weights(photos, tmp_path):
    options = {"target": "reference", "size": 32, "width": 0.25}
    graph = resolve("mobilenet_v1", weights="random", classes=3, **options)[0].graph
    tuned = {name: stored.read() for name, stored in random_weights(graph).items()}
    zoo.quantize("mobilenet_v1", photos[:1], tmp_path, weights=tuned, dtype="int8", **options)
    assert zoo.load("mobilenet_v1", weights=tmp_path, dtype="int8", **options).graph.outputs[0].shape == (1, 3)


def test_ranges_are_refused_once_a_files_external_data_has_changed(inputs, tmp_path):
    path, folder = tmp_path / "mine.onnx", tmp_path / "int8"
    onnx.save(export(load().graph), path, save_as_external_data=True, location="mine.data")
    zoo.quantize(path, inputs[:2], folder, target="reference")
    (2 * np.fromfile(tmp_path / "mine.data", np.float32)).tofile(tmp_path / "mine.data")
    with pytest.raises(zoo.Error, match="calibrated for another file"):
        zoo.load(path, "reference", weights=folder, dtype="int8")
