"""Converting a graph to 16 and 8 bits, and calibrating it."""

import numpy as np
import pytest

import zoo
from tests.compiler.helpers import X, bound, kinds, named, results, simplify
from zoo import graph as g
from zoo.backend import Settings
from zoo.catalogue import plugins
from zoo.graph import DType, ops
from zoo.quantization.conversion import convert
from zoo.quantization.equalizing import equalize, links
from zoo.quantization.measuring import Tally, measure_ranges
from zoo.quantization.ranges import Calibration
from zoo.quantization.trials import Compiler


def conv(x, name="conv", outputs=4):
    return g.conv(x, name, outputs, 3, padding=1)


def given(x, weights, bias, name, groups=1):
    return g.apply(ops.Conv(groups=groups), x, g.constant(weights), g.constant(bias), name=name)


def measured(graph):
    return Calibration(measure_ranges(graph, [[X]], Compiler(["reference"], plugins.backends(Settings(1)))))


def converted(build, dtype="int8"):
    graph = simplify(bound(build))
    return convert(graph, dtype, measured(graph))


def error(build, dtype="int8"):
    """Each output channel's mean error, as a share of its spread."""
    (got,), (want,) = results(converted(build, dtype)), results(bound(build))
    axes = tuple(range(want.ndim - 1))
    return np.abs(got - want).mean(axis=axes) / want.std(axis=axes)


def body(x):
    y = g.relu6(g.batch_norm(conv(x, "stem", 8), "norm"))
    y = y + g.depthwise_conv(y, "depthwise", 3, padding=1)
    return conv(g.concat([y, g.resize(g.max_pool(g.leaky_relu(y), 2), (6, 5))]), "last")


@pytest.mark.parametrize(("dtype", "most"), [("bf16", 0.01), ("f16", 0.002), ("int8", 0.04), ("QASYMM8", 0.04)])
def test_the_body_stays_narrow_from_layer_to_layer_and_close_to_f32(dtype, most):
    graph = converted(body, dtype)
    assert kinds(graph) == "quantize conv clip conv add leaky_relu max resize concat conv dequantize"
    assert most / 20 < error(body, dtype).max() < most
    narrow = graph.nodes[0].dtype
    parameters = [x.dtype for x in named(graph)["stem"].inputs[1:]]
    assert parameters == ([DType.I8, DType.I32] if narrow == DType.U8 else [narrow, DType.F32])


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
@pytest.mark.parametrize(
    ("build", "want"),
    [
        (
            lambda x: g.softmax(g.flatten(g.average_pool(g.relu(conv(x))))),
            "quantize conv clip mean dequantize reshape softmax",
        ),
        (lambda x: g.exp(g.reshape(conv(x), (-1, 2))) * 2, "quantize conv dequantize reshape exp mul"),
        (lambda x: g.relu(g.sigmoid(conv(x))), "quantize conv dequantize sigmoid clip"),
        (lambda x: conv(g.scale(x, "scale")), "mul add quantize conv dequantize"),
        (lambda x: conv(x) + x, "quantize conv dequantize add"),
        (lambda x: conv(g.exp(conv(x)), "second"), "quantize conv dequantize exp quantize conv dequantize"),
        (lambda x: conv(g.sigmoid(conv(x)), "second"), "quantize conv sigmoid conv dequantize"),
        (lambda x: [conv(y := conv(x), "second"), y, x], "quantize conv conv dequantize dequantize"),
    ],
)
def test_what_stays_f32(build, want, dtype):
    graph = converted(build, dtype)
    assert kinds(graph) == want
    assert {x.dtype for x in graph.outputs} == {DType.F32}


def test_a_quantized_graph_is_left_as_it_is():
    graph = converted(body)
    assert convert(graph, "int8") is convert(graph, "bf16") is graph


def test_a_conv_takes_the_range_of_its_clip_unless_others_read_it():
    alone = named(converted(lambda x: g.relu(conv(x), "relu")))
    shared = named(converted(lambda x: [g.relu(y := conv(x), "relu"), y]))
    assert alone["conv"].type == alone["relu"].type and alone["conv"].type.quantization.offset == 0
    assert shared["conv"].type == shared["relu"].type and shared["conv"].type.quantization.offset > 50


def test_a_concat_shares_its_scale_but_with_a_much_smaller_part_that_others_read():
    def build(x):
        loud, quiet, read_twice = conv(x, "loud") * 10, conv(x, "quiet"), conv(x, "twice")
        return [conv(g.concat([loud, quiet, read_twice], "concat"), "last"), read_twice]

    scales = {name: node.type.quantization for name, node in named(converted(build)).items()}
    assert scales["loud"] == scales["quiet"] == scales["concat"]
    assert scales["twice"].scale < scales["concat"].scale / 4


def test_layers_of_one_name_keep_their_own_ranges():
    def build(x):
        return given(given(x, np.ones((1, 4, 1, 1)), [0], "same"), np.full((1, 1, 1, 1), 1000), [0], "same")

    assert error(build).max() < 0.02


def test_padding_and_constants_outside_the_inputs_range_survive():
    def build(x):
        joined = g.concat([g.pad(conv(x), 1, value=20), g.constant(np.full((1, 8, 7, 1), -30))])
        return conv(joined, "last")

    assert error(build).max() < 0.03


def test_a_channel_without_weights_keeps_its_bias():
    weights = np.ones((3, 4, 1, 1)) * np.reshape([1, 1e-12, 0], (3, 1, 1, 1))
    (got,) = results(converted(lambda x: given(x, weights, [0, 3, -2], "conv")))
    np.testing.assert_allclose(got[..., 1:], np.broadcast_to([3, -2], got[..., 1:].shape), atol=0.05)


def uneven(x, activation):
    """One channel is 15 times quieter than the other, until the depthwise filter."""
    loudness = np.reshape([1, 1 / 15], (2, 1, 1, 1))
    first = given(x, np.ones((2, 4, 1, 1)) * loudness, [0.3, 0.02], "first")
    return given(activation(first), np.repeat(1 / loudness, 2, axis=0), np.arange(4), "depthwise", groups=2)


@pytest.mark.parametrize("activation", [g.identity, g.relu, g.leaky_relu])
def test_a_quiet_channel_before_a_depthwise_filter_is_as_exact_as_a_loud_one(activation):
    loud, _, quiet, _ = error(lambda x: uneven(x, activation))
    assert quiet < 1.5 * loud
    graph = bound(lambda x: uneven(x, activation))
    equalized = equalize(graph, {named(graph)["first"]: (1.5, 11)})
    np.testing.assert_allclose(results(equalized), results(graph), atol=1e-5)


def test_gains_do_not_cross_relu6_or_reach_another_reader():
    assert not links(bound(lambda x: uneven(x, g.relu6)))
    assert not links(bound(lambda x: [g.depthwise_conv(y := g.relu(conv(x)), "depthwise", 3), y]))


def test_a_range_gives_up_a_lone_outlier_but_not_a_common_extreme():
    values = np.random.default_rng(0).uniform(-1, 2, (2_000_000, 1)).astype(np.float32)
    plain, spiked = Tally(1), Tally(1)
    plain.add(values)
    values[0] = 50
    spiked.add(values)
    np.testing.assert_allclose(plain.best_range()[:2], (-1, 2), rtol=1e-3)
    assert 2 < spiked.best_range().high < 20


@pytest.mark.parametrize(
    ("head", "low", "high"),
    [(g.sigmoid, (-10, -10), (10, 10)), (g.exp, (-10, -10), (30, 80)), (g.absolute, (-80, -30), (30, 80))],
)
def test_steps_are_not_spent_where_sigmoid_and_exp_are_flat(head, low, high):
    found = measured(simplify(bound(lambda x: head(g.reshape(conv(x) * 15, (-1, 2)))))).ranges["conv/mul"]
    assert low[0] <= found.low <= low[1] and high[0] <= found.high <= high[1]


def test_ranges_of_another_graph_are_refused():
    with pytest.raises(zoo.Error, match=r"needs a range for layer 'stem'.*calibration="):
        convert(simplify(bound(body)), "int8", measured(bound(conv)))
    with pytest.raises(zoo.Error, match="measured on another graph"):
        convert(bound(conv), "int8", Calibration({"input": (-1, 1), "conv": (-1, 1, (1, 2, 3))}))


def test_no_layer_takes_the_range_of_another_of_its_name_once_one_is_gone():
    def build(x, gains):
        return conv(x, "first"), *(conv(conv(x, f"source{gain}") * gain, "same") for gain in gains)

    ranges = measured(bound(lambda x: build(x, (1, 100, 1000))))
    graph = convert(bound(lambda x: build(x, (100, 1000))), "int8", ranges)
    assert {node.name for node in graph.nodes if node.multiplies and node.dtype == DType.F32} == {"same"}
