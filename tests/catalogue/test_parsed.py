"""The cache of parsed files. A stale entry would be a wrong answer."""

import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import zoo
from zoo.catalogue import parsed
from zoo.formats.onnx import importer
from zoo.graph import hints
from zoo.host import cache

X = np.random.default_rng(0).standard_normal((1, 80), np.float32)


def save(path, seed, external=False):
    """Gives what the file computes."""
    weights = np.random.default_rng(seed).standard_normal((80, 80), np.float32)
    x, y = (helper.make_tensor_value_info(name, 1, [1, 80]) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["product"]), helper.make_node("Relu", ["product"], ["y"])]
    graph = helper.make_graph(nodes, "dense", [x], [y], [numpy_helper.from_array(weights, "w")])
    path.with_name("weights.data").unlink(missing_ok=True)
    onnx.save(helper.make_model(graph), path, save_as_external_data=external, location="weights.data")
    return np.maximum(X @ weights, 0)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache")
    return tmp_path / "dense.onnx"


@pytest.fixture
def parses(monkeypatch):
    calls, read = [], importer.read
    monkeypatch.setattr(importer, "read", lambda *arguments: calls.append(1) or read(*arguments))
    return calls


def test_a_warm_start_parses_nothing_until_a_weight_is_read(path, parses):
    expected = save(path, seed=1)
    cold, warm = (zoo.resolving.resolve(path)[0] for _ in range(2))
    assert (len(parses), warm.graph.digest) == (1, cold.graph.digest)
    np.testing.assert_allclose(zoo.load(path, "reference")(X), expected, atol=1e-4)
    assert len(parses) == 2


@pytest.mark.parametrize("external", [False, True])
def test_new_contents_with_the_same_size_and_time_are_seen(path, external):
    for seed in (1, 2, 1):
        expected = save(path, seed, external)
        for file in path.parent.glob("*.*"):
            os.utime(file, (1, 1))
        for _ in range(2):
            np.testing.assert_allclose(zoo.load(path)(X), expected, atol=1e-4)


def test_a_file_replaced_after_a_warm_start_is_an_error(path):
    save(path, seed=1)
    _, warm = (zoo.resolving.resolve(path)[0] for _ in range(2))
    save(path, seed=2)
    with pytest.raises(zoo.Error, match="has changed"):
        zoo.load(warm, "reference")


def test_options_and_hints_have_entries_of_their_own(path):
    save(path, seed=1)
    assert zoo.load(path)(X).min() == 0
    assert zoo.load(path, outputs=["product"])(X).min() < 0
    with hints(target="reference"):
        assert list(zoo.load(path).plan.backends) == ["reference"]


def test_a_copy_does_not_depend_on_its_original(path, tmp_path):
    expected = save(path, seed=1, external=True)
    zoo.load(path)
    copy = shutil.copytree(tmp_path, tmp_path / "copy") / path.name
    save(path, seed=2, external=True)
    np.testing.assert_allclose(zoo.load(copy)(X), expected, atol=1e-4)


def test_an_entry_serves_a_machine_that_rounds_a_folded_constant_otherwise(path):
    """As when a container's image is built on one CPU and run on another."""
    save(path, seed=1)
    ones = iter([np.ones(80, np.float32), np.nextafter(np.ones(80, np.float32), 2)])

    def read(path):
        x = zoo.graph.input((80,))
        return zoo.Network(zoo.graph.Graph(x, x * next(ones)), pinned=(zoo.PinnedFile(path),))

    _, warm = (parsed.read_file(zoo.Importer(".onnx", read, cacheable=True), path, {}) for _ in range(2))
    np.testing.assert_allclose(zoo.load(warm, "reference")(X), X, rtol=1e-6)
