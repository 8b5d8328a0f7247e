"""The published classifiers give timm's own answers on real photos."""

import csv

import numpy as np
import PIL
import pytest

import zoo
from tests.conftest import unavailable
from zoo.catalogue import store
from zoo.resolving import find_model

# The table was made with Pillow 13, which takes its two passes over so tall a photo in the other order.
RESIZED_DOWN_FIRST = "n03272010_electric_guitar.JPEG"


@pytest.mark.parametrize(("target", "every"), [("neon", 1), ("opencl", 50), ("reference", 50)])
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
    for row in rows[::every]:
        if int(PIL.__version__.split(".")[0]) < 13 and row["photo"] == RESIZED_DOWN_FIRST:
            continue
        (logits,) = model(model.preprocess(data / "imagenet" / row["photo"])[np.newaxis])
        assert logits.argmax() == int(row["id"]), row
        assert logits.max() == pytest.approx(float(row["logit"]), abs=0.001), row
