"""A small member of each family gives the answers that timm gave for the same checkpoint."""

import json

import numpy as np
import pytest

import zoo
from tests.models import checkpoints
from zoo.models.timm import architectures
from zoo.resolving import resolve

ANSWERS = json.loads(checkpoints.ANSWERS.read_text())


@pytest.mark.parametrize("case", checkpoints.CASES)
def test_logits_and_features_are_timms(case, tmp_path):
    architecture, arguments = checkpoints.CASES[case]
    side = getattr(architectures.find(architecture), "trained_size", [224])[0]
    folder = checkpoints.write(tmp_path, checkpoints.config(architecture, side=side, model_args=arguments))
    for part, expected in ANSWERS[case].items():
        model = zoo.load(folder, "reference", size=checkpoints.SIZE, layout="nchw", features=part == "features")
        found = model(checkpoints.inputs())[:, :8]
        np.testing.assert_allclose(found.ravel(), expected, atol=2e-5 * np.ptp(expected))


def test_a_transformer_takes_any_size_with_the_same_weights(tmp_path):
    folder = checkpoints.write(tmp_path, checkpoints.config("vit_tiny_patch16_224"))
    x = checkpoints.inputs()
    open_size, fixed = (
        zoo.load(folder, "reference", size=size, layout="nchw", features=True) for size in ("any", checkpoints.SIZE)
    )
    np.testing.assert_array_equal(open_size(x), fixed(x))


@pytest.mark.parametrize(
    "name", ["resnet51q", "resnet50_gn", "resnext50", "wide_resnet50", "regnetz_040", "vit_base_patch16_siglip_224"]
)
def test_a_name_that_only_looks_like_ours_is_not_taken(name):
    assert architectures.find(name) is None


def test_an_architecture_without_a_tag_takes_weights_and_guesses_no_recipe():
    network, _ = resolve("resnet26d", weights="random")
    assert (network.graph.outputs[0].shape, network.recipe) == ((1, 1000), None)
    with pytest.raises(zoo.Error, match=r"hf-hub:timm/resnet26d\.TAG"):
        zoo.load("resnet26d", "reference")
