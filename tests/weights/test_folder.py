import hashlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from tests.mutation import mutations
from zoo import limits
from zoo.graph import Graph, conv, depthwise_conv, input, scale
from zoo.weights.folder import write_folder

pixels = input((5, 5, 3))
GRAPH = Graph(pixels, scale(depthwise_conv(conv(pixels, "conv", 8, 3), "depthwise", 3), "scale"))
_generator = np.random.default_rng(0)
WEIGHTS = {name: _generator.standard_normal(x.shape, np.float32) for name, x in GRAPH.parameters.items()}
X = _generator.standard_normal((1, 5, 5, 3), np.float32)


def run(weights):
    return zoo.load(GRAPH, "reference", weights=weights)(X)


@pytest.fixture
def folder(tmp_path):
    for name, values in WEIGHTS.items():
        np.save(tmp_path / name, values)
    return tmp_path


def refusal(weights):
    with pytest.raises(zoo.Error) as caught:
        run(weights)
    return str(caught.value)


def test_every_missing_and_misshapen_file_is_in_one_error(folder):
    (folder / "conv_biases.npy").unlink()
    (folder / "scale_add.npy").unlink()
    np.save(folder / "conv_weights.npy", WEIGHTS["conv_weights"].transpose(2, 3, 1, 0))
    message = refusal(folder)
    assert "'conv_biases.npy' is missing" in message
    assert "'scale_add.npy' is missing" in message
    assert "'conv_weights.npy' has shape (3, 3, 3, 8), where (8, 3, 3, 3) is declared" in message


def test_a_mapping_is_checked_as_a_folder_is():
    message = refusal({"conv_weights": np.zeros(3), "conv_biases": [[1], [1, 2]]})
    assert "has shape (3,)" in message
    assert "'conv_biases' is no array" in message
    assert message.count("is missing") == 4


def test_weights_are_random_only_on_request():
    assert "no published weights" in refusal(None)
    assert np.array_equal(run("random"), run("random"))


@pytest.mark.parametrize("respell", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x.astype("f8")])
def test_order_and_number_type_do_not_matter(folder, respell):
    for name, values in WEIGHTS.items():
        np.save(folder / name, respell(values))
    assert np.array_equal(run(folder), run(WEIGHTS))


@pytest.mark.parametrize(
    ("name", "shape"), [("depthwise_weights", (8, 3, 3)), ("depthwise_weights", (1, 8, 3, 3)), ("scale_mul", (8, 1, 1))]
)
def test_the_compute_librarys_shapes_are_accepted(folder, name, shape):
    np.save(folder / name, WEIGHTS[name].reshape(shape))
    assert np.array_equal(run(folder), run(WEIGHTS))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda contents: contents[:-4], "truncated"),
        (lambda contents: contents[:40], "truncated"),
        (lambda contents: b"", "truncated"),
        (lambda contents: contents + bytes(4), "too long"),
        (lambda contents: b"\n<!DOCTYPE html><html>Sign in</html>", "a web page"),
        (lambda contents: b"version https://git-lfs", "not a .npy file"),
        (lambda contents: contents.replace(b"<f4", b"<i4"), "holds int32"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(folder, damage, cause):
    path = folder / "conv_weights.npy"
    path.write_bytes(damage(path.read_bytes()))
    message = refusal(folder)
    assert "conv_weights.npy" in message
    assert cause in message
    assert "allow_pickle" not in message


def test_objects_are_never_unpickled(folder, capsys):
    class Loud:
        def __reduce__(self):
            return print, ("unpickled",)

    np.save(folder / "conv_weights", {"weights": Loud()})
    assert "pickled Python objects" in refusal(folder)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_one_value_that_is_no_float32_number_names_its_tensor(folder, value):
    values = WEIGHTS["depthwise_weights"].astype("f8")
    values[3, 0, 1, 1] = value
    np.save(folder / "depthwise_weights", values)
    assert "'depthwise_weights.npy' holds NaN or infinity" in refusal(folder)


def test_changing_a_mapping_afterwards_does_not_change_the_model():
    weights = {name: values.copy() for name, values in WEIGHTS.items()}
    model = zoo.load(GRAPH, "reference", weights=weights)
    weights["conv_weights"][:] = 0
    assert np.array_equal(model(X), run(WEIGHTS))


def test_each_file_is_read_once(folder, monkeypatch):
    paths, array = [], zoo.PinnedFile.array
    monkeypatch.setattr(zoo.PinnedFile, "array", lambda file, *span: paths.append(file.path.stem) or array(file, *span))
    run(folder)
    assert sorted(paths) == sorted(WEIGHTS)


def test_a_folder_of_format_1_opens(folder):
    """Written out by hand, so that a change to the writer cannot hide one to the format."""
    files = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.glob("*.npy")}
    (folder / "manifest.json").write_text(json.dumps({"format": 1, "files": files}))
    assert np.array_equal(run(folder), run(WEIGHTS))
    (folder / "manifest.json").write_text(json.dumps({"format": 99, "files": files}))
    assert "Upgrade zoo" in refusal(folder)


def test_an_oversized_manifest_is_refused(folder, monkeypatch):
    write_folder(folder, WEIGHTS.items())
    monkeypatch.setattr(limits, "MANIFEST_BYTES", 100)
    assert "the limit is 100" in refusal(folder)


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    write_folder(folder, WEIGHTS.items())
    return folder


@pytest.mark.parametrize("name", ["manifest.json", "conv_weights.npy", "scale_mul.npy"])
@settings(max_examples=100)
@given(st.data())
def test_a_mutated_folder_gives_an_error_or_the_same_result(sealed, name, drawn):
    original = (sealed / name).read_bytes()
    (sealed / name).write_bytes(drawn.draw(mutations(original)))
    try:
        assert np.array_equal(run(sealed), run(WEIGHTS))
    except zoo.Error:
        pass
    finally:
        (sealed / name).write_bytes(original)


def test_a_tensor_that_the_model_lacks_is_refused(folder):
    assert "lacks, such as 'deeper_weights'" in refusal(WEIGHTS | {"deeper_weights": np.ones(3)})
    (folder / "notes.txt").touch()
    (folder / "._conv_weights.npy").touch()
    assert np.array_equal(run(folder), run(WEIGHTS | {"bn.num_batches_tracked": 3}))
    np.save(folder / "deeper_weights", np.ones(3))
    assert "lacks, such as 'deeper_weights.npy'" in refusal(folder)


def test_tensors_are_judged_before_a_cut(folder):
    for weights in (folder, WEIGHTS):
        assert zoo.load(GRAPH, "reference", weights=weights, outputs=["conv"])(X).shape == (1, 3, 3, 8)
    with pytest.raises(zoo.Error, match="that the model lacks"):
        zoo.load(GRAPH, "reference", weights=WEIGHTS | {"deeper_weights": np.ones(3)}, outputs=["conv"])


def test_cnn_data_may_hold_other_arrays(tmp_path):
    folder = tmp_path / "cnn_data" / "mine"
    folder.mkdir(parents=True)
    for name, values in (WEIGHTS | {"expected": X}).items():
        np.save(folder / name, values)
    assert np.array_equal(run(folder), run(WEIGHTS))
