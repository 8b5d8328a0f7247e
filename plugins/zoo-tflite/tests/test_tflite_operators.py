"""Each operator, in each number type that it has, against LiteRT's reference kernels."""

from functools import reduce

import numpy as np
import pytest
from flatbuffers import flexbuffers

import zoo
from zoo_tflite.parsing import parse
from zoo_tflite.reading import SUPPORTED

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


def chain(*steps):
    """Each step is a function of the file and the last result."""
    return lambda f, x: reduce(lambda tensor, step: step(f, tensor), steps, x)


def then(operator, *integers, **options):
    """A list is a vector of the operator's, and a number is a scalar."""

    def step(f, x):
        constants = [f.integers(*values) if isinstance(values, list) else f.scalar(values) for values in integers]
        return f.step(operator, x, *constants, **options)

    return step


def with_other(operator, *shape, **options):
    return lambda f, x: f.step(operator, x, f.input(*shape), **options)


def with_constant(operator, *shape, **options):
    return lambda f, x: f.step(operator, x, f.constant(*shape), **options)


def strided(starts, stops, steps, **masks):
    return then("STRIDED_SLICE", starts, stops, steps, table="StridedSlice", **masks)


def several(operator, count, *integers, kinds=None, **options):
    def step(f, x):
        outputs = [f.add([1], kind) for kind in kinds] if kinds else [f.map([1]) for _ in range(count)]
        return f.apply(operator, [x, *map(f.scalar, integers)], outputs, **options)

    return step


def convolve(stride, padding):
    options = {"table": "Conv2D", "strideH": stride, "strideW": stride, "padding": padding}
    return lambda f, x: f.step("CONV_2D", x, *f.parameters(6, 3, 3, 4), fusedActivationFunction=RELU, **options)


def masked(f, x, mask):
    return f.step("SELECT_V2", mask, x, f.constant(4))


def logic(f, x):
    first, second = (f.step(operator, x, f.constant(4), kind="bool") for operator in ("LESS", "GREATER"))
    both, either = (f.step(operator, first, second, kind="bool") for operator in ("LOGICAL_AND", "LOGICAL_OR"))
    f.graph.outputs = [either, f.step("LOGICAL_NOT", both, kind="bool")]


def with_constant_output(f, x):
    f.graph.outputs = [f.step("RELU", x), f.step("NEG", f.constant(5, 4))]


def peaks(f, x):
    """As MoveNet finds each keypoint's cell, and reads another map there."""
    best = f.step("ARG_MAX", then("RESHAPE", [42, 4])(f, x), f.scalar(0), kind="int32", table="ArgMax", outputType=2)
    row = f.step("FLOOR_DIV", best, f.scalar(6), kind="int32")
    column = f.step("SUB", best, f.step("MUL", row, f.scalar(6), kind="int32"), kind="int32")
    keypoint = f.step("RANGE", f.scalar(0), f.scalar(4), f.scalar(1), kind="int32")
    cells = f.step("PACK", row, column, keypoint, kind="int32", table="Pack", valuesCount=3, axis=1)
    f.step("GATHER_ND", f.step("SQUEEZE", f.input(*MAP), table="Squeeze", squeezeDims=[0]), cells)


def rows_that_pass(f, x):
    """How many there are depends on the data."""
    rows = then("RESHAPE", [42, 4])(f, x)
    best = then("REDUCE_MAX", [1], table="Reducer")(f, rows)
    passing = f.step("WHERE", f.step("GREATER", best, f.scalar(2, "float32"), kind="bool"), kind="int64")
    return f.step("GATHER_ND", rows, passing)


def computed_sizes(f, x):
    shape = f.step("SHAPE", x, kind="int32", table="Shape", outType=2)
    sides = f.apply("SLICE", [shape, f.integers(1), f.integers(2)], [f.add([2], "int32")])
    halves = f.step("DIV", sides, f.integers(2, -2), kind="int32", table="Div")
    f.step("RESIZE_BILINEAR", x, f.step("MUL", halves, f.integers(3, -1), kind="int32"), table="ResizeBilinear")


def suppression(version):
    def build(f, x):
        boxes, scores = then("RESHAPE", [42, 4])(f, x), then("RESHAPE", [42])(f, f.input(42))
        settings = [f.scalar(value, "float32") for value in (0.2, -1, 0)[: version - 2]]
        outputs = [f.add([1], kind) for kind in ["int32", *["float32"] * (version - 4), "int32"]]
        f.apply(f"NON_MAX_SUPPRESSION_V{version}", [boxes, scores, f.scalar(30), *settings], outputs)

    return build


def post_processing(**settings):
    def build(f, x):
        anchors = f.add((42, 4), "float32", values=f.random.uniform(0.2, 0.6, (42, 4)))
        scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
        thresholds = {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
        counts = {"num_classes": 3, "max_detections": 6, "max_classes_per_detection": 1}
        inputs = [then("RESHAPE", [1, 42, 4])(f, x), f.input(42, 4), anchors]
        options = flexbuffers.Dumps(scales | thresholds | counts | settings)
        f.apply("TFLite_Detection_PostProcess", inputs, [f.map([]) for _ in range(4)], custom=options)

    return build


POSITIVE = chain(then("ABS"), lambda f, x: f.step("ADD", x, f.scalar(0.5, "float32")))
FLAT = then("RESHAPE", [42, 4])
TO_BATCH = then("SPACE_TO_BATCH_ND", [2, 3], [[2, 3], [3, 3]])
INDICES = then("ARG_MAX", 3, kind="int32", table="ArgMax", outputType=2)
COMPARISONS = "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"
ON_ANY_ROWS = "ABS", "EXP", "LOGISTIC", "NEG", "RELU", "RELU6", "RELU_0_TO_1", "SQUARE", "TANH"
CASES |= {
    **{name: (FLOAT, then(name)) for name in ("CEIL", "COS", "FLOOR", "NEG", "RELU_0_TO_1", "ROUND", "SIGN", "SIN")},
    **{name: (FLOAT, then(name)) for name in ("LOG_SOFTMAX", "SQUARE", "ZEROS_LIKE")},
    **{name: (FLOAT, chain(POSITIVE, then(name))) for name in ("LOG", "RSQRT", "SQRT")},
    **{name: (FLOAT, with_other(name, 4)) for name in ("FLOOR_DIV", "FLOOR_MOD")},
    **{name: (FLOAT, with_other(name, *MAP)) for name in ("ADD_N", "ATAN2")},
    **{name: (ALL, with_other(name, 1, 1, 4, kind="bool")) for name in COMPARISONS},
    "gelu-tanh": (SIGNED, then("GELU", table="Gelu", approximate=True)),
    "cube": (FLOAT, lambda f, x: f.step("POW", x, f.scalar(3, "float32"))),
    "powers": (FLOAT, chain(POSITIVE, with_constant("POW", 4))),
    "squared-difference": (SIGNED, with_other("SQUARED_DIFFERENCE", 1, 6, 1)),
    "broadcast-over-batch": (ALL, with_constant("ADD", 3, 1, 1, 4, table="Add")),
    "l2-norm": (FLOAT, then("L2_NORMALIZATION", table="L2Norm")),
    "l2-pool": (FLOAT, pool("L2_POOL_2D", (4, 6, 4))),
    "response-norm": (
        FLOAT,
        then("LOCAL_RESPONSE_NORMALIZATION", table="LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.7),
    ),
    "mean-apart": (SIGNED, then("MEAN", [1, 3], table="Reducer")),
    "mean-of-all": (FLOAT, then("MEAN", [0, 1, 2, 3], table="Reducer")),
    "reduce-min": (ALL, chain(FLAT, then("REDUCE_MIN", [0], table="Reducer", keepDims=True))),
    "product": (FLOAT, then("REDUCE_PROD", [-1], table="Reducer")),
    **{
        name: (FLOAT, chain(with_constant("LESS", 4, kind="bool"), then(name, [3], kind="bool", table="Reducer")))
        for name in ("REDUCE_ALL", "REDUCE_ANY")
    },
    "cumulative-sum": (FLOAT, then("CUMSUM", 2, table="Cumsum", exclusive=True, reverse=True)),
    "matmul": (FLOAT, with_other("BATCH_MATMUL", 7, 5, 4, table="BatchMatMul", adjY=True)),
    "matmul-broadcast": (FLOAT, with_other("BATCH_MATMUL", 1, 6, 3, table="BatchMatMul", adjX=True)),
    "matmul-weights": (FLOAT, chain(FLAT, with_constant("BATCH_MATMUL", 4, 5, table="BatchMatMul"))),
    "dense-rows": (ALL, lambda f, x: f.step("FULLY_CONNECTED", x, *f.parameters(9, 4), table="FullyConnected")),
    "dense-computed": (
        FLOAT,
        lambda f, x: f.step("FULLY_CONNECTED", x, FLAT(f, f.input(*MAP)), f.constant(42), table="FullyConnected"),
    ),
    "softmax-rows": (FLOAT, chain(FLAT, then("SOFTMAX", table="Softmax", beta=1))),
    "space-to-batch": (ALL, TO_BATCH),
    "atrous": (ALL, chain(TO_BATCH, convolve(1, VALID), then("BATCH_TO_SPACE_ND", [2, 3], [[0, 1], [0, 0]]))),
    "conv-of-several": (ALL, chain(TO_BATCH, convolve(2, SAME))),
    "pool-of-several": (ALL, chain(TO_BATCH, pool("AVERAGE_POOL_2D", ()))),
    "sequence-to-batch": (
        FLOAT,
        chain(
            then("RESHAPE", [1, 42, 4]),
            then("SPACE_TO_BATCH_ND", [4], [[1, 1]]),
            then("BATCH_TO_SPACE_ND", [2], [[0, 3]]),
        ),
    ),
    "transpose-batch": (ALL, then("TRANSPOSE", [2, 1, 0, 3])),
    "concat-batch": (ALL, with_other("CONCATENATION", *MAP, table="Concatenation", axis=0)),
    "concat-constant": (FLOAT, with_constant("CONCATENATION", 1, 1, 6, 4, table="Concatenation", axis=1)),
    "pack": (ALL, with_other("PACK", *MAP, table="Pack", valuesCount=2, axis=-1)),
    "unpack": (ALL, several("UNPACK", 4, table="Unpack", num=4, axis=3)),
    "pad-batch": (ALL, then("PAD", [[1, 0], [0, 0], [0, 0], [0, 1]])),
    "symmetric": (ALL, then("MIRROR_PAD", WIDTHS, table="MirrorPad", mode=1)),
    "symmetric-edge": (ALL, then("MIRROR_PAD", [[0, 0], [1, 1], [0, 1], [0, 0]], table="MirrorPad", mode=1)),
    "ellipsis": (ALL, strided([0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2)),
    "first-item": (ALL, strided([0, 5], [1, 0], [1, -2], shrinkAxisMask=1)),
    "other-steps": (("uint8", "int8"), lambda f, x: f.apply("RESHAPE", [x, f.integers(1, -1)], [f.map([1], 0.1, 7)])),
    "gather-slice": (ALL, then("GATHER", [1, 3, 5], table="Gather", axis=2)),
    "gather": (ALL, then("GATHER", [[3, 0], [1, 1]], table="Gather", axis=-1)),
    "gather-each": (FLOAT, lambda f, x: f.step("GATHER", x, INDICES(f, x), table="Gather", axis=2, batchDims=2)),
    "reverse": (FLOAT, then("REVERSE_V2", [2])),
    "tile": (ALL, then("TILE", [2, 1, 3, 1])),
    "broadcast": (
        FLOAT,
        lambda f, x: f.step(
            "BROADCAST_TO", x, f.step("BROADCAST_ARGS", f.integers(2, 1, 1, 1), f.integers(*MAP), kind="int32")
        ),
    ),
    "fill": (FLOAT, lambda f, x: f.step("FILL", f.integers(2, 3), then("SUM", [0, 1, 2, 3], table="Reducer")(f, x))),
    "rank": (FLOAT, lambda f, x: f.step("ADD", INDICES(f, x), f.step("RANK", x, kind="int32"), kind="int32")),
    "arg-max": (ALL, then("ARG_MAX", -1, kind="int64", table="ArgMax", outputType=4)),
    "arg-min": (ALL, then("ARG_MIN", 1, kind="int32", table="ArgMin", outputType=2)),
    "top-k": (ALL, lambda f, x: f.apply("TOPK_V2", [x, f.scalar(3)], [f.map([1]), f.add([1], "int32")])),
    "cast": (ALL, chain(then("CAST", kind="int32"), then("CAST", kind="float32"), then("CAST", kind="float32"))),
    "one-hot": (
        FLOAT,
        lambda f, x: f.step(
            "ONE_HOT",
            INDICES(f, x),
            f.scalar(4),
            f.scalar(2, "float32"),
            f.scalar(-1, "float32"),
            table="OneHot",
            axis=1,
        ),
    ),
    "scatter": (
        FLOAT,
        lambda f, x: f.step("SCATTER_ND", f.integers(*[[row % 5] for row in range(42)]), FLAT(f, x), f.integers(6, 4)),
    ),
    "select": (FLOAT, lambda f, x: masked(f, x, with_constant("LESS", 4, kind="bool")(f, x))),
    "select-rows": (
        FLOAT,
        lambda f, x: f.step("SELECT", f.add([42], "bool", values=np.arange(42) % 3), FLAT(f, x), f.constant(42, 4)),
    ),
    "constant-output": (FLOAT, with_constant_output),
    "rounded-constant": (
        FLOAT,
        lambda f, x: f.step(
            "ADD", x, f.step("DEQUANTIZE", f.apply("QUANTIZE", [f.constant(4)], [f.map([4], kind="int8")]))
        ),
    ),
    "logic": (FLOAT, logic),
    "peaks": (ALL, peaks),
    "computed-sizes": (FLOAT, computed_sizes),
    "nms-v4": (FLOAT, suppression(4)),
    "nms-v5": (FLOAT, suppression(5)),
    "ssd-fast": (FLOAT, post_processing()),
    "ssd-no-background": (FLOAT, post_processing(num_classes=4, max_classes_per_detection=2, max_detections=3)),
    "ssd-regular": (FLOAT, post_processing(use_regular_nms=True, detections_per_class=3)),
    "ssd-few": (FLOAT, post_processing(use_regular_nms=True, max_detections=40, nms_score_threshold=2.0)),
    **{f"any-rows-{name}": (FLOAT, chain(rows_that_pass, then(name))) for name in ON_ANY_ROWS},
    **{f"any-rows-{name}": (FLOAT, chain(rows_that_pass, POSITIVE, then(name))) for name in ("LOG", "RSQRT", "SQRT")},
    **{
        f"any-rows-{name}": (FLOAT, chain(rows_that_pass, with_constant(name, 4)))
        for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
    },
    **{
        f"any-rows-{name}": (FLOAT, chain(rows_that_pass, step))
        for name, step in {
            "activation": with_constant("MUL", 4, table="Mul", fusedActivationFunction=RELU),
            "concat": with_constant("CONCATENATION", 2, 4, table="Concatenation", axis=0),
            "mean": then("MEAN", [-1], table="Reducer", keepDims=True),
            "pad": then("PAD", [[0, 2], [1, 0]]),
            "reshape": chain(then("RESHAPE", [-1, 2]), then("EXPAND_DIMS", 0), then("SQUEEZE", table="Squeeze")),
            "softmax": then("SOFTMAX", table="Softmax", beta=0.5),
            "split": lambda f, x: f.apply("SPLIT", [f.scalar(1), x], pieces(f, 1, 1), "Split", numSplits=2),
            "split-sizes": lambda f, x: f.apply(
                "SPLIT_V", [x, f.integers(-1, 1), f.scalar(1)], pieces(f, 1, 1), "SplitV", numSplits=2
            ),
            "strided": strided([1, 3], [0, 0], [1, -2], endMask=1),
            "transpose": then("TRANSPOSE", [1, 0]),
            "unpack": several("UNPACK", 4, table="Unpack", num=4, axis=1),
        }.items()
    },
}


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name, (kinds, _) in CASES.items() for kind in kinds])
def test_agrees_with_litert(name, kind, new_file, agree):
    file = new_file(kind)
    CASES[name][1](file, file.input(*MAP))
    shapes = [file.graph.tensors[index].shape for index in file.graph.inputs]
    arrays = [file.random.uniform(-3, 3, shape).astype(np.float32) for shape in shapes]
    model = zoo.load(file.save(), "reference")
    kernels = "AUTO" if name == "response-norm" else "BUILTIN_REF"  # whose window for that is one channel short
    results = agree(model, file.path, *arrays, step=1 / 20 if name == "conversions" else 0, kernels=kernels)
    if results[0].ndim and not name.startswith("any-rows"):  # a batch runs item by item
        twice = model(*(np.concatenate([x, x]) for x in arrays))
        np.testing.assert_array_equal(twice[0] if len(results) > 1 else twice, np.concatenate([results[0]] * 2))


def test_every_operator_has_a_case(new_file):
    applied = {"Convolution2DTransposeBias", "DENSIFY"}  # MediaPipe's files have these
    for _, build in CASES.values():
        file = new_file()
        build(file, file.input(*MAP))
        applied |= {operator.kind for operator in parse(zoo.PinnedFile(file.save())).operators}
    assert applied >= SUPPORTED


def test_everything_unsupported_is_in_one_error_without_its_consequences(new_file):
    file = new_file()
    x = file.input(*MAP)
    unknown = file.step("RELU", file.step("RFFT2D", file.step("RFFT2D", x)))
    shuffled = file.step("FULLY_CONNECTED", x, *file.parameters(9, 4), table="FullyConnected", weightsFormat=1)
    file.step("ADD", file.step("SHAPE", unknown, kind="int32"), file.step("TANH", shuffled))
    with pytest.raises(zoo.Error) as caught:
        zoo.load(file.save(), "reference")
    assert str(caught.value).splitlines()[1:-1] == [
        "  RFFT2D at 't1', 't2': the operator is not supported",
        "  FULLY_CONNECTED at 't6': its weights are shuffled",
    ]


@pytest.mark.parametrize("step", [then("TILE", [1, 9999, 9999, 99]), then("PAD", [[0, 99999]] * 4)])
def test_a_result_past_the_limit_is_refused_before_it_is_made(new_file, step):
    file = new_file()
    step(file, file.input(*MAP))
    with pytest.raises(zoo.Error, match="the limit is"):
        zoo.load(file.save(), "reference")


def test_a_file_that_is_cut_anywhere_is_an_error(new_file):
    file = new_file()
    CASES["conv-same"][1](file, file.input(*MAP))
    whole = file.save().read_bytes()
    for content in [b"<!DOCTYPE html>", *(whole[:length] for length in range(0, len(whole) - 8, 16))]:
        file.path.write_bytes(content)
        with pytest.raises(zoo.Error, match=r"model\.tflite.*again"):
            zoo.load(file.path, "reference")
