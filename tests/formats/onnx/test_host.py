"""The long tail of operators, and tensors that are not floats."""

import numpy as np
import pytest

import zoo
from tests.formats.onnx import oracle
from tests.formats.onnx.building import MAP, build
from zoo.onnx import export

pytestmark = pytest.mark.filterwarnings("ignore::zoo.Notice")  # that a host node takes most of the time

CONSTANTS = {"w": (4, 4, 1, 1), "two": [2], "zero": 0.0, "three": 3, "one": [1], "rest": [-1], "last": [3]}
CONSTANTS |= {"grid": (1, 5, 5, 2), "box": [[1.0, 0, 5, 4]], "item": [0], "up": [1.0, 1, 2, 2]}
UNKNOWN_SHAPE = "m = ReduceMax<axes=[1, 2, 3], keepdims=0>(x) b = Greater(m, zero) v = Compress<axis=0>(x, b) "
LOOP = """
    y, all = Loop(three, , x) <body = b (int64 turn, bool go, float[] v) => (bool[] on, float[] next, float[] each) {
        on = Identity(go) c = Conv(v, w) next = Tanh(c) each = ReduceMax<axes=[1], keepdims=0>(v) }>
"""
IF = """
    m = ReduceMean<keepdims=0>(x) positive = Greater(m, zero)
    y = If(positive) <then_branch = a () => (float[] t) { t = Conv(x, w) },
                      else_branch = b () => (float[] e) { e = Concat<axis=1>(x, x) }>
"""


@pytest.mark.parametrize(
    ("opset", "gives", "body"),
    [
        (17, "int64[] y", "c = Conv(x, w) y = ArgMax<axis=1>(c)"),
        (17, "float[] y, int64[] i", "v, i = TopK<axis=1>(x, two) g = GatherElements<axis=1>(x, i) y = Add(g, v)"),
        (17, "bool[] y", "y = Less(x, zero)"),
        (17, "uint8[] y", "e = Exp(x) y = Cast<to=2>(e)"),
        (17, "double[] y", "d = Cast<to=11>(x) y = Mul(d, d)"),
        (17, "float[] y", "s = Sin(x) c = Conv(s, w) y = Floor(c)"),
        (17, "float[] y", "r = Relu(x) i = NonZero(r) t = Transpose(i) g = GatherND(x, t) y = Sqrt(g)"),
        (17, "float[] y", "e = Slice(x, two, two, last) y = Concat<axis=3>(e, x)"),
        (17, "float[] y, int64[] s", "y = Relu(x) s = Shape(x)"),
        (17, "float[] y, int64[] i", "y, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)"),
        (11, "float[] y", "y = Hardmax(x)"),
        (11, "int64[] y", "r = Round(x) f = Reshape(r, rest) v, y = TopK(f, last)"),
        (16, "float[] y", "y = GridSample(x, grid)"),
        (16, "float[] y", 'y = GridSample<mode="nearest", padding_mode="border", align_corners=1>(x, grid)'),
        (10, "float[] y", "y = RoiAlign<sampling_ratio=2>(x, box, item)"),
        (10, "float[] y", UNKNOWN_SHAPE + 'y = Resize<mode="linear">(v, up)'),
        (9, "float[] y", UNKNOWN_SHAPE + "y = BatchNormalization<momentum=0.9>(v, up, up, up, up)"),
        (17, "float[] y, float[] all", LOOP),
        (17, "float[] y", IF),
    ],
)
def test_agrees_with_onnx_runtime(load, opset, gives, body):
    source = build(body, opset, gives=gives, **CONSTANTS)
    model = load(source)
    for x in oracle.noise(*MAP) + 0.5, oracle.noise(*MAP) - 0.5:
        oracle.assert_agree(model(x), oracle.run(source, x))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("threshold", [0.5, 2.0])
def test_nms_and_what_follows_it(load, centred, threshold):
    body = f"""
        boxes, rows = Split<axis=2>(x, parts) scores = Transpose<perm=[0, 2, 1]>(rows)
        kept = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, iou, threshold)
        i = Gather<axis=1>(kept, two) y = Gather<axis=1>(boxes, i)
    """
    numbers = {"parts": [4, 3], "most": [20], "iou": [0.3], "threshold": [threshold], "two": 2}
    source = build(body, shape=(1, 200, 7), gives="float[] y, int64[] kept", **numbers)
    x = np.random.default_rng(0).random((1, 200, 7), np.float32)
    for got, want in zip(load(source)(x), oracle.run(source, x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "bool"])
def test_integer_inputs(load, dtype):
    source = build("f = Cast<to=1>(x) y = Conv(f, w)", takes=dtype, **CONSTANTS)
    x = np.random.default_rng(0).integers(0, 256, MAP).astype(dtype)
    oracle.assert_agree(load(source, strict=dtype == "uint8")(x), oracle.run(source, x))


def test_strict_and_export_refuse_a_host_node(load):
    with pytest.raises(zoo.Error, match=r"'y' would run on the host \(Sin\)"):
        load(build("y = Sin(x)"), strict=True)
    with pytest.raises(zoo.Error, match=r"'y' \(Sin\) runs on the host"):
        export(load(build("y = Sin(x)")).graph)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Where(x, x, x)", "Where at 'y': it is invalid"),
        ("y, i = TopK(x, huge)", "TopK at 'y': it is invalid"),
        ("y = Sin<novel=1>(x)", "the attribute 'novel'"),
        ("i = Cast<to=7>(x) y = Expand(i, huge5)", "Expand at 'y'.*limit"),
        ("s = Squeeze(x) y = LSTM<hidden_size=1, clip=1.0>(s, cell, state)", "the attribute 'clip'"),
    ],
)
def test_an_invalid_or_oversized_node_is_refused_at_load(load, body, message):
    with pytest.raises(zoo.Error, match=message):
        load(build(body, huge=[10**6], huge5=[10**8, 1, 1, 1, 1], cell=(1, 4, 8), state=(1, 4, 1)))


@pytest.mark.parametrize(
    "body",
    [
        "n = Cast<to=7>(x) y = ConstantOfShape(n)",
        "n = Cast<to=7>(x) y = Expand(zero, n)",
        "m = ReduceProd<keepdims=0>(x) y = Range(zero, m, step)",
        "n = Cast<to=7>(x) y = Loop(once, ) <body = b (int64 t, bool go) => (bool[] on, float[] each) "
        "{ on = Identity(go) each = ConstantOfShape(n) }>",
    ],
)
def test_a_size_that_the_data_decides_is_held_to_the_limit(load, body):
    model = load(build(body, shape=(2,), zero=0.0, step=1.0, once=1))
    assert model(np.float32([2, 3])).size == 6
    with pytest.raises(zoo.Error, match="limit"):
        model(np.float32([1e6, 1e6]))


def test_a_loop_that_never_ends_is_stopped(load):
    model = load(build("y = Loop(, , x) <body = b (int64 t, bool go, float[] v) => (bool[] go, float[] v) { }>"))
    with pytest.raises(zoo.Error, match="turns"):
        model(oracle.noise(*MAP))


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("samples", [0, 2])
def test_boxes_inside_across_and_outside_the_map(load, opset, samples):
    boxes = [[1.0, 0, 5, 4], [-9, -7, 30, 9], [3, 3, 3, 3], [40, 40, 50, 60], [13.5, 9.2, 16.9, 12.1]]
    body = f"y = RoiAlign<sampling_ratio={samples}, output_height=3, output_width=2, spatial_scale=0.5>(x, b, items)"
    source, x = build(body, opset, (2, 4, 6, 8), b=boxes, items=[0, 1, 1, 0, 1]), oracle.noise(2, 4, 6, 8)
    oracle.assert_agree(load(source)(x), oracle.run(source, x))


def test_a_deformable_convolution_in_groups(load):
    attributes = "group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 2], dilations=[1, 2]"
    constants = {"w": (6, 2, 3, 2), "offsets": (2, 24, 3, 8), "bias": (6,), "mask": (2, 12, 3, 8)}
    source = build(f"y = DeformConv<{attributes}>(x, w, offsets, bias, mask)", 19, (2, 4, 6, 8), **constants)
    x = oracle.noise(2, 4, 6, 8)
    oracle.assert_agree(load(source)(x), oracle.run(source, x))


def test_a_sequence_comes_as_a_list(load):
    source, x = build("m = ReduceMax(x) y = SequenceConstruct(x, m)", gives="seq(float[]) y"), oracle.noise(*MAP)
    oracle.assert_agree(load(source)(x), oracle.run(source, x)[0], share=0)
