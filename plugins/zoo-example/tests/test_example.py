import numpy as np
import pytest
from PIL import Image

import zoo
import zoo.testing

test_conformance = zoo.testing.conformance("example")


def test_the_model_is_listed_and_predicts():
    assert "tiny_net" in zoo.list_models()
    model = zoo.load("tiny_net", ["example", "neon"], weights="random", classes=7)
    assert sorted(model.predict(Image.new("RGB", (50, 40), "teal"), top=7).ids) == list(range(7))


def test_resnext50_splits_between_example_and_neon():
    whole = zoo.load("resnext50", "neon", weights="random", size=64)
    split = zoo.load("resnext50", ["example", "neon"], weights="random", size=64, strict=True)
    backends = [split.plan.backend_of(step) for step in split.plan.steps]
    assert (set(backends[:-1]), backends[-1]) == ({"neon"}, "example")
    x = np.random.default_rng(0).standard_normal((2, 64, 64, 3), np.float32)
    np.testing.assert_allclose(split(x), whole(x), atol=1e-5 * np.ptp(whole(x)))


def test_what_it_declines_runs_elsewhere_with_one_warning():
    with pytest.warns(zoo.Notice, match="it has only matmul") as caught:
        zoo.load("tiny_net", "example", weights="random")
    assert len(caught) == 1
    with pytest.raises(zoo.Error, match="conv1"):
        zoo.load("tiny_net", "example", weights="random", strict=True)
