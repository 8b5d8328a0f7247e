"""Our reader of protobuf and of tensors, against the onnx package's."""

import struct

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import zoo
from tests.formats.onnx import oracle
from tests.formats.onnx.building import MAP, build
from zoo.formats.onnx.files import open_file
from zoo.formats.onnx.tensors import DTYPES
from zoo.onnx import InferenceSession


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def delimited(field, contents):
    return varint(field.number << 3 | 2) + varint(len(contents)) + contents


def encode(message, style):
    """A writer may give any repeated numbers "packed", "unpacked", or packed in "halves"."""
    parts = []
    for field, value in message.ListFields():
        values = [value] if isinstance(value, int | float | str | bytes) or hasattr(value, "ListFields") else value
        if field.type == field.TYPE_MESSAGE:
            parts += [delimited(field, encode(x, style)) for x in values]
            continue
        if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
            parts += [delimited(field, x.encode() if isinstance(x, str) else x) for x in values]
            continue
        wire_type, format = {field.TYPE_FLOAT: (5, "<f"), field.TYPE_DOUBLE: (1, "<d")}.get(field.type, (0, None))
        numbers = [struct.pack(format, x) if format else varint(x) for x in values]
        if style == "unpacked" or values is not value:
            parts += [varint(field.number << 3 | wire_type) + x for x in numbers]
        else:
            runs = [numbers] if style == "packed" else [numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]]
            parts += [delimited(field, b"".join(run)) for run in runs]
    return b"".join(parts)


@pytest.mark.parametrize("style", ["raw", "external", "packed", "unpacked", "halves"])
def test_every_way_of_storing_a_tensor(tmp_path, style):
    source, path, expected = build("y = Relu(x)"), tmp_path / "model.onnx", {}
    for code in (*DTYPES, TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.INT4):
        for shape in (), (0,), (1,), (3, 1), (4100,):  # the last is long enough to stay in the file
            name, dtype = f"{code} {shape}", helper.tensor_dtype_to_np_dtype(code)
            values = np.asarray(np.random.default_rng(code).integers(-8, 8, shape)).astype(dtype)
            expected[name] = values.astype(np.float32) if dtype == np.float16 else values
            if style in ("raw", "external"):
                source.graph.initializer.append(numpy_helper.from_array(values, name))
            else:
                source.graph.initializer.append(helper.make_tensor(name, code, shape, values.ravel()))
    if style in ("raw", "external"):
        onnx.save(source, path, save_as_external_data=style == "external", size_threshold=0)
    else:
        path.write_bytes(encode(source, style))
    for given in [path] if style == "external" else [path, path.read_bytes()]:
        for name, x in open_file(given).body.constants.items():
            want, got = expected[name], x.read()
            assert (x.shape, x.dtype, got.shape, got.dtype) == (want.shape, want.dtype) * 2, name
            assert got.tobytes() == want.tobytes(), name
    assert open_file(path).body.constants.keys() == expected.keys()


@pytest.mark.parametrize("style", ["packed", "unpacked", "halves"])
def test_attributes_in_each_encoding(style):
    body = "r = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x) l = LeakyRelu<alpha=0.3>(r) y = ReduceMax<axes=[1, -1]>(l)"
    source, x = build(body, 8), oracle.noise(*MAP)
    session = InferenceSession(encode(source, style), target="reference")
    oracle.assert_agree(session.run(None, {"x": x}), oracle.run(source, x))


def test_a_file_that_is_cut_anywhere_is_refused():
    source = build("y = Conv<strides=[2, 2]>(x, w)", w=(1, 4, 1, 1))
    del source.opset_import[1:]
    whole = source.SerializeToString()
    for size in range(len(whole)):
        with pytest.raises(zoo.Error, match="cut short"):
            open_file(whole[:size])


@pytest.mark.parametrize("indices", [[1, 19], [[0, 1], [6, 1]]])
def test_sparse_weights(load, indices):
    source, x = build("y = MatMul(x, w)"), oracle.noise(*MAP)
    parts = numpy_helper.from_array(np.float32([2, -3]), "w"), numpy_helper.from_array(np.int64(indices))
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, (8, 3)))
    oracle.assert_agree(load(source)(x), oracle.run(source, x))


def test_external_data_in_the_hubs_cache(tmp_path):
    blobs, snapshot, x = tmp_path / "blobs", tmp_path / "snapshot", oracle.noise(*MAP)
    blobs.mkdir()
    snapshot.mkdir()
    source = build("y = Conv(x, w)", w=(2, 4, 3, 3))
    expected = oracle.run(source, x)
    onnx.save(source, blobs / "1", "protobuf", save_as_external_data=True, location="w.bin", size_threshold=0)
    (snapshot / "model.onnx").symlink_to(blobs / "1")
    (snapshot / "w.bin").symlink_to((blobs / "w.bin").rename(blobs / "2"))
    oracle.assert_agree(zoo.load(snapshot / "model.onnx", "reference")(x), expected)

    (snapshot / "w.bin").unlink()
    (snapshot / "w.bin").symlink_to((blobs / "2").rename(tmp_path / "elsewhere"))
    with pytest.raises(zoo.Error, match="is a link"):
        zoo.load(snapshot / "model.onnx", "reference")


def test_a_file_that_was_optimized_for_one_cpu_says_so(load):
    with pytest.raises(zoo.Error, match=r"one kind of CPU.*ORT_ENABLE_EXTENDED"):
        load(build("y = com.microsoft.nchwc.ReorderInput(x)"))


def test_a_cut_may_name_a_constant(load):
    source, x = build("anchors = Constant<value=float[1, 2] {3, 4}>() r = Relu(x) y = Neg(r)"), oracle.noise(*MAP)
    oracle.assert_agree(load(source, outputs=["r", "anchors"])(x), [np.maximum(x, 0), np.float32([[3, 4]])])
