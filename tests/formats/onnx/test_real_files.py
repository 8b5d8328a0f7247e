import numpy as np
import pytest

import zoo
from tests.formats.onnx import oracle

FILES = {"mnist_8": (1, 28, 28), "super_resolution_10": (1, 224, 224), "version-slim-320": (3, 240, 320)}


@pytest.mark.parametrize("target", ["reference", "neon", "opencl"])
@pytest.mark.parametrize("name", FILES)
def test_agrees_with_onnx_runtime_alone_and_in_a_batch(data, name, target):
    path, x = data / "onnx" / f"{name}.onnx", oracle.noise(3, *FILES[name])
    model = zoo.load(path, target, strict=True)
    assert sum(node.op.kind == "transpose" for node in model.graph.nodes) == 1
    singles = [oracle.listed(model(item[None])) for item in x]
    oracle.assert_agree(singles[0], oracle.run(path, x[:1]))
    for batched, parts in zip(oracle.listed(model(x)), zip(*singles, strict=True), strict=True):
        np.testing.assert_array_equal(batched, np.concatenate(parts), strict=True)
