import os
import subprocess
import sys

import numpy as np
import pytest

import zoo
import zoo.testing
from zoo.graph import Graph, conv, hints, input, max_pool, relu, resize


@pytest.mark.parametrize("case", zoo.testing.cases(dtypes="f32"), ids=lambda case: case.id)
def test_conformance(case):
    outcome = zoo.testing.check_case("onnxruntime", case)
    assert not outcome.problems
    assert all("only fast_math allows" in reason for reason in outcome.reasons)


def test_fast_math_takes_what_is_otherwise_declined():
    x = input((6, 6, 31))
    graph = Graph(x, resize(conv(x, "conv", 4, 3), (9, 9), mode="bilinear"))
    assert "onnxruntime" not in zoo.load(graph, ["onnxruntime", "reference"], weights="random").plan.backends
    assert list(zoo.load(graph, "onnxruntime", weights="random", fast_math=True).plan.backends) == ["onnxruntime"]


@pytest.mark.parametrize("options", [{"threads": 3}, {"provider": "CPUExecutionProvider", "fast_math": True}])
def test_a_whole_model_is_one_session(options):
    model = zoo.load("resnext50", "onnxruntime", weights="random", size=64, strict=True, **options)
    assert len(model.plan.steps) == 1
    assert "CPUExecutionProvider" in str(model.plan)
    x = np.random.default_rng(0).standard_normal((2, 64, 64, 3), np.float32)
    expected = zoo.load("resnext50", "reference", weights="random", size=64)(x)
    np.testing.assert_allclose(model(x), expected, atol=1e-4 * np.ptp(expected))


def test_regions_hand_values_to_and_from_another_backend():
    x = input((9, 8, 3))
    first = relu(conv(x, "first", 8, 3, padding=1))
    with hints(target="reference"):
        second = conv(first, "second", 8, 1)
    graph = Graph(x, [max_pool(first + second, 2), first])
    model = zoo.load(graph, "onnxruntime", weights="random")
    assert list(map(model.plan.backend_of, model.plan.steps)) == ["onnxruntime", "reference", "onnxruntime"]
    values = np.random.default_rng(0).standard_normal((3, 9, 8, 3), np.float32)
    for got, expected in zip(model(values), zoo.load(graph, "reference", weights="random")(values), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_missing_provider_is_an_error_that_lists_the_others():
    with pytest.raises(zoo.Error, match=r"no provider 'abacus'.*cpu"):
        zoo.load("mobilenet_bench", "onnxruntime", weights="random", provider="abacus")


def test_the_runtime_loads_late_and_with_telemetry_off():
    program = """
import os, sys, zoo
assert zoo.list_backends()["onnxruntime"] is None and "onnxruntime" not in sys.modules

def stop_at_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        sys.exit(f"switch: {os.environ.get('ORT_DISABLE_TELEMETRY')}")

sys.addaudithook(stop_at_import)
zoo.load("mobilenet_bench", "onnxruntime", weights="random")
"""
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.stderr.strip() == "switch: 1"
