"""An overflow in f16 is never a finite wrong answer."""

import numpy as np
import pytest
from click.testing import CliRunner

import zoo
from zoo import graph as g
from zoo.cli import main
from zoo.graph import ops
from zoo.onnx import export

X = np.random.default_rng(0).uniform(0.2, 1, (2, 4, 4, 2)).astype(np.float32)


def times(x, factor, name):
    filters = g.constant(factor * np.eye(x.shape[-1])[..., None, None])
    return g.apply(ops.Conv(), x, filters, g.constant(np.zeros(x.shape[-1])), name=name)


def overflowing(squash):
    """About half of the values of "large" pass 65,504."""
    x = g.input(X.shape[1:])
    large = times(times(x, 400, "first"), 300, "large")
    return g.Graph(x, times(squash(large), 1, "last"))


SQUASHES = {
    "division": lambda y: 1e5 / y,
    "sigmoid": lambda y: g.sigmoid(times(y, 1e-4, "small") - 8),
    "clip": lambda y: g.relu6(times(y, 4e-5, "small")),
    "relu": lambda y: g.relu(1.3 - times(y, 1e-3, "small") / 100),
    "max pool": lambda y: g.max_pool(times(y, -1e-4, "small"), 2),
}


@pytest.mark.parametrize("target", ["reference", pytest.param("neon", marks=pytest.mark.slow)])
@pytest.mark.parametrize("squash", SQUASHES)
def test_a_squashed_overflow_is_right_or_nan(squash, target, recwarn):
    want = zoo.load(overflowing(SQUASHES[squash]), "reference")(X)
    got = zoo.load(overflowing(SQUASHES[squash]), target, dtype="f16", threads=1)(X)
    assert np.isnan(got).any() == any("bf16" in str(notice.message) for notice in recwarn)
    assert np.isnan(got).any() or target == "neon"  # which keeps these maps in f32
    np.testing.assert_allclose(got[~np.isnan(got)], want[~np.isnan(got)], rtol=0.01, atol=0.01)


@pytest.mark.filterwarnings("error")
def test_an_overflow_is_told_once_and_only_for_finite_inputs():
    model = zoo.load(overflowing(g.relu), "reference", dtype="f16")
    assert np.isfinite(model(X / 1000)).all()
    assert np.isnan(model(X * np.nan)).all()
    with pytest.warns(zoo.Notice, match="65,504.*bf16") as told:
        model(X), model(X)
    assert [warning.filename for warning in told] == [__file__]


def test_a_host_node_never_hides_an_overflow():
    inner = overflowing(g.relu)
    best = g.host("ArgMax", np.argmax, inner.outputs[0], type=g.TensorType((1,), g.DType.I64), name="best")
    model = zoo.load(g.Graph(inner.inputs, best), "reference", dtype="f16")
    assert model(X / 1000).tolist() == [X[0].argmax(), X[1].argmax()]
    with pytest.raises(zoo.Error, match=r"'best' \(ArgMax\).*bf16"):
        model(X)


def test_arithmetic_in_front_of_a_root_stays_f32():
    def rms_norm(x):
        y = times(x, 1000, "first")
        return times(y / g.sqrt(g.apply(ops.Reduce("mean", (3,)), y * y)), 1, "last")

    graph = g.Graph(x := g.input(X.shape[1:]), rms_norm(x))
    np.testing.assert_allclose(zoo.load(graph, "reference", dtype="f16")(X), zoo.load(graph, "reference")(X), rtol=0.01)


def test_compare_names_the_layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(export(overflowing(SQUASHES["clip"])).SerializeToString())
    np.save("x.npy", X)
    result = CliRunner().invoke(main, "compare model.onnx x.npy --type f16 --target reference")
    assert result.exit_code == 1 and "'large/Conv' (conv) overflows f16" in result.output


def test_a_style_network_is_close_to_f32(data):
    path = data / "models" / "style_mosaic_nc8.onnx"
    exact, narrow = (zoo.load(path, "reference", dtype=dtype) for dtype in ("f32", "f16"))
    photo = zoo.vision.read_photo(data / "darknet" / "dog.jpg").resize(exact.signature.inputs[0].shape[:1:-1])
    x = np.asarray(photo, np.float32).transpose(2, 0, 1)[None]
    assert np.abs(narrow(x) - exact(x)).mean() < 0.3  # of 255 levels
