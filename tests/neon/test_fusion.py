"""What neon fuses or leaves in place, and that the results stay right however the work is cut up."""

import numpy as np
import pytest

from tests.neon.checks import on_neon, verify
from zoo import graph as g
from zoo.backend import Settings
from zoo.graph import DType, ops
from zoo.testing import Case
from zoo.testing.case import compiled
from zoo_neon import Neon
from zoo_neon.runtime import native


def per_channel(x, name):
    return g.parameter(name, x.shape[-1:], "scale")


def prelu(x):
    return g.apply(ops.Binary("prelu"), x, per_channel(x, "slope"))


def steps(case):
    with on_neon(case.graph()) as program:
        return [step for step in program.plan.steps if step.method != "in place"]


def gated(x):
    gate = g.sigmoid(g.conv(g.apply(ops.Reduce("mean", (1, 2)), x), "excite", x.shape[-1], 1))
    return g.conv(gate * x + x, "project", 19, (3, 1), padding="same")  # which Winograd never takes


def split_and_joined(x):
    first, second = g.split(g.conv(x, "both", 38, 1), 2)
    return g.concat([first, second, g.conv(second, "more", 19, 1)])


def stacked(x):
    heads = [g.conv(x, "fine", 19, 1), g.conv(x, "coarse", 19, 1, stride=2)]
    return g.concat([g.reshape(head, (-1, 19)) for head in heads], axis=1)


def with_more_channels(x):
    return g.relu(g.apply(ops.Pad(((0, 0), (0, 0), (0, 0), (2, 3)), value=1.5), g.conv(x, "conv", 19, 1)))


def normalized_onto_residual(x):
    return g.relu(g.conv(g.layer_norm(g.relu(x), "norm") + g.conv(x, "skip", 19, 1) * g.tanh(x), "last", 19, 1))


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda x: prelu(g.conv(x, "conv", 19, 1) + x), 1),
        (lambda x: g.tanh(2 - prelu(x * per_channel(x, "scale") + per_channel(x, "shift")) / 3), 1),
        (lambda x: g.resize(x, (7, 5), mode="bilinear") + x, 1),
        (split_and_joined, 2),
        (stacked, 2),
    ],
)
def test_steps_that_are_saved(build, count):
    case = Case("saved", build, [(7, 5, 19)], batch=3)
    verify(case, threads=[1, 3])
    assert len(steps(case)) == count


@pytest.mark.parametrize("build", [with_more_channels, normalized_onto_residual])
def test_results_that_share_memory(build):
    verify(Case("shared", build, [(7, 5, 19)], batch=3), threads=[1, 3])


@pytest.mark.parametrize("function", ["mean", "sum", "max", "min"])
@pytest.mark.parametrize("channels", [3, 70])
def test_a_wide_map_is_reduced_a_line_at_a_time(function, channels):
    def build(x):
        return g.apply(ops.Reduce(function, (1, 2)), g.conv(x, "conv", channels, 1))

    verify(Case("lines", build, [(37, 50, 8)], batch=3), threads=[2, 5])


def test_a_gate_is_applied_in_strips_with_the_layer_that_reads_it():
    plans = verify(Case("gated", gated, [(70, 61, 19)], batch=3), threads=[1, 3], nonfinite=False)
    assert all("in strips with" in plan for plan in plans)


@pytest.mark.parametrize("dtype", [DType.F32, DType.U8])
@pytest.mark.parametrize("short", [2, 3, 4, 5, 16, 70])
def test_transposes(short, dtype):
    def build(x, y):
        return g.transpose(x, (0, 2, 3, 1)), g.transpose(y, (0, 3, 1, 2)), g.transpose(y, (0, 1, 3, 2))

    verify(Case("transposes", build, [(short, 67, 99), (67, 99, short)], dtype=dtype), [1, 5], nonfinite=False)


@pytest.mark.parametrize(("size", "stride", "dilation"), [(7, 1, 1), (5, 2, 1), (3, 1, 4)])
def test_wide_depthwise_windows_on_a_map_of_several_blocks(size, stride, dilation):
    def build(x):
        return g.depthwise_conv(x, "depthwise", size, stride=stride, dilation=dilation, padding=size // 2 * dilation)

    verify(Case("wide", build, [(61, 45, 19)]), threads=[1, 3])


@pytest.mark.parametrize(("axis", "groups"), [(3, 1), (1, 1), (1, 19)])
def test_a_flat_map_far_from_zero_normalizes_to_its_shift(axis, groups):
    x = g.input((200, 300, 19))
    shift = np.linspace(-1, 1, 19, dtype=np.float32)
    y = g.apply(ops.Normalize(axis, groups), x, g.constant(np.ones(19)), g.constant(shift))
    with on_neon(g.Graph(x, y), threads=2) as program:
        (result,) = program.run([np.full(x.shape, 1000.1, np.float32)])
    np.testing.assert_allclose(result, np.broadcast_to(shift, x.shape), atol=1e-5)


@pytest.mark.parametrize("dtype", [DType.F32, DType.U8])
@pytest.mark.parametrize("layout", ["nhwc", "nchw", "sliced"])
def test_a_first_layer_reads_its_input_as_it_lies(layout, dtype):
    def build(x):
        x = {"nhwc": x, "nchw": g.transpose(x, (0, 2, 3, 1)), "sliced": g.crop(x, slice(1, 4), axis=3)}[layout]
        return g.conv(g.relu(g.conv(x, "stem", 19, 5, stride=2, padding=3)), "next", 19, 1)

    shape = {"nhwc": (91, 75, 3), "nchw": (3, 91, 75), "sliced": (91, 75, 5)}[layout]
    case = Case("stem", build, [shape], dtype=dtype, batch=3)
    verify(case, threads=[1, 3])
    assert dtype != DType.F32 or "copy" not in {step.method for step in steps(case)}


def test_attention_norms_and_products_need_no_other_kernel_at_a_new_size(monkeypatch):
    def build(x):
        tokens = g.layer_norm(g.reshape(g.instance_norm(x, "instance"), (-1, 12)), "layer")
        attended = g.attention(*g.split(tokens, 3), heads=2)
        return g.softmax(g.matmul(attended, g.transpose(attended, (0, 2, 1))))

    wanted, load = [], native.load
    monkeypatch.setattr(native, "load", lambda specs: wanted.append(set(specs)) or load(specs))
    backend, kernels = Neon(Settings(3, any_size=True)), []
    for size in (9, 8), (1, 2), (3, 3), (20, 17):
        case = Case("sized", build, [(*size, 12)], batch=1)
        graph = case.graph()
        inputs = case.inputs(graph)
        expected = compiled(graph, "reference", Settings(1)).run(inputs)
        np.testing.assert_allclose(backend.compile(graph).run(inputs), expected, atol=1e-5)
        kernels.append(set().union(*wanted))
    assert kernels[-1] == kernels[0]


def test_a_very_long_row_is_normalized_without_drift():
    x = g.input((1_000_000,))
    y = g.apply(ops.Normalize(1, epsilon=0), x, g.constant(np.ones(x.shape[1])), g.constant(np.zeros(x.shape[1])))
    signs = np.resize(np.float32([1, -1]), x.shape)
    with on_neon(g.Graph(x, y)) as program:
        np.testing.assert_allclose(program.run([signs * np.float32(0.7)])[0], signs, rtol=1e-5)
