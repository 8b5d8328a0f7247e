"""Files that leave the batch, the height or the width open."""

import numpy as np
import pytest

import zoo
from tests.formats.onnx import oracle
from tests.formats.onnx.building import build
from zoo.formats.onnx import importer
from zoo.formats.onnx.exporter import export_network
from zoo.formats.onnx.files import open_file
from zoo.loading import prepare
from zoo.onnx import InferenceSession

pytestmark = pytest.mark.filterwarnings("ignore::zoo.Notice")  # that a host node takes most of the time

CONSTANTS = {
    "w": (4, 4, 1, 1), "m": (8, 8), "first": [0], "one": [1], "two": [2], "many": [100], "rest": [-1], "rows": [-1, 8],
    "token": (1, 4, 1, 8), "ones": [1, 1, 1], "cell": (1, 12, 8), "state": (1, 12, 3), "tokens": [0, 24, 8],
}  # fmt: skip


@pytest.mark.parametrize(
    "body",
    [
        "n = Neg(x) y = Concat<axis=0>(x, n)",
        "y = Transpose<perm=[2, 0, 1, 3]>(x)",
        "m2 = ReduceMean<axes=[1]>(x) y = Squeeze(m2)",
        "c = Conv(x, w) s = Softmax<axis=0>(c) y = Conv(s, w)",
        "y = ReduceMax(x)",
        "y = Slice(x, first, two, first)",
        "y = Slice(x, first, many, first)",
        "y = Gather(x, first)",
        "y = Flatten<axis=0>(x)",
        "s = Shape(x) n = Gather(s, first) f = Cast<to=1>(n) y = Div(x, f)",
        "s = Shape(x) n = Gather(s, first) i = Cast<to=7>(x) a = Add(i, n) y = Cast<to=1>(a)",
        "f = Flatten(x) y = Gemm<transB=1>(f, f)",
        "i = ArgMax<axis=0>(x) y = Cast<to=1>(i)",
        "f = Squeeze(first) y = CumSum(x, f)",
    ],
)
def test_an_open_batch_that_a_node_mixes_gives_onnx_runtimes_result(load, body):
    source = build(body, shape=("n", 4, 6, 8), **CONSTANTS)
    model = load(source)
    assert model.signature.inputs[0].open_axes == (0,)
    for batch in 3, 1, 2:
        x = oracle.noise(batch, 4, 6, 8)
        oracle.assert_agree(model(x), oracle.run(source, x))


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[1, 0, 2, 3]>(x) s = Softmax<axis=0>(t) y = Transpose<perm=[1, 0, 2, 3]>(s)",
        "r = Reshape(x, rows) p = MatMul(r, m) s = Shape(x) y = Reshape(p, s)",
        "y = Reshape(x, rows)",
        "s = Shape(x) n = Gather(s, first) z = Concat<axis=0>(n, ones) e = Expand(token, z) y = Concat<axis=2>(e, x)",
        "f = Flatten(x) i = ArgMax<axis=1, keepdims=0>(f) y = Cast<to=1>(i)",
        "g = Greater(x, token) y = Where(g, x, token)",
        "r = Reshape(x, tokens) t = Transpose<perm=[1, 0, 2]>(r) l = LSTM<hidden_size=3>(t, cell, state) "
        "y = Transpose<perm=[2, 0, 1, 3]>(l)",
    ],
)
def test_an_open_batch_of_independent_items_is_compiled_once(load, body):
    source, x = build(body, shape=("n", 4, 6, 8), **CONSTANTS), oracle.noise(3, 4, 6, 8)
    model = load(source)
    assert model.signature.inputs[0].open_axes == ()
    oracle.assert_agree(model(x), oracle.run(source, x))


def test_a_fixed_batch_of_one_runs_item_by_item(load):
    source, x = build("n = Neg(x) y = Concat<axis=0>(x, n)"), oracle.noise(3, 4, 6, 8)
    oracle.assert_agree(load(source)(x), np.concatenate([oracle.run(source, item[None])[0] for item in x]))


BLOCKS = """
    a = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w) b = BatchNormalization(a, c, c, c, positive)
    t = Add(b, three) k = Clip(t, zero, six) m = Mul(b, k) h = Div(m, six) l = Mul(h, slope)
    d = Conv<pads=[1, 1, 1, 1]>(l, w) e = Relu(d) f = Sigmoid(e) g = GlobalAveragePool(e) q = Conv(g, mix) r = Tanh(q)
    s = Mul(f, r) u = Resize(s, , twice) y = Add(u, x)
"""


@pytest.fixture(scope="module")
def blocks():
    numbers = {"three": 3.0, "zero": 0.0, "six": 6.0, "positive": [1.0, 2, 3, 4], "twice": [1.0, 1, 2, 2]}
    weights = {"w": (4, 4, 3, 3), "mix": (4, 4, 1, 1), "c": (4,), "slope": (4, 1, 1)}
    return build(BLOCKS, shape=("n", 4, "h", "w"), **weights, **numbers)


def test_each_call_has_its_own_size(load, blocks):
    model = load(blocks)
    for shape in (1, 4, 2, 2), (2, 4, 8, 6), (1, 4, 4, 14):
        oracle.assert_agree(model(oracle.noise(*shape)), oracle.run(blocks, oracle.noise(*shape)))
    with pytest.raises(zoo.Error, match=r"multiples of 2, such as \(1, 4, 8, 6\)"):
        model(oracle.noise(1, 4, 7, 6))


def test_an_export_does_not_pick_a_size(blocks):
    network = importer.to_network(open_file(blocks.SerializeToString()))
    with pytest.raises(zoo.Error, match=r"leaves some open.*shapes="):
        export_network(network, prepare(network))


def test_int8_ranges_serve_every_size(load, blocks):
    x = oracle.noise(2, 4, 12, 10)
    ranges = load(blocks, dtype="int8", calibration=oracle.noise(2, 4, 224, 224))
    fixed = ranges.reload(shapes={"x": (1, 4, 12, 10)})
    np.testing.assert_array_equal(ranges(x), fixed(x))


def test_a_file_that_takes_no_usual_size_asks_for_one(load):
    source = build("y = Reshape(x, rows)", shape=(1, 1, "h", "w"), rows=[-1, 13])
    with pytest.raises(zoo.Error, match=r"takes the shape \(1, 1, \?, \?\).*shapes=\{'x'"):
        load(source)
    session = InferenceSession(source.SerializeToString(), target="reference")
    for x in oracle.noise(1, 1, 2, 13), oracle.noise(1, 1, 26, 3):
        oracle.assert_agree(session.run(None, {"x": x}), oracle.run(source, x))


@pytest.mark.parametrize("channels", [1, 5])
def test_open_channels_need_not_be_three(channels):
    source = build("y = Conv(x, w)", shape=("n", "c", "h", "w"), w=(2, channels, 3, 3))
    session, x = InferenceSession(source.SerializeToString(), target="reference"), oracle.noise(2, channels, 5, 4)
    oracle.assert_agree(session.run(None, {"x": x}), oracle.run(source, x))
