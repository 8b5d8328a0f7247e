"""Where kernels read and write."""

import ctypes
import mmap
import sys
import tracemalloc

import numpy as np
import pytest

import zoo
from tests.neon.checks import assert_same_bits, on_neon, verify
from zoo import graph
from zoo.graph import DType, Graph, Quantization, concat, conv, crop, depthwise_conv, ops, relu
from zoo.testing import Case, cases
from zoo_neon.contracts import SLACK


def _hinted(x, method):
    with graph.hints(method=method):
        return conv(x, "conv", 19, 3, padding=1)


PRODUCERS = {
    "gemm": lambda x: _hinted(x, "gemm"),
    "direct": lambda x: _hinted(x, "direct"),
    "winograd": lambda x: _hinted(x, "winograd"),
    "depthwise": lambda x: depthwise_conv(x, "depthwise", 3, padding=1),
    "deconv": lambda x: graph.deconv(x, "deconv", 19, 3, padding=1),
    "pool": lambda x: graph.max_pool(x, 3, stride=1, padding=1),
    "softmax": graph.softmax,
    "reduce": lambda x: graph.apply(ops.Reduce("max", (3,)), x),
    "add": lambda x: x + x,
    "concat": lambda x: concat([relu(x), x + x]),
}


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_part_is_written_into_its_concat_and_no_further(producer):
    """The last part is computed last, so a store past its channels would land in the next pixel's first part."""
    case = Case("concat", lambda x: concat([relu(x), PRODUCERS[producer](x)]), [(6, 5, 19)], batch=3)
    (plan,) = verify(case, nonfinite=False)
    assert "in place" in plan
    assert "copy" not in plan


def test_slices_of_a_concat_are_read_where_they_lie():
    def build(x):
        joined = concat([relu(x), x + x])
        return conv(crop(joined, slice(10, 29)), "conv", 19, 1) + crop(joined, slice(19, None))

    (plan,) = verify(Case("slices", build, [(6, 5, 19)]))
    assert plan.count("in place") == 3


def test_a_reshape_that_requantizes_can_be_part_of_a_concat():
    def build(x):
        steps = Quantization(0.1, 100)
        part = graph.apply(ops.Reshape((3, 2, 19)), graph.quantize(x, Quantization(0.05, 128)), quantization=steps)
        return concat([part, relu(part)])

    verify(Case("reshape", build, [(2, 3, 19)], dtype=DType.U8, typing="built"), nonfinite=False)


def test_concats_can_nest_deeper_than_python_recurses():
    depth = sys.getrecursionlimit() + 100
    x = y = graph.input((4,))
    for _ in range(depth):
        y = concat([y, x])
    values = np.float32([[1, 2, 3, 4]])
    np.testing.assert_array_equal(zoo.load(Graph(x, y))(values), np.tile(values, depth + 1))


def _peak_bytes_to_load(depth):
    x = y = graph.input((19,))
    for _ in range(depth):
        y = relu(y)
    tracemalloc.start()
    try:
        zoo.load(Graph(x, y))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_for_loading_grows_in_line_with_depth():
    # Now and then a load also compiles a kernel, or makes one of the interpreter's own tables grow.
    shallow, deep = (min(_peak_bytes_to_load(depth) for _ in range(3)) for depth in (300, 1500))
    assert deep < 6 * shallow


def _fenced(array, gap):
    """A copy that ends `gap` bytes before a page that cannot be read, or with no `gap`, starts just after one."""
    page = mmap.PAGESIZE
    size = -(-(array.nbytes + SLACK) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page), 0) == 0
    start = page if gap is None else page + size - gap - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize(("dtype", "families"), [("f32", None), ("bf16", "conv"), ("u8", ["conv", "depthwise"])])
def test_inputs_may_lie_next_to_unreadable_pages(dtype, families):
    for case in cases(dtypes=dtype, families=families, quick=True):
        network = case.graph()
        inputs = case.inputs(network)
        with on_neon(network) as program:
            expected = program.run(inputs)
            for gap in (None, 0, 4, SLACK):
                assert_same_bits(program.run([_fenced(x, gap) for x in inputs]), expected)


def _unit(x, name):
    return conv(relu(depthwise_conv(x, f"{name}/depthwise", 3, padding=1)), f"{name}/project", x.shape[3], 1)


RESIDUALS = {
    "done with": lambda x, y: y + _unit(x, "unit"),
    "read by the same strips": lambda x, y: y + _unit(y, "unit"),
    "read by the same layer": lambda x, y: y + depthwise_conv(y, "depthwise", 3, padding=1),
    "read later": lambda x, y: (y + _unit(x, "unit")) * y,
    "added again": lambda x, y: y + _unit(y + _unit(x, "first"), "second"),
    "read later through a slice": lambda x, y: crop(y, slice(0, 1)) * (y + _unit(x, "unit")),
}


@pytest.mark.parametrize("residual", RESIDUALS)
def test_a_residual_is_overwritten_only_when_nothing_else_needs_it(residual):
    def build(x):
        y = RESIDUALS[residual](x, x + x)
        return y + y

    verify(Case("residual", build, [(67, 75, 96)], batch=1), nonfinite=False)
