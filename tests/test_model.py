import pickle

import numpy as np
import pytest

import zoo
from tests import tiny
from zoo import graph as g
from zoo.backend import Settings
from zoo.catalogue import plugins
from zoo.compiler.program import Program
from zoo.sizing import Sized


@pytest.fixture(scope="module")
def model():
    return tiny.classifier()


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def as_imported(graph, **network):
    program = Program(graph, ["reference"], plugins.backends(Settings()))
    network = zoo.Network(graph, **network)
    return zoo.Model(network, Sized(network.signature("nhwc"), program), sizes=None, reload=None)


def test_a_batch_matches_single_calls(model):
    x = noise(3, 16, 16, 3)
    np.testing.assert_array_equal(model(x), np.concatenate([model(item[None]) for item in x]))
    assert model(x[:0]).shape == (0, 10)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1, ::-1],
        lambda x: x.transpose(0, 2, 1, 3),
        lambda x: np.broadcast_to(x[:1], x.shape),
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        np.ndarray.tolist,
    ],
)
def test_a_view_gives_what_its_copy_does(model, view):
    x = noise(2, 16, 16, 3)
    x.flags.writeable = False
    np.testing.assert_array_equal(model(view(x)), model(np.array(view(x), np.float32, order="C")))
    np.testing.assert_array_equal(x, noise(2, 16, 16, 3))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.zeros((1, 16, 16, 3), np.uint8)], "not uint8.*predict"),
        (["cat.jpg"], "not str.*predict"),
        ([None], "not NoneType"),
        ([np.zeros((1, 16, 16, 3), complex)], "not complex"),
        ([[[1.0], [1.0, 2.0]]], "cannot become one"),
        ([noise(1, 3, 16, 16)], r"NHWC.*NCHW.*transpose\(0, 2, 3, 1\)"),
        ([noise(16, 16, 3)], r"x\[None\]"),
        ([noise(1, 16, 15, 3)], r"\(N, 16, 16, 3\), not \(1, 16, 15, 3\)"),
        ([np.float32(1)], r"not \(\)"),
        ([], "given 0"),
        ([noise(1, 16, 16, 3)] * 2, "given 2"),
    ],
)
def test_bad_input_never_reaches_a_kernel(model, arrays, message):
    with pytest.raises(zoo.Error, match=message):
        model(*arrays)


@pytest.mark.parametrize(
    ("steps", "advice"), [(np.uint8([[0, 255]]), "(x - 3.0) * 0.5"), (np.int8([[-128, 127]]), "(x + 125.0) * 0.5")]
)
def test_a_quantized_file_says_how_its_steps_become_values(steps, advice):
    x = g.input((2,))
    model = zoo.load(g.Graph(x, g.dequantize(g.quantize(x, g.Quantization(0.5, 3)))), "reference")
    with pytest.raises(zoo.Error) as raised:
        model(steps)
    assert str(raised.value).endswith(advice)
    assert model(eval(advice, {"x": steps})).tolist() == [[-1.5, 126]]


def test_nchw_turns_maps_on_the_way_in_and_out():
    x = g.input((4, 6, 3))
    y = g.conv(x, "conv", 5, 1)
    graph = g.Graph(x, [y, g.flatten(y)])
    nhwc, nchw = (zoo.load(graph, "reference", weights="random", layout=layout) for layout in ("nhwc", "nchw"))
    values = noise(2, 4, 6, 3)
    maps, flat = nchw(values.transpose(0, 3, 1, 2))
    assert maps.flags.c_contiguous
    np.testing.assert_array_equal(maps, nhwc(values)[0].transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(flat, nhwc(values)[1])
    with pytest.raises(zoo.Error, match=r"NCHW.*NHWC.*transpose\(0, 3, 1, 2\)"):
        nchw(values)


def test_inputs_share_a_batch_size():
    a, b = g.input((4,), "a"), g.input((4,), "b")
    model = zoo.load(g.Graph([a, b], a - b), "reference")
    np.testing.assert_array_equal(model(noise(2, 4), np.ones((2, 4))), noise(2, 4) - 1)
    with pytest.raises(zoo.Error, match="'a' has 2, 'b' has 1"):
        model(noise(2, 4), noise(1, 4))


def test_a_file_keeps_its_own_layout():
    x = g.input((3, 4, 6))
    model = as_imported(g.Graph(x, x * 2), layout="nchw", recipe=tiny.RECIPE)
    np.testing.assert_array_equal(model(noise(2, 3, 4, 6)), noise(2, 3, 4, 6) * 2)
    assert model.preprocess(tiny.pixels()).shape == (3, 4, 6)


def test_a_fixed_batch_is_looped_over():
    x = g.input((2, 3))
    model = as_imported(g.Graph(x, g.reshape(x, (6,))), fixed_batch=True)
    for rows in (0, 2, 6):
        np.testing.assert_array_equal(model(noise(rows, 3)), noise(rows, 3).ravel())
    with pytest.raises(zoo.Error, match=r"\(2 x N, 3\), not \(3, 3\)"):
        model(noise(3, 3))


def test_a_fixed_batch_predicts_any_number_of_photos():
    x = g.input((2, 4, 4, 3))
    model = as_imported(g.Graph(x, g.reshape(x, (2, 48))), fixed_batch=True, recipe=tiny.RECIPE)
    photos = [tiny.pixels(seed) for seed in range(3)]
    assert [result.ids[0] for result in model.predict(photos)] == [model.preprocess(x).argmax() for x in photos]


def test_a_closed_model_says_so():
    with tiny.classifier() as model:
        model.predict(tiny.pixels())
    model.close()
    for use in (lambda: model(noise(1, 16, 16, 3)), lambda: model.predict(tiny.pixels()), lambda: pickle.dumps(model)):
        with pytest.raises(zoo.Error, match="closed"):
            use()


def test_a_deep_graph_pickles():
    x = y = g.input((4,))
    for _ in range(1000):
        y = y + 1
    model = pickle.loads(pickle.dumps(zoo.load(g.Graph(x, y), "reference")))
    np.testing.assert_array_equal(model(np.zeros((1, 4))), [[1000] * 4])


def test_a_mapping_of_weights_pickles_and_so_does_a_bound_graph():
    graph = tiny.classifier_graph()
    weights = {name: noise(*parameter.shape) for name, parameter in graph.parameters.items()}
    model, x = zoo.load(graph, "reference", weights=weights), noise(1, 16, 16, 3)
    for original in (model, zoo.load(model.graph, "reference")):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(original))(x), model(x))


@pytest.mark.parametrize("target", ["reference", "neon"])
def test_an_output_listed_twice_gets_two_arrays(target):
    x = g.input((4,))
    y = g.relu(x)
    first, second = zoo.load(g.Graph(x, [y, y]), target)(np.ones((1, 4), np.float32))
    first += 1
    assert (first.tolist(), second.tolist()) == ([[2, 2, 2, 2]], [[1, 1, 1, 1]])
