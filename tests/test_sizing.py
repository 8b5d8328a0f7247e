import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import zoo
from zoo import graph as g
from zoo.catalogue import plugins
from zoo.models.blocks import image
from zoo.sizing import SIZES_KEPT

CFG = Path(__file__).parent / "stored" / "format-1" / "detector.cfg"


def unet(size=16):
    """It takes multiples of 4, since its halves must meet again."""
    x = image(size)
    fine = g.relu(g.conv(x, "fine", 8, 3, padding=1))
    coarse = g.relu(g.conv(g.max_pool(fine, 4), "coarse", 8, 3, padding=1))
    return g.Graph(x, g.conv(g.concat([fine, g.resize(coarse, scale=4)]), "mask", 2, 1))


def flat(size=8):
    x = image(size)
    return g.Graph(x, g.fully_connected(x, "logits", 3))


def valid(size=16):
    x = image(size)
    return g.Graph(x, g.conv(x, "wide", 4, 7))


@pytest.fixture(autouse=True)
def catalogue(monkeypatch):
    for build in (unet, flat, valid):
        spec = zoo.ModelSpec(build.__name__, build)
        monkeypatch.setitem(plugins.registry().models.offers, spec.name, [("tests", spec)])


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def at_one_size(x):
    return zoo.load("unet", "reference", weights="random", size=x.shape[1:3])(x)


@pytest.mark.parametrize("target", ["reference", "neon"])
def test_each_call_has_its_own_size(target):
    model = zoo.load("unet", target, weights="random", size="any")
    for shape in [(1, 8, 24, 3), (3, 16, 16, 3), (2, 36, 4, 3), (1, 8, 24, 3), (0, 12, 12, 3)]:
        x = noise(*shape)
        np.testing.assert_allclose(model(x), at_one_size(x), atol=1e-4)


def test_nchw_callers_open_the_last_two_axes():
    model, x = zoo.load("unet", "reference", weights="random", size="any", layout="nchw"), noise(1, 8, 12, 3)
    np.testing.assert_array_equal(model(x.transpose(0, 3, 1, 2)), at_one_size(x).transpose(0, 3, 1, 2))
    with pytest.raises(zoo.Error, match=r"\(N, 3, any, any\).*looks like NHWC"):
        model(x)


def test_many_threads_and_more_sizes_than_are_kept():
    model = zoo.load("unet", weights="random", size="any")
    inputs = [noise(1, 4 + 4 * (index % (2 * SIZES_KEPT)), 8, 3) for index in range(64)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(model, inputs), strict=True):
            np.testing.assert_allclose(y, at_one_size(x), atol=1e-4)


def test_a_pickled_model_still_takes_any_size():
    model, x = zoo.load("unet", "reference", weights="random", size="any"), noise(1, 4, 8, 3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_a_darknet_file_takes_any_size():
    x = noise(1, 24, 40, 3)
    fixed = zoo.load(CFG, "reference", weights="random", size=(24, 40))
    np.testing.assert_array_equal(zoo.load(CFG, "reference", weights="random", size="any")(x), fixed(x))


@pytest.mark.parametrize(
    ("name", "shape", "advice"),
    [
        ("unet", (1, 10, 17, 3), r"multiples of 4, such as \(1, 12, 20, 3\)"),
        ("valid", (1, 3, 40, 3), r"too small: it takes \(1, 8, 40, 3\)"),
        ("flat", (1, 9, 9, 3), r"One size that it takes is \(1, 8, 8, 3\)"),
        ("unet", (1, 8, 8, 4), r"takes the shape \(N, any, any, 3\)"),
        ("unet", (8, 8, 3), "Add the batch axis"),
    ],
)
def test_a_size_that_cannot_work_is_told_one_that_can(name, shape, advice):
    model = zoo.load(name, "reference", weights="random", size="any")
    with pytest.raises(zoo.Error, match=advice):
        model(noise(*shape))
    assert len(model(noise(1, 8, 8, 3))) == 1


def test_a_graph_has_its_size_built_in():
    with pytest.raises(zoo.Error, match="size built in"):
        zoo.load(unet(), weights="random", size="any")


def test_a_cut_model_takes_any_size():
    model = zoo.load("unet", "reference", weights="random", size="any", outputs=["coarse"])
    assert model(noise(1, 8, 20, 3)).shape == (1, 2, 5, 8)
