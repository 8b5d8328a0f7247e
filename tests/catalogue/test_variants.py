import numpy as np
import pytest

import zoo
from zoo import graph as g

X = np.random.default_rng(0).standard_normal((2, 6, 6, 3), np.float32)


def layers():
    x = g.input((6, 6, 3))
    raw = g.conv(x, "stem", 4, 3)
    normal = g.batch_norm(raw, "norm")
    return x, raw, normal, g.fully_connected(g.relu(normal) + g.relu(raw), "logits", 5)


def weights_of(graph):
    random = np.random.default_rng(1)
    return {name: random.uniform(0.5, 1, x.shape) for name, x in graph.parameters.items()}


def test_outputs_cut_a_model_at_named_layers():
    x, raw, normal, logits = layers()
    whole, part = g.Graph(x, logits), g.Graph(x, [normal, raw])
    weights = weights_of(whole)
    expected = zoo.load(part, "reference", weights={name: weights[name] for name in part.parameters})(X)
    found = zoo.load(whole, "reference", weights=weights, outputs=["norm", "stem"])(X)
    for y, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(y, wanted)


def test_weights_are_judged_on_the_whole_model():
    x, *_, logits = layers()
    weights = weights_of(g.Graph(x, logits)) | {"logits_biases": np.zeros(7)}
    with pytest.raises(zoo.Error, match="logits_biases"):
        zoo.load(g.Graph(x, logits), "reference", weights=weights, outputs=["stem"])


@pytest.mark.parametrize(
    ("outputs", "message"), [(["logit"], "Similar names: 'logits'"), ([], "a list of"), ([3], "a list of")]
)
def test_a_wrong_name_is_an_error(outputs, message):
    x, *_, logits = layers()
    with pytest.raises(zoo.Error, match=message):
        zoo.load(g.Graph(x, logits), weights="random", outputs=outputs)


def test_a_name_of_two_branches_is_refused():
    x = g.input((4,))
    with pytest.raises(zoo.Error, match="2 tensors are named 'same'"):
        zoo.load(g.Graph(x, g.add(g.relu(x, "same"), g.exp(x, "same"), "sum")), outputs=["same"])
