"""The published classifiers give timm's own answers on real photos."""

import csv

import numpy as np
import pytest

import zoo
from tests.conftest import unavailable
from zoo.resolving import find_model
from zoo.weights import store


@pytest.mark.parametrize(("target", "every"), [("neon", 1), ("reference", 50)])
@pytest.mark.parametrize("name", ["resnext50", "resnet50", "mobilenet_v2"])
def test_top_class_and_logit_are_timms(data, name, target, every):
    try:
        store.fetch(find_model(name))
    except zoo.Error as error:
        unavailable(f"needs the published weights: {error}")
    with (data / "imagenet" / "timm-top1.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["model"] == name]
    assert len(rows) == 200
    model = zoo.load(name, target, strict=True)
    ties = 0
    for row in rows[::every]:
        (logits,) = model(model.preprocess(data / "imagenet" / row["photo"])[np.newaxis])
        theirs = logits[int(row["id"])]
        assert theirs == pytest.approx(float(row["logit"]), abs=0.01), row
        assert logits.max() - theirs < 0.01, row
        ties += logits.argmax() != int(row["id"])
    assert ties <= 1  # timm's own best two for the husky are 0.0008 apart under mobilenet_v2
