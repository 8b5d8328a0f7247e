import pickle

import numpy as np
import pytest

import zoo
from zoo.graph import Graph, input, relu
from zoo.resolving import find_model, resolve

SMALL = {"target": "reference", "weights": "random", "size": 32}


@pytest.mark.parametrize(
    ("name", "full_name"),
    [
        ("resnext50", "resnext50.a1h_in1k"),
        ("ResNeXt50", "resnext50.a1h_in1k"),
        ("resnext50.acl", "resnext50.acl"),
        ("mobilenet", "mobilenet_v1.ra4_in1k"),
    ],
)
def test_a_short_name_gives_the_default_tag(name, full_name):
    assert find_model(name).name == full_name
    assert full_name in zoo.list_models()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("resnext50.nope", {}, "no model 'resnext50.nope'. Choose from: .*resnext50.acl"),
        ("absent.cfg", {}, "no model file 'absent.cfg'"),
        (__file__, {}, "no file type '.py'"),
        (7, {}, "not a int"),
        ("mobilenet_bench", {"target": "neno"}, "no backend 'neno'"),
        ("mobilenet_bench", {"target": []}, "target must be"),
        ("mobilenet_bench", {"threads": -1}, "threads must be"),
        ("mobilenet_bench", {"layout": "chw"}, "no layout 'chw'"),
        ("mobilenet_bench", {"sise": 64}, "takes sise="),
        ("mobilenet_bench", {"weights": None}, "no published weights"),
        ("mobilenet_bench", {"weights": "absent"}, "no file or folder"),
        ("mobilenet_bench", {"weights": "x" * 5000}, "Cannot read"),
        ("mobilenet_bench", {"weights": [1]}, "not a list"),
        ("mobilenet_bench", {"labels": ["a"]}, "Give recipe= too"),
        ("mobilenet_bench", {"recipe": "imagenet"}, "takes a zoo.Recipe"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_argument_is_named(model, arguments, message):
    with pytest.raises(zoo.Error, match=message):
        zoo.load(model, **SMALL | arguments)


def test_weights_that_would_be_ignored_are_refused():
    x = input((3,))
    with pytest.raises(zoo.Error, match="Leave out weights="):
        zoo.load(Graph(x, relu(x)), "reference", weights={"a": np.ones(3)})


def test_resolving_fetches_nothing_and_passes_on_what_is_not_the_models(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_HOME", str(tmp_path))
    network, rest = resolve("resnet50", size=64, device="gpu")
    assert (network.graph.inputs[0].shape, rest) == ((1, 64, 64, 3), {"device": "gpu"})
    assert not list(tmp_path.iterdir())


def test_other_weights_have_no_labels_until_some_are_given(tmp_path):
    (path := tmp_path / "pets.txt").write_text("cat\ndog\n")
    assert resolve("mobilenet", weights="random")[0].recipe.labels is None
    for labels in (path, ["cat", "dog"]):
        assert resolve("mobilenet", weights="random", classes=2, labels=labels)[0].recipe.labels == ("cat", "dog")


def test_a_pickled_model_finds_its_files_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one.cfg").write_text("[net]\nwidth=1\nheight=1\nchannels=1\n[convolutional]\nactivation=linear")
    np.array([0, 0, 0, 0, 3, 2], "<f4").tofile("other.weights")
    pickled = pickle.dumps(zoo.load("one.cfg", "reference", weights="other.weights"))
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(pickled)(np.full((1, 1, 1, 1), 5, np.float32)) == 2 * 5 + 3


@pytest.mark.parametrize("name", ["best.pt", "model.PTH", "last.ckpt", "pytorch_model.bin"])
def test_a_pytorch_file_is_shown_the_way_through_onnx(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(zoo.Error, match=r"never opens.*yolo export.*save_for_hf"):
        zoo.load(tmp_path / name)
