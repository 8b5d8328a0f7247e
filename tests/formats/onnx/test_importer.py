"""Small files in ONNX's own text format, spelt as exporters spell them."""

import copy
import math
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import zoo
from tests.formats.onnx import oracle
from tests.formats.onnx.building import MAP, build
from zoo.formats.onnx import importer
from zoo.onnx import export


@pytest.fixture(scope="module")
def check(load):
    """Compares with ONNX Runtime, and gives the functions of the graph's nodes."""

    def check(body, opset=17, shape=MAP, **constants):
        source, x = build(body, opset, shape, **constants), oracle.noise(*shape)
        model = load(source)
        oracle.assert_agree(model(x), oracle.run(source, x))
        return [getattr(node.op, "function", node.op.kind) for node in model.graph.nodes]

    return check


NUMBERS = {"one": 1.0, "half": 0.5, "three": 3.0, "six": 6.0, "zero": 0.0, "root": math.sqrt(2), "k": 1.702}


@pytest.mark.parametrize(
    ("function", "body"),
    [
        ("swish", "s = Sigmoid(x) y = Mul(x, s)"),
        ("swish", "t = Mul(k, x) s = Sigmoid(t) y = Mul(s, x)"),
        ("hard_swish", "s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)"),
        ("hard_swish", "t = Add(x, three) c = Clip(t, zero, six) m = Mul(x, c) y = Div(m, six)"),
        ("hard_swish", "t = Add(x, three) c = Clip(t, zero, six) d = Div(c, six) y = Mul(d, x)"),
        ("gelu", "t = Div(x, root) e = Erf(t) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)"),
        ("gelu", "t = Div(x, root) e = Erf(t) g = Add(one, e) h = Mul(half, x) y = Mul(h, g)"),
    ],
)
def test_a_spelt_out_activation_is_one_node(check, function, body):
    assert check(body, **NUMBERS) == [function]


@pytest.mark.parametrize(
    "body",
    [
        "s = HardSigmoid(x) y = Mul(x, s)",
        "t = Add(x, one) s = Sigmoid(t) y = Mul(x, s)",
        "t = Div(root, x) e = Erf(t) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)",
        "t = Relu(x) s = Sigmoid(t) y = Mul(x, s)",
    ],
)
def test_a_near_miss_stays_as_it_is(check, body):
    assert not {"swish", "hard_swish", "gelu"}.intersection(check(body, **NUMBERS))


@pytest.mark.parametrize(
    "middle",
    [
        "b = BatchNormalization(a, c, c, c, positive)",
        "b = PRelu(a, slope)",
        "b = LRN<size=3>(a)",
        "b = InstanceNormalization(a, c, c)",
        "b = Softmax<axis=1>(a)",
        'p = Pad<mode="reflect">(a, pads) b = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(p)',
        "l, r = Split<axis=1>(a) b = Concat<axis=1>(r, l)",
        "m = ReduceMean<axes=[2, 3], keepdims=0>(a) g = Gemm(m, square) u = Unsqueeze(g, last) "
        "s = Shape(a) e = Expand(u, s) b = Mul(a, e)",
        "t = Transpose<perm=[0, 2, 3, 1]>(a) n = LayerNormalization(t, c, c) m = MatMul(n, square) "
        "b = Transpose<perm=[0, 3, 1, 2]>(m)",
        "g = Reshape(a, groups) n = InstanceNormalization(g, pair, pair) s = Shape(a) b = Reshape(n, s)",
        'r = Resize<mode="linear">(a, , scales) b = ConvTranspose<strides=[2, 2], group=2>(r, grouped)',
    ],
)
def test_maps_stay_channels_last_between_convolutions(check, middle):
    constants = {
        "w": (4, 4, 1, 1),
        "c": (4,),
        "slope": (4, 1, 1),
        "square": (4, 4),
        "pair": (2,),
        "grouped": (4, 2, 3, 3),
    }
    constants |= {"positive": [1.0, 2, 3, 4], "pads": [0, 0, 1, 2, 0, 0, 0, 1], "last": [2, 3], "groups": [0, 2, -1]}
    nodes = check(f"a = Conv(x, w) {middle} y = Conv(b, w)", scales=[1, 1, 1.5, 2.3], **constants)
    assert nodes[0] == nodes[-1] == "transpose"
    assert "transpose" not in nodes[1:-1]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 3.0]>(x)'),
        (7, "y = Softmax<axis=2>(x)"),
        (7, "y = LogSoftmax(x)"),
        (9, "y = Upsample(x, up)"),
        (9, "y = Slice<starts=[1, -3], ends=[99, -1], axes=[1, 3]>(x)"),
        (10, "y = Resize(x, up)"),
        (10, "y = Resize(x, down)"),
        (10, "y = Clip<min=-0.5>(x)"),
        (10, "y = Pad<pads=[0, 1, 2, -1, 0, 0, -2, 3], value=1.5>(x)"),
        (11, "u = Unsqueeze<axes=[2]>(x) s = Squeeze<axes=[2]>(u) y = ReduceSum<axes=[1, 3]>(s)"),
        (11, "a, y = Split<axis=-1, split=[3, 5]>(x)"),
        (17, 'y = Resize<mode="cubic">(x, , up)'),
        (17, "t = Transpose<perm=[0, 1, 3, 2]>(x) a = MatMul(x, t) s = Softmax(a) y = MatMul(s, x)"),
        (18, 'y = Resize<mode="linear", antialias=1, exclude_outside=1>(x, , down)'),
        (17, "y = Gather<axis=3>(x, picks)"),
        (17, "t = Transpose<perm=[0, 2, 3, 1]>(x) y = Resize(t, , middle)"),
        (
            17,
            "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], "
            "ceil_mode=1, count_include_pad=1>(x)",
        ),
    ],
)
def test_each_opset_spelling(check, opset, body):
    check(body, opset, up=[1, 1, 2.0, 2.5], down=[1, 1, 0.5, 0.4], middle=[1, 2.0, 2, 1], picks=[[0, 2, 4], [4, -1, 6]])


def test_shape_arithmetic_is_folded(check):
    body = """
        s = Shape(x) n = Gather(s, first) sides = Slice(s, two, four) real = Cast<to=1>(sides) more = Mul(real, factor)
        whole = Floor(more) size = Cast<to=7>(whole) front = Slice(s, origin, two) sizes = Concat<axis=0>(front, size)
        r = Resize<mode="linear">(x, , , sizes) batch = Unsqueeze(n, origin) rows = Concat<axis=0>(batch, rest)
        single = Equal(n, unit)
        y = If(single) <then_branch = a () => (float[] t) { t = Reshape(r, rows) },
                        else_branch = b () => (float[] e) { e = Relu(r) }>
    """
    nodes = check(body, first=0, unit=1, origin=[0], two=[2], four=[4], rest=[-1], factor=1.5)
    assert set(nodes) == {"transpose", "resize", "reshape"}


@st.composite
def chains(draw):
    """Nodes that move, cut and mix axes at random, from v0 to the last v, with the constants that they need."""
    shape = first = (
        draw(st.sampled_from([1, 1, 2])),
        *draw(st.lists(st.sampled_from([1, 2, 3, 4]), min_size=3, max_size=3)),
    )
    lines, constants = ["v0 = Identity(x)"], {}
    for step in range(draw(st.integers(1, 7))):
        x, c, axis = f"v{step}", f"c{step}", draw(st.integers(0, len(shape) - 1))
        other = list(shape)
        match draw(st.sampled_from(["reshape", "reshape", "transpose", "conv", "add", "concat", "reduce", "softmax"])):
            case "reshape":
                other, left = [], math.prod(shape)
                for _ in range(draw(st.integers(0, 4))):
                    other.append(draw(st.sampled_from([size for size in range(1, 13) if left % size == 0])))
                    left //= other[-1]
                other = constants[c] = [*other, left]
                node = f"Reshape({x}, {c})"
            case "transpose":
                order = draw(st.permutations(range(len(shape))))
                other, node = [shape[axis] for axis in order], f"Transpose<perm={list(order)}>({x})"
            case "conv" if len(shape) in (3, 4):
                other[1], constants[c], node = 2, (2, shape[1], *[1] * (len(shape) - 2)), f"Conv({x}, {c})"
            case "add":
                constants[c], node = tuple(draw(st.sampled_from([1, size])) for size in shape[axis:]), f"Add({x}, {c})"
            case "concat":
                other[axis], constants[c], node = 2 * shape[axis], tuple(shape), f"Concat<axis={axis}>({c}, {x})"
            case "reduce":
                other[axis], node = 1, f"ReduceMax<axes=[{axis}]>({x})"
            case _:
                node = f"Softmax<axis={axis}>({x})"
        shape = tuple(other)
        lines.append(f"v{step + 1} = {node}")
    return " ".join([*lines, f"y = Identity(v{step + 1})"]), first, constants


@settings(max_examples=150)
@given(chains())
def test_pending_permutations_never_show_in_or_out(load, chain):
    body, shape, constants = chain
    source, x = build(body, shape=shape, **constants), oracle.noise(*shape)
    model, expected = load(source), oracle.run(source, x)
    oracle.assert_agree(model(x), expected)
    fixed = model.signature.inputs[0].fixed_batch
    oracle.assert_agree(oracle.run(export(model.graph, fixed_batch=fixed), x), expected)


def test_a_fixed_batch_that_no_node_touches_becomes_any_batch(load):
    source = build("c = Conv(x, w) y = Reshape(c, rows)", shape=(4, 3, 5, 5), w=(2, 3, 3, 3), rows=[4, -1])
    x = oracle.noise(4, 3, 5, 5)
    oracle.assert_agree(load(source)(x[:3]), oracle.run(source, x)[0][:3])


def test_a_batch_that_is_touched_stays_fixed_and_is_looped_over(load):
    source = build("c = Conv(x, w) y = Softmax<axis=0>(c)", shape=(2, 3, 5, 5), w=(2, 3, 3, 3))
    model, x = load(source), oracle.noise(4, 3, 5, 5)
    oracle.assert_agree(model(x), np.concatenate([*oracle.run(source, x[:2]), *oracle.run(source, x[2:])]))
    with pytest.raises(zoo.Error, match="2 x N"):
        model(x[:3])


def test_open_sizes_may_be_fixed_with_shapes(load):
    source = build("y = Relu(x)", shape=("n", 3, "h", "w"))
    assert load(source, shapes={"x": (1, 3, 4, 5)})(oracle.noise(2, 3, 4, 5)).shape == (2, 3, 4, 5)
    for shapes, message in [
        ({"x": (3, 4, 5)}, "the batch too"),
        ({"x": (1, 4, 4, 5)}, r"not \(1, 4, 4, 5\)"),
        ({"image": (1, 3, 4, 5)}, r"inputs are \['x'\]"),
    ]:
        with pytest.raises(zoo.Error, match=message):
            load(source, shapes=shapes)


@pytest.mark.parametrize(("shape", "layout"), [((1, 3, 8, 8), "nchw"), ((1, 8, 8, 3), "nhwc")])
def test_predict_follows_the_files_layout(load, shape, layout):
    recipe = zoo.Recipe("logits", "stretch", "bilinear", mean=(0, 0, 0), std=(1, 1, 1))
    axes = [axis for axis, size in enumerate(shape) if size == 8]
    model = load(build(f"y = ReduceMean<axes={axes}, keepdims=0>(x)", shape=shape), recipe=recipe)
    assert model.layout == layout
    assert list(model.predict(np.full((5, 9, 3), (20, 250, 90), np.uint8), top=3).ids) == [1, 2, 0]


def test_everything_unsupported_is_in_one_error_without_its_consequences(load):
    body = """
        a = RandomNormalLike(x) b = RandomNormalLike(a) c = Conv(b, w) e = Relu<novel=1>(c)
        r = Resize<coordinate_transformation_mode="skew">(x, , scales) d = Conv(x, w) sum = Sum(e, r, d)
        f = vendor.Magic(sum) s = Shape(f) t = Reshape(f, s) y = Cos(t)
    """
    with pytest.raises(zoo.Error) as caught:
        load(build(body, scales=[1, 1, 2.0, 2], w=(2, 3, 1, 1)))
    assert str(caught.value).splitlines()[1:-1] == [
        "  RandomNormalLike at 'a', 'b': the operator is not supported",
        "  Relu at 'e': the attribute 'novel' is not supported",
        "  Resize at 'r': its coordinates are 'skew'",
        "  Conv at 'd': (conv): weights (2, 3, 1, 1) do not suit 4 input channels",
        "  vendor.Magic at 'f': the operator is not supported",
    ]


def test_a_constant_past_the_limit_is_refused_before_it_is_made(load):
    with pytest.raises(zoo.Error, match=r"ConstantOfShape at 'c'.*limit"):
        load(build("c = ConstantOfShape(huge) y = Add(x, c)", huge=[100_000, 100_000]))


def test_external_data_is_read_only_from_beside_the_model(tmp_path):
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(
        build("y = Conv(x, w)", w=(2, 4, 3, 3)), path, save_as_external_data=True, location="w.bin", size_threshold=0
    )
    oracle.assert_agree(zoo.load(path, "reference")(oracle.noise(*MAP)), oracle.run(path, oracle.noise(*MAP)))
    outside = (path.parent / "w.bin").rename(tmp_path / "w.bin")
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "short.bin").write_bytes(outside.read_bytes()[:-4])
    model = onnx.load(path, load_external_data=False)
    for location in "w.bin", "../w.bin", str(outside), "link.bin", "short.bin":
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(zoo.Error, match=r"external data.*beside the model"):
            zoo.load(path, "reference")


def test_a_file_that_is_no_whole_model_is_an_error(tmp_path):
    whole, path = build("y = Conv(x, w)", w=(2, 4, 3, 3)).SerializeToString(), tmp_path / "model.onnx"
    for content in b"", b"<!DOCTYPE html><html>", b"version https://git-lfs.github.com/spec/v1\n", whole[:200]:
        path.write_bytes(content)
        with pytest.raises(zoo.Error, match=r"model\.onnx is cut short, or is no ONNX model"):
            zoo.load(path, "reference")


def test_an_opset_before_7_is_refused(load):
    with pytest.raises(zoo.Error, match="opset 6"):
        load(build("y = Relu(x)", opset=6))


@pytest.mark.parametrize(("code", "name"), [(onnx.TensorProto.DOUBLE, "float64"), (108, "of type 108")])
def test_an_input_of_another_type_is_refused(load, code, name):
    source = build("y = Relu(x)")
    source.graph.input[0].type.tensor_type.elem_type = code
    with pytest.raises(zoo.Error, match=f"Input 'x' is {name}"):
        load(source)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("normalize", "y = LayerNormalization(x, row, row)"),
        ("normalize", "y = LayerNormalization<axis=2>(x, plane)"),
        ("normalize", "y = InstanceNormalization(x, c, c)"),
        ("normalize", "y = GroupNormalization<num_groups=2>(x, c, c)"),
        ("batchmatmul", "t = Transpose<perm=[0, 1, 3, 2]>(x) y = MatMul(x, t)"),
        ("batchmatmul", "m = ReduceMean(x, one) t = Transpose<perm=[0, 1, 3, 2]>(m) y = MatMul(x, t)"),
        ("matmul", "y = MatMul(square, x)"),
        ("attention", "r = Relu(x) y = Attention<is_causal=1>(x, r, x)"),
    ],
)
def test_norms_products_and_attention_are_one_node(check, kind, body):
    nodes = check(body, 23, row=(8,), plane=(6, 8), c=(4,), square=(5, 6), one=[1])
    assert nodes.count(kind) == 1
    assert not {"sum", "sqrt", "softmax"}.intersection(nodes)


@pytest.mark.parametrize(
    "body",
    [
        'y = com.microsoft.FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(x, w, c, x)',
        'y = com.microsoft.FusedConv<activation="Clip", activation_params=[-1.0, 2.0], strides=[2, 1]>(x, w)',
        'y = com.microsoft.FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w, c)',
        'f = Flatten<axis=3>(x) y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(f, m, row)',
        "y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, x)",
        "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)",
        "g = com.microsoft.BiasGelu(x, row) f = com.microsoft.FastGelu(g, row) y = com.microsoft.QuickGelu(f)",
        "t = Reshape(x, tokens) r = Relu(t) n, , , s = com.microsoft.SkipLayerNormalization(t, r, row, row, row) "
        "y = Add(n, s)",
        "t = Reshape(x, tokens) y = com.microsoft.Attention<num_heads=2>(t, qkv, qkv_bias)",
        "t = Reshape(x, tokens) r = Relu(t) y = com.microsoft.MultiHeadAttention<num_heads=2>(t, r, t)",
    ],
)
def test_onnx_runtimes_own_nodes(check, body):
    check(body, w=(4, 4, 3, 3), c=(4,), m=(8, 8), row=(8,), tokens=[1, 24, 8], qkv=(8, 24), qkv_bias=(24,))


def test_tensorflows_old_resize_coordinates(check):
    check('y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, no, up)', 11,
          no=np.zeros(0, "f"), up=[1, 1, 1.5, 2.5])  # fmt: skip


def test_a_float16_file_runs_in_float32(load):
    w = oracle.noise(4, 4, 3, 3).astype(np.float16)
    source = build("c = Conv(x, w) y = Mul(c, c)", takes="float16", gives="float16[] y", w=w)
    x = oracle.noise(*MAP).astype(np.float16)
    oracle.assert_agree(load(source)(x), oracle.run(source, x)[0].astype(np.float32), share=1e-3)


def test_outputs_cuts_at_the_files_tensors_in_its_layout(load):
    body = "c = Conv(x, w) r = Relu(c) p = MaxPool<kernel_shape=[2, 2]>(r) "
    model, x = load(build(body + "y = vendor.Magic(p)", w=(5, 4, 3, 3)), outputs=["p", "c"]), oracle.noise(*MAP)
    oracle.assert_agree(model(x), oracle.run(build(body, gives="float[] p, float[] c", w=(5, 4, 3, 3)), x))
    with pytest.raises(zoo.Error, match=r"no tensor named 'pool'.*'pooled'"):
        load(build("pooled = Relu(x) y = Neg(pooled)"), outputs=["pool"])


def test_a_files_own_functions_are_written_out(load):
    source, x = build("c = Conv(x, w) y = vendor.Twice(c)", w=(2, 4, 3, 3)), oracle.noise(*MAP)
    header = '<domain: "vendor", opset_import: ["": 17]>'
    source.functions.append(onnx.parser.parse_function(header + " Twice (a) => (b) { b = Add(a, a) }"))
    oracle.assert_agree(load(source)(x), oracle.run(source, x))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int32, np.int64, np.float64])
@pytest.mark.parametrize("size", [8, 9000])
def test_weights_in_typed_fields_and_as_raw_bytes(load, dtype, size):
    values = (oracle.noise(size) * 30).astype(dtype)
    typed = onnx.helper.make_tensor("w", onnx.helper.np_dtype_to_tensor_dtype(values.dtype), [size], values)
    for tensor in typed, numpy_helper.from_array(values, "w"):
        source = build("f = Cast<to=1>(w) y = Add(x, f)", shape=(1, size))
        source.graph.initializer.append(tensor)
        np.testing.assert_array_equal(load(source)(np.zeros((1, size), "f"))[0], values.astype("f"))


def test_damage_anywhere_is_an_error_or_another_model(tmp_path):
    body = "c = Conv<pads=[1, 1, 1, 1]>(x, w) s = Shape(c) r = Reshape(c, s) v, i = TopK(r, k) y = Sin(v)"
    whole, path = build(body, w=(1, 4, 1, 1), k=[2]).SerializeToString(), tmp_path / "model.onnx"
    errors = 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ (1 << place % 8)]) + whole[place + 1 :])
        try:
            zoo.load(path, "reference")
        except zoo.Error:
            errors += 1
    assert errors > len(whole) / 2


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_not_held_beside_the_backends_copy(tmp_path, external):
    source = build("y = MatMul(x, w)", shape=(1, 1000), w=(1000, 1000))
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=external)
    tracemalloc.start()
    try:
        network = importer.read(tmp_path / "model.onnx")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
    np.testing.assert_array_equal(network.graph.nodes[0].inputs[1].read(), oracle.noise(1000, 1000).T)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("side", [6, "side"])
def test_a_model_keeps_its_weights_when_its_files_are_rewritten(tmp_path, external, side):
    def save(seed):
        source = build("y = Conv(x, w)", shape=(1, 4, side, side), w=oracle.noise(256, 4, 3, 3, seed=seed))
        (tmp_path / "w.bin").unlink(missing_ok=True)
        onnx.save(copy.deepcopy(source), tmp_path / "model.onnx", save_as_external_data=external, location="w.bin")
        return source

    first, model = save(1), zoo.load(tmp_path / "model.onnx", "reference")
    save(2)
    x = oracle.noise(1, 4, 6, 6)
    oracle.assert_agree(model(x), oracle.run(first, x))
    if side == 6:
        with pytest.raises(zoo.Error, match="has changed"):
            export(model.graph)


def test_an_ordinary_file_runs_without_the_onnx_package(tmp_path):
    body = "c = Conv(x, w) s = Shape(c) n = Gather(s, first) rows = Concat<axis=0>(n, rest) y = Reshape(c, rows)"
    onnx.save(build(body, shape=("n", 4, 6, 8), w=(2, 4, 3, 3), first=[0], rest=[-1]), tmp_path / "model.onnx")
    program = "import sys, zoo.onnx; zoo.onnx.InferenceSession(sys.argv[1], target='reference'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.onnx"], text=True).split()
    assert not {"onnx", "google.protobuf"}.intersection(modules)
