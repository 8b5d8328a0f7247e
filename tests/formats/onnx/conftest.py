import onnx
import pytest

import zoo


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"

    def load(source, target="reference", **options):
        onnx.save(source, path)
        return zoo.load(path, target, **options)

    return load
