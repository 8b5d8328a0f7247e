import numpy as np
import onnx
import onnxruntime
import pytest

import zoo
from tests.formats.onnx import oracle
from tests.formats.onnx.building import build
from zoo.onnx import InferenceSession


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    gives = "float16[n, 2, ?, ?] y, int64[n, 1, h, w] best"
    body = "c = Conv(x, w) y = Cast<to=10>(c) best = ArgMax<axis=1>(x)"
    source = build(body, shape=("n", 4, "h", "w"), gives=gives, w=(2, 4, 3, 3))
    source.producer_name, source.doc_string, source.model_version = "maker", "A test.", 3
    onnx.helper.set_model_props(source, {"character": "a\n字"})
    path = tmp_path_factory.mktemp("session") / "model.ort-like"
    path.write_bytes(source.SerializeToString())
    return path


@pytest.mark.filterwarnings("ignore::zoo.Notice")  # that a host node takes most of the time
@pytest.mark.parametrize("given", [str, lambda path: path, lambda path: path.read_bytes()])
def test_answers_as_onnx_runtimes_does(path, given):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    arguments = {"sess_options": options, "providers": [("CPUExecutionProvider", {"arena_extend_strategy": "0"})]}
    theirs = onnxruntime.InferenceSession(given(path), **arguments)
    ours = InferenceSession(given(path), **arguments, target="reference")
    for a, b in zip(ours.get_inputs() + ours.get_outputs(), theirs.get_inputs() + theirs.get_outputs(), strict=True):
        assert (a.name, a.type, a.shape) == (b.name, b.type, b.shape)
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == theirs.get_providers()
    for names, x in (None, oracle.noise(2, 4, 5, 7)), (["best"], oracle.noise(1, 4, 3, 3).tolist()):
        results = ours.run(names, {"x": x})
        assert isinstance(results, list)
        oracle.assert_agree(results, theirs.run(names, {"x": x}), share=1e-3)


def test_mistakes_are_named(path):
    session, x = InferenceSession(path, target="reference"), np.zeros((1, 4, 3, 3), np.float32)
    with pytest.raises(zoo.Error, match=r"names \['x'\].*\['image'\]"):
        session.run(None, {"image": x})
    with pytest.raises(zoo.Error, match="no output 'z'"):
        session.run(["z"], {"x": x})
    with pytest.raises(zoo.Error, match="cut short"):
        InferenceSession(path.read_bytes()[:100])
