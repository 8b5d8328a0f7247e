import numpy as np
import onnx
import pytest

import zoo
import zoo.testing
from tests.formats.onnx import oracle
from zoo.graph import Graph, conv, input, quantize, relu
from zoo.onnx import export


def operators(exported):
    return {node.op_type for node in exported.graph.node}


def nchw(arrays):
    return [x.transpose(0, 3, 1, 2).copy() if x.ndim == 4 else x for x in arrays]


@pytest.mark.filterwarnings("ignore::zoo.Notice")  # some cases have method hints
@pytest.mark.parametrize("family", dict.fromkeys(case.family for case in zoo.testing.cases(dtypes="f32")))
def test_each_conformance_case_runs_in_onnx_runtime_and_comes_back(family, tmp_path):
    for case in zoo.testing.cases(families=family, dtypes="f32"):
        graph = case.graph()
        inputs = case.inputs(graph)
        expected = oracle.listed(zoo.load(graph, "reference")(*inputs))
        exported = export(graph, layout="nchw")
        onnx.checker.check_model(exported, full_check=True)
        if family != "sum":  # ONNX Runtime's own long sums drift
            oracle.assert_agree(oracle.run(exported, *nchw(inputs)), nchw(expected))
        onnx.save(exported, tmp_path / "case.onnx")
        oracle.assert_agree(zoo.load(tmp_path / "case.onnx", "reference")(*nchw(inputs)), nchw(expected))


@pytest.mark.parametrize("name", zoo.list_models())
def test_each_built_in_model_gives_the_same_in_onnx_runtime(name):
    model = zoo.load(name, "reference", weights="random", **({} if name == "yolov3_detector" else {"size": 64}))
    inputs = [oracle.noise(*x.shape) for x in model.graph.inputs]
    oracle.assert_agree(oracle.run(export(model.graph), *inputs), model(*inputs))


def test_runtimes_get_the_operators_that_they_fuse():
    model = zoo.load("mobilenet_v2", "reference", weights="random", size=32)
    exported = export(model.graph, layout="nchw", batch=4)
    assert operators(exported) == {"Add", "Clip", "Conv", "Gemm", "GlobalAveragePool", "Identity", "Reshape"}
    assert [dim.dim_value for dim in exported.graph.input[0].type.tensor_type.shape.dim] == [4, 3, 32, 32]


def test_outputs_may_repeat_or_be_inputs_and_names_may_clash():
    x, y = input((2, 3, 4), "output"), input((2, 3, 4), "output")
    total = relu(x + y, "output")
    a, b = oracle.noise(2, 2, 2, 3, 4)
    both = np.maximum(a + b, 0)
    oracle.assert_agree(oracle.run(export(Graph([x, y], [total, total, y])), a, b), [both, both, b])


def test_unbound_and_narrow_graphs_are_refused():
    x = input((4, 4, 3))
    with pytest.raises(zoo.Error, match="'c_weights' has no values"):
        export(Graph(x, conv(x, "c", 2, 1)))
    with pytest.raises(zoo.Error, match="'half' is f16"):
        export(Graph(x, quantize(x, "f16", "half")))
    with pytest.raises(zoo.Error, match="no layout 'chw'"):
        export(Graph(x, relu(x)), layout="chw")
