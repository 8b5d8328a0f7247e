"""int8 keeps its answers: typical inputs, corrected biases, and layers left in float."""

import numpy as np
import pytest

import zoo
from tests import tiny
from tests.conftest import unavailable
from zoo import graph as g
from zoo.catalogue import store
from zoo.graph import ops
from zoo.quantization.tuning import BOUND
from zoo.resolving import find_model
from zoo.vision import find_photos

RANDOM = np.random.default_rng(0)
X, UNSEEN = RANDOM.standard_normal((2, 16, 8, 8, 4), np.float32)


def published(*arguments, **options):
    try:
        store.fetch(find_model(arguments[0]))
    except zoo.Error as error:
        unavailable(f"needs the published weights: {error}")
    return zoo.load(*arguments, **options)


def layer(x, name, weights, bias=0.0):
    weights = np.asarray(weights, np.float32)
    filters = g.constant(weights[..., None, None], f"{name}_weights")
    return g.apply(ops.Conv(), x, filters, g.constant(np.broadcast_to(bias, len(weights))), name=name)


def mixing(seed, outputs=4, inputs=4):
    return np.random.default_rng(seed).standard_normal((outputs, inputs))


def load(build, **options):
    x = g.input(X.shape[1:])
    return zoo.load(g.Graph(x, build(x)), "reference", **options)


def error(build, model):
    want = load(build)(UNSEEN)
    return np.sqrt(np.square(model(UNSEEN) - want).mean()) / want.std()


def drowned(x):
    """One channel is 1,000 times louder than those that the next layer listens to."""
    loudness = np.array([1000, 1, 1, 1])
    return layer(layer(x, "loud", mixing(1) * loudness[:, None]), "listener", mixing(2) / loudness)


def with_a_weak_link(x):
    y = g.relu(layer(g.relu(layer(x, "first", mixing(3, 32))), "second", mixing(4, 4, 32)))
    return layer(g.relu(layer(drowned(y), "third", mixing(5, 32))), "last", mixing(6, 8, 32))


def test_only_the_damaging_layers_stay_in_float():
    model = load(with_a_weak_link, dtype="int8", calibration=X)
    assert [x.name for x in model.graph.nodes if x.multiplies and x.dtype == "f32"] == ["loud", "listener"]
    assert 0.001 < error(with_a_weak_link, model) < BOUND
    assert model.plan.multiplies() == pytest.approx({"u8": 640 / 672, "f32": 32 / 672})
    assert "Multiplies: 95.2% in u8, 4.8% in f32" in str(model.plan)


def test_a_model_that_would_gain_nothing_says_so_and_is_not_stored(tmp_path):
    with pytest.warns(zoo.Notice, match="int8 gains this model nothing"):
        model = load(drowned, dtype="int8", calibration=X)
    assert error(drowned, model) == 0
    with pytest.raises(zoo.Error, match="gain this model nothing"):
        zoo.quantize(load(drowned).graph, X, tmp_path / "small.onnx", target="reference")
    assert not list(tmp_path.iterdir())


def test_a_bias_from_rounded_weights_is_corrected():
    def build(x):
        # Each small weight rounds to zero, and their inputs have a mean.
        weights = np.concatenate([np.full((1, 4), 0.15), mixing(7, 199) / 100])
        return layer(layer(x, "wide", weights, 1), "sum", [[1] + [0.003] * 199])

    model = load(build, dtype="int8", calibration=X)
    assert model.plan.multiplies() == {"u8": 1}
    assert abs((model(UNSEEN) - load(build)(UNSEEN)).mean()) < 0.005  # 0.6, uncorrected


def test_a_folder_keeps_its_float_layers_exact(tmp_path):
    x = g.input(X.shape[1:])
    graph = g.Graph(x, g.conv(g.conv(g.conv(x, "first", 4, 3), "loud", 4, 1), "listener", 4, 1))
    loudness = np.array([1000, 1, 1, 1])
    weights = {f"{name}_biases": np.zeros(4) for name in ("first", "loud", "listener")}
    weights["first_weights"] = mixing(0, 4, 36).reshape(4, 4, 3, 3)
    weights |= {"loud_weights": mixing(1) * loudness[:, None], "listener_weights": mixing(2) / loudness}
    agreement = zoo.quantize(graph, X, tmp_path, check=UNSEEN, weights=weights, target="reference")
    assert set(agreement.float_layers) == {"loud", "listener"} and "Left in f32" in str(agreement)
    assert [np.load(tmp_path / f"{name}_weights.npy").dtype for name in ("first", "loud")] == [np.int8, np.float32]
    stored = zoo.load(graph, "reference", weights=tmp_path, dtype="int8")
    calibrated = zoo.load(graph, "reference", weights=weights, dtype="int8", calibration=X)
    np.testing.assert_array_equal(stored(UNSEEN), calibrated(UNSEEN))


@pytest.fixture(scope="module")
def small_mobilenet():
    return lambda **options: published("mobilenet_v2", "reference", size=64, **options)


ATYPICAL = {
    "zeros": (lambda photo: np.zeros_like(photo)[None], "blank"),
    "a white photo": (lambda photo: np.full((300, 400, 3), 255, np.uint8), "blank"),
    "noise": (lambda photo: np.random.default_rng(0).standard_normal((3, *photo.shape), np.float32), "noise"),
    "a photo of noise": (lambda photo: tiny.pixels(0, 200, 150), "noise"),
    "0 to 255": (lambda photo: (photo - photo.min()) / np.ptp(photo) * 255, "run from 0 to 255"),
    "0 to 1": (lambda photo: (photo - photo.min()) / np.ptp(photo), "run from 0 to 1"),
}


@pytest.mark.parametrize("kind", ATYPICAL)
def test_inputs_that_cannot_be_typical_are_refused(small_mobilenet, data, kind):
    make, message = ATYPICAL[kind]
    inputs = make(small_mobilenet().preprocess(data / "darknet" / "dog.jpg"))
    with pytest.raises(zoo.Error, match=message):
        small_mobilenet(dtype="int8", calibration=[inputs])


def test_one_real_photo_in_a_generator_is_enough_even_beside_a_blank_one(small_mobilenet, data):
    photos = [np.zeros((64, 64, 3), np.uint8), data / "darknet" / "dog.jpg"]
    model = small_mobilenet(dtype="int8", calibration=iter(photos))
    assert model.plan.multiplies()["u8"] > 0.5


def test_noise_suits_random_weights():
    noise = RANDOM.standard_normal((2, 32, 32, 3), np.float32)
    model = zoo.load(
        "mobilenet_v1", "reference", weights="random", size=32, width=0.25, dtype="int8", calibration=noise
    )
    assert "u8" in model.plan.multiplies()


def test_a_letterboxed_blank_photo_is_blank(data):
    with pytest.raises(zoo.Error, match="blank"):
        white = np.full((100, 300, 3), 255, np.uint8)
        zoo.load(data / "darknet" / "yolo-fastest-1.1-xl.cfg", "reference", size=64, dtype="int8", calibration=[white])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "most_error", "least_same"),
    [("mobilenet_v2", "bf16", 0.04, 98), ("mobilenet_v2", "int8", 0.12, 95), ("efficientnet_b0", "int8", 0.12, 95)],
)
def test_neon_keeps_the_answers_of_a_hundred_photos(data, name, dtype, most_error, least_same):
    exact, narrow = published(name), published(name, dtype=dtype)
    unseen = list(find_photos(data / "imagenet"))[1::2]  # the shipped ranges come from the others
    x = np.stack(list(map(exact.preprocess, unseen)))
    want, got = exact(x), narrow(x)
    assert np.abs(got - want).mean() < most_error
    assert (got.argmax(axis=1) == want.argmax(axis=1)).sum() >= least_same
