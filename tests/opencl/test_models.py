import numpy as np
import pytest

import zoo
from zoo.backend import Settings
from zoo.loading import prepare
from zoo.resolving import resolve
from zoo_opencl import OpenCL


@pytest.mark.parametrize("name", zoo.list_models())
def test_every_node_of_every_built_in_model_is_claimed(name):
    backend, graph = OpenCL(Settings()), prepare(resolve(name, weights="random")[0])
    assert {node.dtype for node in graph.nodes} <= backend.dtypes
    assert {backend.decline(node) for node in graph.nodes} == {None}


def test_the_darknet_model_finds_the_boxes_that_reference_finds(data):
    cfg = data / "darknet" / "yolo-fastest-1.1-xl.cfg"
    ours, theirs = (zoo.load(cfg, x, strict=True).predict(cfg.with_name("dog.jpg")) for x in ("opencl", "reference"))
    assert list(ours.ids) == list(theirs.ids)
    assert list(ours.ids[:3]) == [16, 1, 2]  # dog, bicycle, car
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.01)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)
