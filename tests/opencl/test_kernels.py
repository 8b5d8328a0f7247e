"""What the conformance suite cannot see: candidates other than the default, and the backend's own fusions."""

import numpy as np
import pytest

import zoo
from zoo import graph as g
from zoo.backend import Settings
from zoo.graph import ops
from zoo_opencl import OpenCL, gemm, tiles

GPU = {"is_gpu": True, "units": 132, "local_bytes": 49152, "max_sums": 64}


def load(shape, build, target="opencl", **options):
    x = g.input(shape)
    return zoo.load(g.Graph(x, build(x)), target, weights="random", **options)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def launches(model, batch):
    (region,) = model.program.executables
    return [command.launch for command in region._schedules[batch].commands]


def test_every_kind_of_tile_gives_the_same_bits(pretend, monkeypatch):
    pretend(**GPU)
    x = noise(1, 7, 5, 18)

    def build(x):
        return g.relu(g.conv(x, "conv", 70, 3, padding=1))

    def run(tile):
        def only(device, product, runs, *_):
            assert runs > 1
            return [tile._replace(slices=runs if tile.slices > 1 else 1)]

        monkeypatch.setattr(gemm, "rank_tiles", only)
        return load(x.shape[1:], build)(x)

    expected = run(tiles.ALONE[0])
    np.testing.assert_allclose(expected, load(x.shape[1:], build, "reference")(x), atol=1e-5)
    for tile in (
        tiles.LARGE[1],
        tiles.LARGE[3],
        tiles.Tile(7, 1, 4, 8, 16, 1, slices=2),
        tiles.Tile(1, 1, 4, 4, slices=2),
    ):
        np.testing.assert_array_equal(run(tile), expected, str(tile))


@pytest.mark.parametrize("dtype", ["f32", "int8"])
def test_a_depthwise_layer_gives_the_same_bits_joined_as_alone(pretend, dtype):
    pretend(**GPU | {"units": 1, "max_sums": 8})
    x = noise(3, 25, 25, 12)

    def build(x):
        return g.conv(
            g.leaky_relu(g.conv(x, "depthwise", 12, 3, stride=2, padding=1, groups=12), 0.1), "pointwise", 8, 1
        )

    model = load(x.shape[1:], build, dtype=dtype, calibration=[x] if dtype == "int8" else None)
    np.testing.assert_array_equal(model(x)[1:2], model(x[1:2]))
    assert "inside the next layer up to batch 2" in str(model.plan)
    kernels = {batch: [launch.kernel for launch in launches(model, batch)] for batch in (3, 1)}
    assert ("direct" in kernels[3], "direct" in kernels[1]) == (True, False)
    np.testing.assert_allclose(model(x), zoo.load(model.graph, "reference")(x), atol=1e-5)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "int8"])
def test_a_narrow_type_costs_no_more_launches_than_f32(dtype):
    def build(x):
        return g.flatten(g.average_pool(g.relu(g.conv(x, "conv", 8, 3))))

    calibration = [noise(1, 6, 6, 3)] if dtype == "int8" else None
    assert len(launches(load((6, 6, 3), build, dtype=dtype, calibration=calibration), 1)) == 2


@pytest.mark.parametrize(
    ("groups", "hint"),
    [(1, {"method": name}) for name in ("gemm", "direct", "winograd")]
    + [(8, {"depthwise_method": name}) for name in ("gemv", "optimized3x3")],
)
def test_a_method_hint_is_met(groups, hint):
    with g.hints(**hint):
        model = load((6, 6, 8), lambda x: g.conv(x, "conv", 8, 3, groups=groups), strict=True)
    assert [step.method for step in model.plan.steps] == list(hint.values())


@pytest.mark.parametrize("limit", [1, 64])
def test_757_items_under_a_work_group_limit(pretend, limit):
    pretend(max_group=limit)
    model, x = load((757, 1, 4), lambda x: g.max_pool(g.relu(x), 1)), noise(1, 757, 1, 4)
    np.testing.assert_array_equal(model(x), np.maximum(x, 0))
    assert {(launch.items, launch.group) for launch in launches(model, 1)} == {(757, limit)}


def test_f16_is_stored_as_half_and_summed_in_f32():
    def build(x):
        return g.average_pool(g.conv(x, "conv", 4, 1))

    x = g.input((7, 7, 4))
    weights = {"conv_weights": np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1), "conv_biases": np.zeros(4, np.float32)}
    model = zoo.load(g.Graph(x, build(x)), "opencl", weights=weights, dtype="f16")
    assert "stored as f16, computed in f32" in str(model.plan)
    np.testing.assert_array_equal(model(np.full((1, 7, 7, 4), 2000.3, np.float32)).ravel(), [2000] * 4)


def test_a_layer_too_large_for_the_device_is_declined(pretend):
    pretend(max_buffer=4096)
    with pytest.raises(zoo.Error, match="needs a buffer of 16,384 bytes, and the device allows 4,096"):
        load((32, 32, 4), g.relu, strict=True)


def test_batches_are_cut_to_the_allocation_limit(pretend):
    pretend(max_buffer=3 * 1024)
    model, x = load((8, 8, 4), g.relu), noise(7, 8, 8, 4)
    assert model.program.max_batch == 3
    np.testing.assert_array_equal(model(x), np.maximum(x, 0))


class Unheard(ops.Op):
    pass


class Shifted(ops.Softmax):
    pass


@pytest.mark.parametrize("op", [Unheard(), Shifted(), ops.Unary("sine")], ids=["operator", "subclass", "function"])
def test_what_has_no_kernel_is_declined(op):
    x = g.input([4])
    assert "no kernel" in OpenCL(Settings()).decline(g.Tensor(op, (x,), x.type, "node"))


def test_a_sum_that_could_leave_int32_is_declined():
    unit = g.Quantization(1.0, 0)
    weights = g.constant(np.full((1, 36864), 255), "weights", g.DType.U8, unit)
    node = g.apply(
        ops.MatMul(), g.quantize(g.input([36864]), unit), weights, g.constant([0], "bias", g.DType.I32, unit)
    )
    assert "int32" in OpenCL(Settings()).decline(node)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (g.average_pool, 3.7),
        (lambda x: g.average_pool(x, (719, 1280)), 3.7),
        (lambda x: g.resize(x, (1, 1), mode="area"), 3.7),
        (lambda x: g.apply(ops.Normalize(1), x, g.constant([1]), g.constant([0])), 0),
    ],
    ids=["mean", "pool", "resize", "norm"],
)
def test_a_long_sum_does_not_drift(build, expected):
    flat = np.full((1, 720, 1280, 1), 3.7, np.float32)
    np.testing.assert_allclose(load(flat.shape[1:], build, strict=True)(flat), expected, rtol=1e-6)


def test_a_long_product_is_summed_in_runs():
    def build(x):
        return g.apply(ops.MatMul(), x, g.constant(np.ones((1, 200_000))), g.constant([0]))

    total = load([200_000], build, strict=True)(np.full((1, 200_000), 3.7, np.float32))
    np.testing.assert_allclose(total, 740_000, rtol=2e-5)


def test_on_a_gpu_the_sizes_of_an_open_model_share_programs(pretend):
    device = pretend(**GPU, _programs={})

    def run(height, width):
        x = g.input((height, width, 4))
        graph = g.Graph(x, g.max_pool(x, 3, stride=2))
        region, values = OpenCL(Settings(any_size=True)).compile(graph), noise(1, height, width, 4)
        np.testing.assert_array_equal(region.run([values])[0], zoo.load(graph, "reference")(values))

    run(9, 7), run(12, 15)
    assert len(device._programs) == 1


@pytest.mark.parametrize("limits", [GPU, {"max_group": 1}], ids=["gpu", "one item"])
def test_attention_in_other_work_groups(pretend, limits):
    pretend(**limits)
    mask = np.where(np.arange(70) < 66, -np.inf, noise(37, 70))  # the whole first block of keys is masked

    def build(x):
        queries = g.apply(ops.Slice(1, range(37)), x)
        return g.apply(ops.Attention(2, 0.1), queries, x, x, g.constant(mask))

    x = noise(2, 70, 2 * 66)
    np.testing.assert_allclose(
        load(x.shape[1:], build, strict=True)(x), load(x.shape[1:], build, "reference")(x), atol=1e-5
    )
