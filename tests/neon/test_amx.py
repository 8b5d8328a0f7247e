"""AMX on every layer that it can run: the real instructions where there are any, and otherwise their emulation."""

import os
import runpy
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

import zoo
from tests.neon.checks import assert_same_bits, verify
from zoo import graph
from zoo.graph import DType, Graph, apply, constant, conv, dense, ops
from zoo.testing import Case
from zoo_neon import cpu

HAS_AMX = cpu.AMX in ("on", "always")
NAMES = {DType.F32: "amx-bf16, 6 products", DType.BF16: "amx-bf16", DType.U8: "amx-int8"}


@pytest.fixture(autouse=True)
def always_amx(monkeypatch):
    monkeypatch.setattr(cpu, "AMX", "always" if HAS_AMX else "emulated")


def _conv(outputs, size, **options):
    return partial(conv, name="conv", outputs=outputs, size=size, **options)


LAYERS = {
    "pointwise": (_conv(70, 1), (7, 7, 75)),
    "shared-planes": (_conv(33, 3, padding=1), (9, 11, 40)),
    "strided": (_conv(20, 3, stride=2, padding=1), (12, 15, 67)),
    "a-plane-for-each-tap": (_conv(20, 3, dilation=3, padding=3), (6, 7, 35)),
    "folded": (_conv(20, 7, stride=2, padding=3), (20, 21, 3)),
    "grouped": (_conv(30, 3, groups=6, padding=1), (6, 7, 42)),
    "several-blocks": (_conv(5, 3, padding=1), (40, 30, 33)),
    "dense": (lambda x: dense(x, "dense", 45), (19, 130)),
}


@pytest.mark.parametrize("dtype", NAMES)
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype):
    build, shape = LAYERS[name]
    for plan in verify(Case(name, build, [shape], dtype=dtype), threads=(5,)):
        assert f"gemm 32x32 {NAMES[dtype]}" in plan


@pytest.mark.slow
@pytest.mark.parametrize(("queries", "keys", "width"), [(70, 141, 40), (3, 1, 5)])
def test_attention(queries, keys, width):
    shapes = [(queries, 2 * width), (keys, 2 * width), (keys, 2 * (width + 3))]
    (plan,) = verify(Case("attention", partial(graph.attention, heads=2), shapes, dtype=DType.BF16))
    assert "attention amx-bf16" in plan


def test_strips_and_a_residual():
    def block(x):
        return conv(conv(x, "expand", 250, 1), "project", 20, (3, 1), padding=((1, 1), (0, 0))) + x

    (plan,) = verify(Case("block", block, [(48, 24, 20)]), nonfinite=False)
    assert "6 products, in strips with gemm 32x32 amx" in plan


def _product(weights, **options):
    x = graph.input((40, weights.shape[1]))
    model = zoo.load(Graph(x, apply(ops.MatMul(), x, constant(weights), constant(np.zeros(len(weights))))), **options)
    assert "amx-bf16" in str(model.plan)
    return model


@pytest.mark.parametrize("spread", [0, 25])
@pytest.mark.parametrize(("fast_math", "bound"), [(False, 2**-21), (True, 2**-15)])
def test_pieces_keep_the_accuracy_of_badly_scaled_values(spread, fast_math, bound):
    """Each channel's inputs are scaled up by as much as its weights are scaled down. The bound is of a sum's terms."""
    random = np.random.default_rng(0)
    scales = 10 ** random.uniform(-spread, spread, 200)
    x = (random.standard_normal((1, 40, 200)) * scales).astype(np.float32)
    weights = (random.standard_normal((50, 200)) / scales).astype(np.float32)
    exact, sizes = x.astype(float) @ weights.T, np.abs(x).astype(float) @ np.abs(weights).T
    assert (np.abs(_product(weights, fast_math=fast_math)(x) - exact) / sizes).max() < bound


def test_three_pieces_hold_every_bit():
    x = np.random.default_rng(0).standard_normal((1, 40, 50), np.float32)
    x[0, 0, :2] = np.finfo(np.float32).max, np.finfo(np.float32).min
    assert_same_bits([_product(np.eye(50, dtype=np.float32))(x)], [x])
    assert_same_bits([_product(x[0].T)(np.eye(40, dtype=np.float32)[None])], [x])


@pytest.mark.parametrize("fast_math", [False, True])
def test_infinity_keeps_its_sign_and_nan_stays(fast_math):
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((1, 40, 50), np.float32), random.standard_normal((45, 50), np.float32)
    x[0, 3, 7], x[0, 4, 49], weights[44, 9] = np.inf, -np.inf, np.inf
    x[0, 5:7, 0].view(np.uint32)[:] = 0x7FFFFFFF, 0x7F800001  # rounding would lose one NaN, and cutting the other
    result = _product(weights, fast_math=fast_math)(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result, (x[..., None, :] * weights).sum(-1), atol=1e-3)


def test_it_is_chosen_for_a_large_layer_whatever_the_threads_and_batch(monkeypatch):
    monkeypatch.setattr(cpu, "AMX", "on" if HAS_AMX else "emulated")
    x = graph.input((30, 30, 130))
    network = Graph(x, conv(x, "conv", 250, 1))
    image = np.random.default_rng(0).standard_normal((3, 30, 30, 130), np.float32)
    alone, together = (zoo.load(network, weights="random", dtype="bf16", threads=n) for n in (1, 4))
    assert "amx" in str(alone.plan)
    assert_same_bits([together(image)[2:]], [alone(image[2:])])


@pytest.mark.skipif(sys.platform != "linux" or not cpu.X86, reason="for x86 Linux")
@pytest.mark.parametrize(("wish", "answer", "used"), [("", 0, "on"), ("", -1, None), ("off", 0, None)])
def test_the_system_is_asked(monkeypatch, wish, answer, used):
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+amx-tile,+amx-bf16,+amx-int8")
    monkeypatch.setenv("ZOO_AMX", wish)
    monkeypatch.setattr("ctypes.CDLL", lambda name: Mock(syscall=lambda *arguments: answer))
    assert runpy.run_path(cpu.__file__)["AMX"] == used


def test_a_misspelt_wish_is_refused(monkeypatch):
    monkeypatch.setenv("ZOO_AMX", "no")
    with pytest.raises(zoo.Error, match="on, off, always or emulated"):
        runpy.run_path(cpu.__file__)


@pytest.mark.skipif(not HAS_AMX, reason="needs AMX")
def test_earlier_threads_and_forked_children_may_use_it():
    program = """
import os, numpy as np, zoo
from concurrent.futures import ThreadPoolExecutor
from zoo.graph import Graph, conv, input
earlier = ThreadPoolExecutor(1)
earlier.submit(int).result()
x, image = input((30, 30, 64)), np.ones((1, 30, 30, 64), np.float32)
model = zoo.load(Graph(x, conv(x, "conv", 64, 1)), weights="random", threads=2)
assert "amx" in str(model.plan)
expected = earlier.submit(model, image).result()
if not os.fork():
    os._exit(not np.array_equal(model(image), expected))
assert os.wait()[1] == 0
"""
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | {"ZOO_AMX": "always"}, capture_output=True)
    assert done.returncode == 0, done.stderr
