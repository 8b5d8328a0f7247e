"""Slices and concats of channels need no launch, so every kernel must read and write maps that have gaps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from tests.random_graphs import CHANNEL_MOVES, MOVES, SUMS, random_case
from zoo import graph as g
from zoo.backend import Settings
from zoo.graph import DType, ops
from zoo.testing import Case, cases, check_case
from zoo.testing.case import compiled
from zoo_opencl.trial import Trial

CHANNELS = 48  # no power of two, so that finding a row takes a true division


def winograd(x):
    with g.hints(method="winograd"):
        return g.conv(x, "layer", 16, 3, padding=1)


LAYERS = {
    "pointwise": lambda x: g.conv(x, "layer", CHANNELS, 1) + x,
    "window": lambda x: g.conv(x, "layer", 16, 3, padding=1),
    "winograd": winograd,
    "groups of 3": lambda x: g.conv(x, "layer", CHANNELS, 3, padding=1, groups=16),
    "depthwise": lambda x: g.depthwise_conv(x, "layer", 3, padding=1),
    "deconv": lambda x: g.deconv(x, "layer", 16, 2, stride=2),
    "pool": lambda x: g.max_pool(x, 2),
    "mean": g.average_pool,
    "softmax": g.softmax,
    "norm": lambda x: g.group_norm(x, "layer", 16),
    "resize": lambda x: g.resize(x, (7, 4), mode="bilinear"),
    "pad": lambda x: g.apply(ops.Pad(((0, 0), (1, 0), (0, 2), (3, 13)), "edge"), x),
    "attention": lambda x: g.attention(x, x, x, heads=8),
    "product": lambda x: g.matmul(g.matmul(x, g.transpose(x, (0, 1, 3, 2))), x),
    "transpose": lambda x: g.transpose(x, (0, 2, 1, 3)),
    "odd slice": lambda x: g.crop(x, slice(3, 19), axis=3),
    "reshape": lambda x: g.relu(g.reshape(x, (5, 9, 32))),
    "gate": lambda x: x * g.average_pool(x),
}


def assert_right(case):
    outcome = check_case("opencl", case, nonfinite=False)
    assert outcome.status == "claimed", str(outcome)


def launches(case):
    (region,) = compiled(case.graph(), "opencl", Settings()).executables
    return [command.launch for command in region._schedules[1].commands]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [DType.F32, DType.F16])
def test_each_kernel_reads_a_slice_and_writes_into_a_concat(name, dtype):
    def build(x):
        y = LAYERS[name](g.crop(x, slice(16, 16 + CHANNELS), axis=3))
        return g.concat([g.relu6(y), y])

    case = Case(name, build, [(5, 6, 80)], dtype=dtype)
    assert_right(case)
    nested = {trait for launch in launches(case) for trait, value in launch.values.traits.items() if value is True}
    assert "y_nested" in nested
    assert nested & {"x_nested", "queries_nested"}


@pytest.mark.parametrize(("name", "count"), [("block-split-and-joined-f32", 3), ("block-growing-f32", 5)])
def test_only_the_convolutions_are_launched(name, count):
    (case,) = cases(name)
    assert [launch.kernel for launch in launches(case)] == ["gemm"] * count


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_any_arrangement_agrees_with_the_reference(seed):
    assert_right(random_case(seed, 3 * CHANNEL_MOVES + MOVES + SUMS, shape=(3, 5, 24)))


def test_the_tuner_judges_a_layer_whose_result_lies_beside_its_input(monkeypatch, tmp_path):
    verdicts, agrees = [], Trial._agrees

    def watched(trial, answer):
        assert np.isfinite(answer.view(np.float32)).any()
        verdicts.append(agrees(trial, answer))
        return verdicts[-1]

    monkeypatch.setattr(Trial, "_agrees", watched)
    x = g.input((5, 6, 8))
    graph = g.Graph(x, g.concat([y := g.tanh(x), g.conv(y, "conv", 8, 3, padding=1)]))
    zoo.load(graph, "opencl", weights="random", enable_tuner=True, tuner_mode="rapid", tuner_file=tmp_path / "t.json")
    assert verdicts
    assert all(verdicts)
