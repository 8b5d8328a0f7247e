"""Open sizes, batches, cuts, metadata, and files that change."""

import gc
import json
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import zoo
from zoo.resolving import resolve


def noise(*shape):
    return np.random.default_rng(1).uniform(-1, 1, shape).astype(np.float32)


def convolve(file, x, outputs=5):
    return file.step("CONV_2D", x, *file.parameters(outputs, 3, 3, 4), table="Conv2D", strideH=2, strideW=2)


@pytest.fixture
def any_size(new_file):
    """Halves the map, and scales it back to the input's own size."""
    file = new_file()
    file.open(x := file.input(8, 8, 4), 0, 1, 2)
    shape = file.step("SHAPE", x, kind="int32", table="Shape", outType=2)
    sides = file.apply("SLICE", [shape, file.integers(1), file.integers(2)], [file.add([2], "int32")])
    file.step("RESIZE_BILINEAR", convolve(file, x), sides, table="ResizeBilinear")
    return file.save()


def test_open_sizes_may_differ_in_each_call(any_size, agree):
    model = zoo.load(any_size, "reference")
    assert resolve(any_size)[0].open_axes == ((1, 2),)
    for shape in [(1, 5, 8, 4), (3, 12, 7, 4)]:
        assert agree(model, any_size, noise(*shape))[0].shape == (*shape[:3], 5)


def test_shapes_close_open_sizes(any_size, agree):
    model = zoo.load(any_size, "reference", shapes={"t0": (1, 6, 9, 4)})
    agree(model, any_size, noise(1, 6, 9, 4))
    with pytest.raises(zoo.Error, match=r"\(N, 6, 9, 4\)"):
        model(noise(1, 9, 6, 4))
    for shapes, message in [({"t0": (1, 6, 9, 3)}, r"\(any, any, any, 4\)"), ({"x": (1,)}, r"inputs are \['t0'\]")]:
        with pytest.raises(zoo.Error, match=message):
            zoo.load(any_size, "reference", shapes=shapes)


MIXING = {
    "concat": lambda f, x: f.step("CONCATENATION", x, f.step("NEG", x), table="Concatenation", axis=0),
    "transpose": lambda f, x: f.step("TRANSPOSE", x, f.integers(2, 0, 1)),
    "mean": lambda f, x: f.step("SUB", x, f.step("MEAN", x, f.integers(0), table="Reducer", keepDims=True)),
    "squeeze": lambda f, x: f.step("SQUEEZE", x, table="Squeeze"),
    "one-row": lambda f, x: f.step("RESHAPE", x, f.integers(1, -1)),
    "reverse": lambda f, x: f.step("REVERSE_V2", x, f.integers(0)),
    "backwards": lambda f, x: f.step(
        "STRIDED_SLICE", x, *map(f.integers, (0, 0, -1)), table="StridedSlice", beginMask=1, endMask=1
    ),
    "first-few": lambda f, x: f.step("STRIDED_SLICE", x, *map(f.integers, (0, 4, 1)), table="StridedSlice"),
    "last-few": lambda f, x: f.step("STRIDED_SLICE", x, *map(f.integers, (-4, 0, 1)), table="StridedSlice", endMask=1),
    "tile": lambda f, x: f.step("TILE", x, f.integers(2, 1, 1)),
}


@pytest.mark.parametrize("name", MIXING)
def test_an_open_batch_means_what_it_does_in_litert(new_file, agree, name):
    file = new_file()
    file.open(x := file.input(2, 4), 0)
    MIXING[name](file, x)
    model = zoo.load(file.save(), "reference")
    for batch in (1, 3, 2, 6):
        agree(model, file.path, noise(batch, 2, 4))


def test_a_slice_that_keeps_the_whole_batch_is_compiled_once(new_file):
    file = new_file()
    file.open(x := file.input(2, 4), 0)
    bounds = [file.integers(*values) for values in ((0, 1), (0, 2), (1, 1))]
    file.step("STRIDED_SLICE", x, *bounds, table="StridedSlice", beginMask=1, endMask=1)
    assert not resolve(file.save())[0].resized


def test_a_file_for_several_images(new_file, agree):
    file = new_file()
    file.graph.inputs = [file.map((3, 7, 6, 4))]
    convolve(file, 0)
    agree(zoo.load(file.save(), "reference"), file.path, noise(3, 7, 6, 4))


@pytest.mark.parametrize("kind", ["uint8", "int32"])
def test_an_input_of_plain_integers(new_file, agree, kind):
    file = new_file()
    file.graph.inputs = [file.add((1, 7, 6, 4), kind)]
    file.step("MUL", file.step("CAST", 0, kind="float32"), file.constant(4))
    agree(zoo.load(file.save(), "reference"), file.path, np.abs(255 * noise(1, 7, 6, 4)).astype(kind))


def test_int16_maps_run_in_float(new_file, agree):
    file = new_file()
    file.graph.inputs = [file.add((1, 4), "int16", [2**-14])]
    weights = file.add((3, 4), "int8", [2**-8], values=127 * noise(3, 4))
    bias = file.add([3], "int64", [2**-22], values=2**20 * noise(3))
    file.apply("FULLY_CONNECTED", [0, weights, bias], [file.add((1, 3), "int16", [2**-12])], "FullyConnected")
    agree(zoo.load(file.save(), "reference"), file.path, noise(1, 4))


def test_sparse_weights_in_blocks(new_file, agree):
    file = new_file()
    weights = file.add((4, 6), "float32", values=noise(3, 2, 2))
    rows, inner = (schema.DimensionMetadataT(denseSize=2) for _ in range(2))
    columns = schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR)
    columns.arraySegmentsType = columns.arrayIndicesType = schema.SparseIndexVector.Int32Vector
    columns.arraySegments, columns.arrayIndices = schema.Int32VectorT([0, 2, 3]), schema.Int32VectorT([0, 2, 1])
    file.graph.tensors[weights].sparsity = schema.SparsityParametersT(
        [0, 1, 2, 3], [0, 1], [rows, columns, inner, inner]
    )
    dense = file.apply("DENSIFY", [weights], [file.map((4, 6))])
    file.step("FULLY_CONNECTED", file.input(6), dense, -1, table="FullyConnected")
    agree(zoo.load(file.save(), "reference"), file.path, noise(1, 6))
    columns.arrayIndices.values = [0, 2, 9]
    with pytest.raises(zoo.Error, match="sparse weights 't0' are damaged"):
        zoo.load(file.save(), "reference")(noise(1, 6))


def test_outputs_cuts_in_front_of_what_is_not_supported(new_file, litert):
    file = new_file("int8")
    y = convolve(file, file.input(7, 6, 4))
    (expected,) = litert(file.save(), "BUILTIN_REF")(noise(1, 7, 6, 4))
    file.step("RFFT2D", y)
    model = zoo.load(file.save(), "reference", outputs=[f"t{y}"])
    np.testing.assert_allclose(model(noise(1, 7, 6, 4)), expected, atol=1 / 32, strict=True)
    with pytest.raises(zoo.Error, match=r"no tensors named 't33'\. Similar names: 't3'"):
        zoo.load(file.path, "reference", outputs=["t33"])


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_the_dictionary_that_ultralytics_packs(any_size, spell):
    with zipfile.ZipFile(any_size, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("meta.txt", spell({"task": "detect", "names": {0: "café"}, "end2end": False}))
    metadata = resolve(any_size)[0].metadata
    assert (metadata["task"], json.loads(metadata["names"]), metadata["end2end"]) == ("detect", {"0": "café"}, "false")


def test_the_weights_stay_in_the_file(new_file):
    file = new_file()
    convolve(file, file.input(7, 6, 4), outputs=20_000)
    resolve(file.save())
    tracemalloc.start()
    network, _ = resolve(file.path)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert network.graph.nodes and held < file.path.stat().st_size / 20


def test_a_model_never_reads_another_version_of_its_file(new_file):
    file = new_file()
    convolve(file, file.input(7, 6, 4))
    model = zoo.load(file.save(), "reference")
    expected, weights = model(noise(1, 7, 6, 4)), model.graph.nodes[0].inputs[1]
    file.model.buffers[1].data = np.zeros_like(file.model.buffers[1].data)
    assert zoo.load(file.save(), "reference").graph.nodes[0].inputs[1].digest != weights.digest
    np.testing.assert_array_equal(model(noise(1, 7, 6, 4)), expected)
    with pytest.raises(zoo.Error, match="has changed"):
        weights.read()


def test_a_damaged_file_gives_a_network_or_an_error(any_size):
    whole, random, loaded = np.fromfile(any_size, np.uint8), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=2)] = random.choice([0, 1, 2, 127, 255], 2)
        damaged.tofile(any_size)
        with suppress(zoo.Error):
            loaded += bool(resolve(any_size)[0].graph.inputs)
    assert 0 < loaded < 300
