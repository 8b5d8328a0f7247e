"""The schedules that only maps or filters of a real network's size reach."""

import numpy as np
import pytest

import zoo
from tests.neon.checks import verify
from zoo import graph
from zoo.graph import DType, conv, deconv, depthwise_conv, fully_connected, hints, max_pool, relu
from zoo.testing import Case
from zoo_neon.cpu import LANES

THREADS = (2, 4, 7, 16)


def _stem(x):
    return max_pool(relu(conv(x, "stem", 64, 3, padding=1)), 3, stride=2, padding=1)


def _inverted_residual(x):
    wide = relu(depthwise_conv(relu(conv(x, "expand", 96, 1)), "depthwise", 3, padding=1))
    return x + conv(wide, "project", x.shape[3], 1)


def _mostly_padding(x):
    """Some lines read nothing but padding, and the stride passes over others."""
    return depthwise_conv(relu(conv(x, "expand", 96, 1)), "depthwise", 3, stride=4, padding=5)


@pytest.mark.parametrize(
    ("build", "shape", "dtype"),
    [
        (_stem, (101, 90, 3), DType.F32),
        (_stem, (201, 150, 3), DType.U8),
        (_inverted_residual, (67, 75, 19), DType.F32),
        (_mostly_padding, (83, 75, 19), DType.F32),
    ],
)
def test_strips_meet_each_other_and_cross_from_image_to_image(build, shape, dtype):
    plans = verify(Case("strips", build, [shape], batch=3, dtype=dtype), THREADS, nonfinite=False)
    assert "in strips" in plans[0]


def _bottleneck(x):
    narrow = relu(conv(relu(x), "reduce", 256, 1))
    return relu(x + conv(relu(depthwise_conv(narrow, "depthwise", 3, padding=1)), "expand", x.shape[3], 1))


def _grouped(x):
    return max_pool(conv(conv(x, "wide", 512, 1), "grouped", 512, 3, padding=1, groups=16), 2)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (_bottleneck, (7, 7, 500)),
        (_grouped, (7, 7, 64)),
        (lambda x: fully_connected(relu(x), "scores", 1000), (2048,)),
        (lambda x: deconv(x, "up", 150, 4, stride=2, padding=1), (13, 11, 64)),
    ],
    ids=["bottleneck", "grouped", "classifier", "deconv"],
)
def test_threads_share_out_the_channels_of_small_maps(build, shape):
    verify(Case("columns", build, [shape], batch=5), THREADS)


@pytest.mark.parametrize(
    ("tile", "shape", "outputs"),
    [
        (2, (2, 2, 70), 150),
        (3, (8, 9, 70), 150),
        (4, (19, 11, 70), 150),  # so few tiles that threads share out the weights
        (4, (59, 62, 19), 70),  # so many that each thread takes its own from start to end
        (6, (23, 17, 70), 150),
        (6, (83, 71, 19), 70),
    ],
)
def test_winograd_with_partial_tiles(tile, shape, outputs):
    def build(x):
        with hints(method="winograd", fast_math=tile > 4):
            return conv(x, "conv", outputs, 3, padding=1)

    for plan in verify(Case("winograd", build, [shape], batch=3), THREADS):
        assert f"F({tile},3)" in plan


def test_the_mean_of_a_large_flat_map_does_not_drift():
    """One running float32 sum would be off by 2.5e-3."""
    x = graph.input((512, 512, 2))
    mean = zoo.load(graph.Graph(x, graph.average_pool(x)))(np.full(x.shape, 0.1, np.float32))
    np.testing.assert_allclose(mean, 0.1, rtol=2e-5)


@pytest.mark.parametrize(
    ("size", "dtype", "per_tensor"),
    [(2, DType.F32, False), ((3, 2), DType.U8, False), (2, DType.U8, True)],
)
def test_a_deconvolution_to_few_channels_takes_every_phase_at_once(size, dtype, per_tensor):
    def build(x):
        return graph.concat([relu(deconv(x, name, max(1, LANES // 4 - 1), size, stride=size)) for name in "ab"])

    case = Case("subpixel", build, [(23, 19, 24)], batch=3, dtype=dtype, per_tensor=per_tensor)
    assert "pixel shuffle" in verify(case)[0]


@pytest.mark.parametrize(("shape", "padding"), [((37, 44, 19), 1), ((18, 18, 70), "same"), ((11, 12, 33), 0)])
def test_winograd_at_stride_2(shape, padding):
    def build(x):
        with hints(method="winograd"):
            return relu(conv(x, "conv", 40, 3, stride=2, padding=padding))

    for plan in verify(Case("strided", build, [shape], batch=3), THREADS):
        assert "winograd" in plan
