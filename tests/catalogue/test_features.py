import numpy as np
import pytest
from safetensors.numpy import save_file

import zoo
from zoo import graph as g
from zoo.resolving import resolve

X = np.random.default_rng(0).standard_normal((2, 4, 4, 3), np.float32)


@pytest.mark.parametrize(
    "head",
    [
        lambda x: g.fully_connected(x, "fc", 7),
        lambda x: g.softmax(g.flatten(g.conv(x, "fc", 7, 1))),
        lambda x: g.sigmoid(g.fully_connected(x, "fc", 7, bias=False) + np.ones(7)),
    ],
)
def test_features_are_what_any_classifier_reads(head):
    x = g.input((4, 4, 3))
    model = zoo.load(g.Graph(x, head(g.average_pool(x))), "reference", weights="random", features=True)
    np.testing.assert_allclose(model(X), X.mean(axis=(1, 2)), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "does not end in a classifier"), ({"outputs": ["a"]}, "only one"), ({"features": "yes"}, "True or False")],
)
def test_features_that_cannot_be_given_are_refused(options, message):
    with pytest.raises(zoo.Error, match=message):
        resolve("yolov3_tiny", **{"features": True} | options)


def test_a_plugin_reads_pytorchs_checkpoints_with_its_own_names(tmp_path):
    x = g.input((4, 4, 3))
    graph = g.Graph(x, g.batch_norm(g.conv(x, "stem/conv", 1, 1, bias=False), "norm", epsilon=0))
    values = {"weight": 3, "bias": 1, "running_mean": 0, "running_var": 4}
    state = {f"norm.{part}": np.float32([value]) for part, value in values.items()}
    save_file(state | {"features.0.weight": np.ones((1, 3, 1, 1), np.float32)}, tmp_path / "model.safetensors")
    found = zoo.pytorch_reader({"stem/conv": "features.0"})(tmp_path / "model.safetensors", graph)
    model = zoo.load(graph, "reference", weights={name: stored.read() for name, stored in found.items()})
    np.testing.assert_allclose(model(X)[..., 0], X.sum(axis=3) * 1.5 + 1, atol=1e-6)
