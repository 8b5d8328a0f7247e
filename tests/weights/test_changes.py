"""A model keeps the weights that it was loaded with, or says that they have changed."""

import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import zoo
from tests.loopback import tiny_graph, tiny_weights
from zoo import onnx
from zoo.loading import prepare
from zoo.resolving import resolve
from zoo.weights import folder
from zoo.weights.binding import bind

X = np.random.default_rng(0).standard_normal((1, 6, 6, 3), np.float32)
CFG = "[net]\nwidth=6\nheight=6\nchannels=3\n[convolutional]\nfilters=2\nsize=1\nactivation=linear\n"
CHANGED = "changed since|must stay in place"


def save_checkpoint(place, seed):
    save_file(tiny_weights(seed), place / "best.safetensors")
    return tiny_graph(), place / "best.safetensors"


def save_folder(place, seed):
    for name, values in tiny_weights(seed).items():
        np.save(place / name, values)
    return tiny_graph(), place


def save_darknet(place, seed):
    (place / "net.cfg").write_text(CFG)
    (place / "net.weights").write_bytes(bytes(16) + np.random.default_rng(seed).random(8, np.float32).tobytes())
    return place / "net.cfg", None


def by_rename(old, new):
    new.replace(old)


def in_place_keeping_the_time(old, new):
    before = old.stat()
    old.write_bytes(new.read_bytes())
    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))


def by_deleting(old, _):
    old.unlink()


@pytest.fixture(params=[save_checkpoint, save_folder, save_darknet])
def save(request):
    return request.param


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    (tmp_path / "new").mkdir()
    return tmp_path / "new"


def change_all(change, old, new):
    for path in list(old.iterdir()):
        change(path, new / path.name)


@pytest.mark.parametrize("change", [by_rename, in_place_keeping_the_time, by_deleting])
def test_a_loaded_model_never_reads_other_weights(save, change, old, new):
    source, weights = save(old, 0)
    save(new, 1)
    model = zoo.load(source, "reference", weights=weights)
    expected = zoo.load(source, "reference", weights=weights)(X)
    half_loaded = prepare(resolve(source, weights=weights)[0])
    change_all(change, old, new)
    assert np.array_equal(model(X), expected)
    with pytest.raises(zoo.Error, match=CHANGED):
        onnx.export(model.graph)
    with pytest.raises(zoo.Error, match=CHANGED):
        zoo.load(half_loaded, "reference")


def test_a_folder_swapped_while_it_is_opened_is_no_blend(old, new, monkeypatch):
    graph, _ = save_folder(old, 0)
    save_folder(new, 1)
    read = folder.read_pinned_npy

    def read_and_swap(*arguments):
        stored = read(*arguments)
        if new.exists():
            old.rename(old.with_name("older"))
            new.rename(old)
        return stored

    monkeypatch.setattr(folder, "read_pinned_npy", read_and_swap)
    with pytest.raises(zoo.Error, match=CHANGED):
        resolve(graph, weights=old)[0].weights(graph)


def test_a_changed_mapping_is_never_exported():
    weights = tiny_weights()
    model = zoo.load(tiny_graph(), "reference", weights=weights)
    weights["first_weights"][0, 0, 0, 0] += 1
    with pytest.raises(zoo.Error, match="'first_weights' has changed"):
        onnx.export(model.graph)


def test_digests_follow_the_contents_and_read_no_values(save, old, new, monkeypatch):
    def digests(source, weights):
        network, _ = resolve(source, weights=weights)
        return [x.digest for x in bind(network.graph, network.weights).tensors[1:] if not x.inputs]

    monkeypatch.setattr(zoo.PinnedFile, "array", lambda *_: pytest.fail("values were read"))
    first = digests(*save(old, 0))
    assert len(set(first)) == len(first)
    assert digests(*save(new, 0)) == first
    assert not set(digests(*save(new, 1))) & set(first)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on descriptors")
def test_a_thousand_files_need_few_descriptors(tmp_path):
    script = """
import resource, numpy as np, zoo
from zoo.graph import Graph, input, scale
x = y = input([1])
for number in range(500):
    y = scale(y, f"scale{number}")
for name in Graph(x, y).parameters:
    np.save(name, [1.0])
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
print(zoo.load(Graph(x, y), "reference", weights=".")(np.zeros((1, 1))).item())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "500.0\n"
