"""Files from ONNX Runtime's own quantizers."""

import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import zoo
from tests.formats.onnx import oracle
from tests.formats.onnx.building import MAP, build
from zoo.graph import DType

SHAPE = 1, 8, 12, 12
NETWORK = """
    a = Conv<pads=[1, 1, 1, 1]>(x, w, c) r = Relu(a) d = Conv<group=8, pads=[1, 1, 1, 1]>(r, depthwise, c)
    s = Sigmoid(d) g = Mul(d, s) sum = Add(g, r) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(sum)
    v = AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(r) l = LeakyRelu(v) j = Concat<axis=1>(p, l)
    k = Conv(j, mix) m = GlobalAveragePool(k) f = Flatten(m) h = Gemm<transB=1>(f, square, c) y = MatMul(h, last)
"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = ({"x": oracle.noise(*SHAPE, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.left, None)


@pytest.fixture(scope="module")
def float_file(tmp_path_factory):
    shapes = {"w": (8, 8, 3, 3), "depthwise": (8, 1, 3, 3), "mix": (8, 16, 1, 1), "square": (8, 8), "c": (8,)}
    shapes |= {"last": (8, 8)}
    weights = {name: oracle.noise(*shape, seed=len(name)) / 4 for name, shape in shapes.items()}
    source = build(NETWORK, shape=SHAPE, gives="float[1, 8] y", **weights)
    del source.opset_import[1:]
    path = tmp_path_factory.mktemp("quantized") / "float.onnx"
    onnx.save(source, path)
    logging.disable(logging.WARNING)  # its advice on preprocessing
    yield path
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize(
    ("format", "maps", "weights", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, False),
    ],
)
def test_a_statically_quantized_file_runs_in_8_bits_throughout(float_file, format, maps, weights, per_channel):
    path, x = float_file.with_name("static.onnx"), oracle.noise(*SHAPE)
    options = {"activation_type": maps, "weight_type": weights, "per_channel": per_channel}
    quantization.quantize_static(float_file, path, Samples(), format, **options)
    model = zoo.load(path, "reference", strict=True)
    assert {node.dtype for node in model.graph.nodes[:-1]} == {DType.U8}
    step = model.graph.nodes[-2].type.quantization.scale
    np.testing.assert_allclose(model(x), oracle.run(path, x, optimized=False)[0], rtol=0, atol=1.01 * step)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_file_runs_on_its_real_weights(float_file, per_channel):
    path, x = float_file.with_name("dynamic.onnx"), oracle.noise(*SHAPE)
    quantization.quantize_dynamic(float_file, path, per_channel=per_channel, weight_type=QuantType.QUInt8)
    model = zoo.load(path, "reference", strict=True)
    assert {node.dtype for node in model.graph.nodes} == {DType.F32}
    oracle.assert_agree(model(x), oracle.run(path, x), share=0.02)


STEPS = {"s": np.float32(1 / 32), "t": np.float32(0.11), "z": np.uint8(120), "i": np.int8(-7), "two": [2, 2]}


@pytest.mark.parametrize(
    ("takes", "gives", "body"),
    [
        ("uint8", "uint8", "d = DequantizeLinear(x, s, z) r = Tanh(d) y = QuantizeLinear(r, t, z)"),
        ("int8", "int8", "d = DequantizeLinear(x, s, i) r = Tanh(d) y = QuantizeLinear(r, t, i)"),
        ("float", "int8", "q = QuantizeLinear(x, s, i) p = MaxPool<kernel_shape=[2, 2]>(q) y = Transpose(p)"),
        ("float", "float", "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, t)"),
        ("float", "float", "q = QuantizeLinear(x, s, i) y = Cast<to=1>(q)"),
        ("float", "uint8", "q = QuantizeLinear(x, s, z) r = QuantizeLinear(x, t, z) y = Concat<axis=1>(q, r)"),
    ],
)
@pytest.mark.filterwarnings("ignore::zoo.Notice")
def test_the_integers_themselves_are_the_files(load, takes, gives, body):
    source = build(body, takes=takes, gives=f"{gives}[] y", **STEPS)
    x = oracle.noise(*MAP) if takes == "float" else np.arange(192).reshape(MAP).astype(takes)
    oracle.assert_agree(load(source)(x), oracle.run(source, x, optimized=False))


def test_rounding_moves_through_a_split_and_a_concat_so_that_they_stay_in_8_bits(load):
    body = """
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) g = Sigmoid(d) a = Mul(d, g)
        left, right = Split<axis=1>(a, two) r = QuantizeLinear(right, s, z) e = DequantizeLinear(r, s, z)
        j = Concat<axis=1>(left, e) k = QuantizeLinear(j, t, z) y = DequantizeLinear(k, t, z)
    """
    source, x = build(body, **STEPS), oracle.noise(*MAP)
    model = load(source)
    assert {node.dtype for node in model.graph.nodes[:-1]} == {DType.U8}
    oracle.assert_agree(model(x), oracle.run(source, x, optimized=False))


@pytest.mark.filterwarnings("ignore::zoo.Notice")
def test_onnx_runtimes_own_nodes_for_16_bits(float_file):
    path, x = float_file.with_name("wide.onnx"), oracle.noise(*SHAPE)
    options = {"activation_type": QuantType.QUInt16, "extra_options": {"UseQDQContribOps": True}}
    quantization.quantize_static(float_file, path, Samples(), **options)
    oracle.assert_agree(zoo.load(path, "reference")(x), oracle.run(path, x, optimized=False), share=1e-3)
