import time
import warnings

import numpy as np
import pytest

import zoo
from zoo import graph as g
from zoo import limits
from zoo.graph import DType, TensorType

X = np.float32([[1, -2, 5, 3], [9, -1, -4, -2]])
OPAQUE = TensorType((1,), DType.OPAQUE)


def after_relu(compute, type, **options):
    x = g.input((4,))
    return zoo.load(g.Graph(x, g.host("Tail", compute, g.relu(x), type=type, name="tail")), "reference", **options)


def test_a_host_node_gives_integers_for_each_item():
    model = after_relu(np.argmax, TensorType((1,), DType.I64))
    assert (model(X).tolist(), model(X).dtype) == ([2, 0], np.int64)
    assert str(model.plan).splitlines()[-1].split()[:4] == ["tail", "Tail", "i64[1]", "host"]


def test_host_nodes_at_the_ends_of_several_heads_run_after_one_region():
    x = g.input((4,))
    trunk = g.relu(x)
    index = TensorType((1,), DType.I64)
    heads = [g.host("Tail", np.argmax, y, type=index, name="tail") for y in (trunk * 2, trunk * -1)]
    model = zoo.load(g.Graph(x, heads), "reference")
    assert [len(executable.steps) for executable in model.program.executables] == [3, 2]
    assert [y.tolist() for y in model(X)] == [[2, 0], [1, 1]]


def test_backends_carry_on_after_an_integer_input():
    x = g.input((2,), dtype=DType.U8)
    y = g.host("Cast", np.float32, x, type=TensorType((1, 2)), name="cast") * 0.5
    assert zoo.load(g.Graph(x, y))(np.uint8([[3, 255]])).tolist() == [[1.5, 127.5]]
    with pytest.raises(zoo.Error, match="only host nodes take plain integers"):
        g.relu(x)


def test_a_shape_may_depend_on_the_data():
    model = after_relu(np.flatnonzero, OPAQUE)
    assert model(X[:1]).tolist() == [0, 2, 3]
    assert [item.tolist() for item in model(X)] == [[0, 2, 3], [0]]


def test_strict_refuses_host_nodes():
    with pytest.raises(zoo.Error, match=r"'tail' would run on the host \(Tail\)"):
        after_relu(np.flatnonzero, OPAQUE, strict=True)


def test_a_failure_names_the_layer():
    with pytest.raises(zoo.Error, match=r"'tail' \(Tail\) failed on this input \(IndexError"):
        after_relu(lambda x: x[9], TensorType((1,)))(X)
    with pytest.raises(zoo.Error, match=r"gave the shape \(\), where \(4,\) is declared"):
        after_relu(np.sum, TensorType((1, 4)))(X)


def test_the_limits_hold(monkeypatch):
    model = after_relu(lambda x: np.zeros(100), OPAQUE)
    monkeypatch.setattr(limits, "TENSOR_BYTES", 100)
    with pytest.raises(zoo.Error, match="800 bytes"):
        model(X)


def test_a_slow_node_is_named_once(monkeypatch):
    clock = [0.0]

    def slow(x):
        clock[0] += 1
        return x

    model = after_relu(slow, TensorType((1, 4)))
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    with pytest.warns(zoo.Notice, match=r"'tail' \(Tail\) runs on the host, and takes 100%"):
        model(X)
    with warnings.catch_warnings(action="error"):
        model(X)
