"""Each operator, in each number type that it has, against LiteRT's reference kernels."""

import numpy as np
import pytest

import zoo
from zoo_tflite.file import parse
from zoo_tflite.operators import CONVERTERS

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3
MAP = 7, 6, 4
ALL, SIGNED, FLOAT = ("float32", "uint8", "int8"), ("float32", "int8"), ("float32",)


def conv(f, x, result, groups=1, **options):
    f.apply("CONV_2D", [x, *f.parameters(6, 3, 2, 4 // groups)], result, "Conv2D", **options)


def deconv(f, x, sides, padding):
    weights, bias = f.parameters(5, 3, 3, 4)
    inputs = [f.integers(1, *sides, 5), weights, x, bias]
    f.apply("TRANSPOSE_CONV", inputs, (*sides, 5), "TransposeConv", padding=padding, strideH=2, strideW=2)


def pool(operator, result, size=(3, 2), padding=SAME):
    options = {"filterHeight": size[0], "filterWidth": size[1], "strideH": 2, "strideW": 1, "padding": padding}
    return lambda f, x: f.apply(operator, [x], result, "Pool2D", **options)


def resize(operator, table, **options):
    return lambda f, x: f.apply(operator, [x, f.integers(10, 15)], (10, 15, 4), table, **options)


def plain(operator, table=None, result=MAP, **options):
    return lambda f, x: f.apply(operator, [x], result, table, **options)


def given(operator, integers, result, table=None, **options):
    return lambda f, x: f.apply(operator, [x, *(f.integers(*values) for values in integers)], result, table, **options)


def with_range(operator, scale, offset, table=None, **options):
    return lambda f, x: f.apply(operator, [x], [f.map((1, *MAP), scale, offset)], table, **options)


def half_weights(f, x):
    stored = f.add((6, 1, 1, 4), "float16", values=f.random.standard_normal((6, 1, 1, 4)))
    weights = f.apply("DEQUANTIZE", [stored], [f.map((6, 1, 1, 4))])
    f.apply("CONV_2D", [x, weights, f.constant(6)], (7, 6, 6), "Conv2D", strideH=1, strideW=1)


def computed_shape(f, x):
    shape = f.apply("SHAPE", [x], [f.add([4], "int32")], "Shape", outType=2)
    f.apply("RESHAPE", [f.apply("RELU", [x], MAP), shape], MAP)


def conversions(f, x):
    other = f.apply("QUANTIZE", [x], [f.map((1, *MAP), 1 / 20, 100, "int8")])
    f.apply("DEQUANTIZE", [other], [f.map((1, *MAP), kind="float32")])


def pieces(f, *widths):
    return [f.map((1, 7, width, 4)) for width in widths]


WIDTHS = [[0, 0], [1, 2], [0, 3], [0, 0]]
CASES = {
    "conv-same": (ALL, lambda f, x: conv(f, x, (4, 6, 6), strideH=2, strideW=1, fusedActivationFunction=RELU)),
    "conv-valid": (ALL, lambda f, x: conv(f, x, (3, 2, 6), strideH=2, strideW=3, padding=VALID)),
    "conv-dilated": (
        ALL,
        lambda f, x: conv(f, x, (7, 6, 6), strideH=1, strideW=1, dilationHFactor=2, dilationWFactor=3),
    ),
    "conv-grouped": (
        SIGNED,
        lambda f, x: conv(f, x, (7, 6, 6), 2, strideH=1, strideW=1, fusedActivationFunction=RELU_N1_TO_1),
    ),
    "conv-half-weights": (FLOAT, half_weights),
    "depthwise": (
        ALL,
        lambda f, x: f.apply(
            "DEPTHWISE_CONV_2D",
            [x, *f.parameters(1, 3, 3, 8, axis=3)],
            (4, 3, 8),
            "DepthwiseConv2D",
            strideH=2,
            strideW=2,
            depthMultiplier=2,
            fusedActivationFunction=RELU6,
        ),
    ),
    "deconv-same": (ALL, lambda f, x: deconv(f, x, (14, 12), SAME)),
    "deconv-valid": (ALL, lambda f, x: deconv(f, x, (16, 13), VALID)),
    "dense": (ALL, lambda f, x: f.apply("FULLY_CONNECTED", [x, *f.parameters(9, 168)], (9,), "FullyConnected")),
    "dense-by-pixel": (
        SIGNED,
        lambda f, x: f.apply(
            "FULLY_CONNECTED", [x, f.parameters(9, 4)[0], -1], (7, 6, 9), "FullyConnected", keepNumDims=True
        ),
    ),
    "average": (ALL, pool("AVERAGE_POOL_2D", (4, 6, 4))),
    "average-whole": (ALL, pool("AVERAGE_POOL_2D", (1, 1, 4), (7, 6), VALID)),
    "max": (ALL, pool("MAX_POOL_2D", (4, 6, 4))),
    "mean": (ALL, given("MEAN", [(1, 2)], (4,), "Reducer")),
    "sum": (SIGNED, given("SUM", [(-1,)], (7, 6, 1), "Reducer", keepDims=True)),
    "reduce-max": (ALL, given("REDUCE_MAX", [(2,)], (7, 4), "Reducer")),
    "add": (
        ALL,
        lambda f, x: f.apply("ADD", [x, f.input(*MAP, scale=1 / 20)], MAP, "Add", fusedActivationFunction=RELU),
    ),
    "sub": (ALL, lambda f, x: f.apply("SUB", [f.constant(4), x], MAP, "Sub")),
    "mul": (ALL, lambda f, x: f.apply("MUL", [x, f.input(1, 1, 4)], MAP, "Mul")),
    "swish": (FLOAT, lambda f, x: f.apply("MUL", [f.apply("LOGISTIC", [x], MAP), x], MAP, "Mul")),
    "div": (FLOAT, lambda f, x: f.apply("DIV", [x, f.constant(4)], MAP, "Div")),
    "maximum": (ALL, lambda f, x: f.apply("MAXIMUM", [x, f.input(*MAP)], MAP)),
    "minimum": (ALL, lambda f, x: f.apply("MINIMUM", [x, f.input(*MAP)], MAP)),
    "prelu": (ALL, lambda f, x: f.apply("PRELU", [x, f.constant(1, 1, 4)], MAP)),
    **{name.lower(): (ALL, plain(name)) for name in ("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH")},
    **{name.lower(): (SIGNED, plain(name)) for name in ("ABS", "ELU", "EXP")},
    "gelu": (SIGNED, plain("GELU", "Gelu")),
    "leaky": (ALL, plain("LEAKY_RELU", "LeakyRelu", alpha=0.2)),
    "logistic": (ALL, with_range("LOGISTIC", 1 / 256, 0)),
    "tanh": (ALL, with_range("TANH", 1 / 128, 128)),
    "softmax": (ALL, with_range("SOFTMAX", 1 / 256, 0, "Softmax", beta=0.5)),
    "concat": (ALL, lambda f, x: f.apply("CONCATENATION", [x, f.input(7, 6, 3)], (7, 6, 7), "Concatenation", axis=-1)),
    "pad": (ALL, given("PAD", [WIDTHS], (10, 9, 4))),
    "pad-value": (FLOAT, lambda f, x: f.apply("PADV2", [x, f.integers(*WIDTHS), f.constant(1)], (10, 9, 4))),
    "reflect": (ALL, given("MIRROR_PAD", [WIDTHS], (10, 9, 4), "MirrorPad")),
    **{
        f"{mode}-{option}": (ALL, resize(operator, table, **({} if option == "plain" else {option: True})))
        for mode, operator, table in [
            ("bilinear", "RESIZE_BILINEAR", "ResizeBilinear"),
            ("nearest", "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        ]
        for option in ("plain", "alignCorners", "halfPixelCenters")
    },
    "reshape": (ALL, given("RESHAPE", [(1, -1, 8)], (21, 8))),
    "computed-shape": (FLOAT, computed_shape),
    "expand-and-squeeze": (
        ALL,
        lambda f, x: f.apply(
            "SQUEEZE", [given("EXPAND_DIMS", [(2,)], (7, 1, 6, 4))(f, x)], MAP, "Squeeze", squeezeDims=[2]
        ),
    ),
    "transpose": (ALL, given("TRANSPOSE", [(0, 3, 1, 2)], (4, 7, 6))),
    "slice": (ALL, given("SLICE", [(0, 1, 2, 0), (1, -1, 3, 2)], (6, 3, 2))),
    "strided-slice": (
        ALL,
        given(
            "STRIDED_SLICE",
            [(0, 1, 0, -1), (1, 0, 0, 0), (1, 2, -1, 1)],
            (3, 6),
            "StridedSlice",
            beginMask=4,
            endMask=6,
            shrinkAxisMask=8,
        ),
    ),
    "split": (ALL, lambda f, x: f.apply("SPLIT", [f.integers(2), x], pieces(f, 3, 3), "Split", numSplits=2)),
    "split-sizes": (
        ALL,
        lambda f, x: f.apply("SPLIT_V", [x, f.integers(1, -1), f.integers(-2)], pieces(f, 1, 5), "SplitV", numSplits=2),
    ),
    "depth-to-space": (ALL, plain("DEPTH_TO_SPACE", "DepthToSpace", (14, 12, 1), blockSize=2)),
    "space-to-depth": (
        ALL,
        lambda f, x: f.apply("SPACE_TO_DEPTH", [f.input(4, 6, 3)], (2, 3, 12), "SpaceToDepth", blockSize=2),
    ),
    "conversions": (ALL, conversions),
}


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name, (kinds, _) in CASES.items() for kind in kinds])
def test_agrees_with_litert(name, kind, new_file, litert):
    file = new_file(kind)
    CASES[name][1](file, file.input(*MAP))
    oracle = litert(file.save(), "BUILTIN_REF")
    arrays = [file.random.uniform(-3, 3, port["shape"]).astype(np.float32) for port in oracle.inputs]
    results = zoo.load(file.path, "reference")(*arrays)
    results = results if isinstance(results, tuple) else (results,)
    for got, expected, port in zip(results, oracle(*arrays), oracle.outputs, strict=True):
        step = 1 / 20 if name == "conversions" else port["quantization"][0]  # the two may round a tie apart
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=step + 1e-5, strict=True)
        assert abs(np.mean(got - expected)) < step / 3 + 1e-5


def test_every_operator_has_a_case(new_file):
    applied = set()
    for _, build in CASES.values():
        file = new_file()
        build(file, file.input(*MAP))
        applied |= {operator.kind for operator in parse(file.save().read_bytes()).operators}
    assert applied >= CONVERTERS.keys()


def test_everything_unsupported_is_in_one_error(new_file):
    file = new_file()
    x = file.apply("SIN", [file.apply("SIN", [file.input(*MAP)], MAP)], MAP)
    x = file.apply("GELU", [x], MAP, "Gelu", approximate=True)
    file.apply("RESHAPE", [x, file.integers(42, 4)], [file.map((42, 4))])
    with pytest.raises(zoo.Error, match=r"SIN at 't1', 't2'.*\n.*GELU at 't3'.*tanh.*\n.*RESHAPE at 't5'.*batch"):
        zoo.load(file.save(), "reference")


def test_a_file_that_is_cut_anywhere_is_an_error(new_file):
    file = new_file()
    CASES["conv-same"][1](file, file.input(*MAP))
    whole = file.save().read_bytes()
    for content in [b"<!DOCTYPE html>", *(whole[:length] for length in range(0, len(whole) - 8, 16))]:
        file.path.write_bytes(content)
        with pytest.raises(zoo.Error, match=r"model\.tflite.*again"):
            zoo.load(file.path, "reference")
