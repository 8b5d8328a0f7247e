"""A convolution after a ReLU leaves out zero inputs. On inputs that the ReLU leaves alone, that must not show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.neon.checks import assert_same_bits
from zoo import graph
from zoo.graph import DType, Graph, Quantization, constant, ops
from zoo_neon import cpu

SHAPE, OUTPUTS = (15, 14, 132), 1030
WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (OUTPUTS, SHAPE[2], 3, 3))
BIAS = np.linspace(-50, 50, OUTPUTS)


@pytest.fixture(scope="module", autouse=True)
def with_plain_products():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(cpu, "AMX", None)
        monkeypatch.setattr(cpu, "HAS_SPARE_ADDERS", False)
        yield


def _model(dtype, rectified, threads, weights=WEIGHTS):
    x = graph.input(SHAPE)
    if dtype == "u8":
        steps, weight_steps, out = Quantization(0.02, 0), Quantization((0.01,) * OUTPUTS), Quantization(0.5, 128)
        y, filters = graph.quantize(x, steps), constant(np.rint(weights * 100), "weights", DType.I8, weight_steps)
        bias = constant(np.rint(BIAS * 5000), "bias", DType.I32, steps.times(weight_steps))
    else:
        y, filters = (z if dtype == "f32" else graph.quantize(z, dtype) for z in (x, constant(weights)))
        bias, out = constant(BIAS), None
    with graph.hints(method="gemm"):
        operands = graph.relu(y) if rectified else y, filters, bias
        y = graph.apply(ops.Conv(padding=((1, 1), (1, 1))), *operands, quantization=out)
    return zoo.load(Graph(x, graph.dequantize(y)), threads=threads)


def _inputs(seed, share, batch=1):
    """Some lines are dense, so that one run takes both paths."""
    random = np.random.default_rng(seed)
    x = np.abs(random.standard_normal((batch, *SHAPE), np.float32))
    return x * (random.random(x.shape) < np.where(random.random((batch, SHAPE[0], 1, 1)) < 0.1, 1, share))


@pytest.fixture(scope="module", params=["f32", "bf16", "u8"])
def models(request):
    dense, skipping = _model(request.param, False, 1), [_model(request.param, True, threads) for threads in (1, 3, 16)]
    if any(name in str(dense.plan) for name in ("sdot", "smlal", "mmla")):
        pytest.skip("Arm's narrow instructions skip nothing")
    assert "skips zeros" not in str(dense.plan)
    assert all("skips zeros" in str(model.plan) for model in skipping)
    return dense, skipping


@given(
    seed=st.integers(0, 1000),
    share=st.sampled_from([0, 0.02, 0.3, 0.7, 1]),
    batch=st.integers(1, 3),
    poison=st.sampled_from([None, np.nan, np.inf]),
)
def test_skipping_gives_the_dense_kernels_bits(models, seed, share, batch, poison):
    dense, skipping = models
    x = _inputs(seed, share, batch)
    if poison:
        x.flat[[0, 131 * seed % x.size, -1]] = poison
    expected = dense(x)
    assert np.unique(expected).size > 10
    for model in skipping:
        result = model(x)
        np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
        assert_same_bits([result[~np.isnan(result)]], [expected[~np.isnan(expected)]])


def test_zero_times_an_infinite_weight_is_still_nan():
    weights = WEIGHTS.copy()
    weights[7, 5, 1, 1] = np.inf
    x = _inputs(0, 0.1)
    result = _model("f32", True, 2, weights)(x)
    np.testing.assert_array_equal(result[..., 7], np.where(x[..., 5] > 0, np.inf, np.nan))
    assert np.isfinite(np.delete(result, 7, axis=3)).all()
