"""The onnx package's own cases of one node. Each passes, or is refused by name when it is loaded."""

import re
import warnings
from collections import Counter
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import zoo
from tests.formats.onnx import oracle
from zoo.formats.onnx.operators import CONVERTERS
from zoo.graph import ops

pytestmark = pytest.mark.filterwarnings("ignore::zoo.Notice")  # that a host node takes most of the time

PAGE = Path(__file__).parents[3] / "docs/onnx.md"
DATA_INPUTS = dict.fromkeys(["Add", "Concat", "Div", "MatMul", "Max", "Mean", "Min", "Mul", "Sub", "Sum"], 99)
DATA_INPUTS |= {"Attention": 3}
COUNTED_WITH = "1.24"  # the release of onnx that the docs' counts are for
# The only reasons for which a case may be refused, so that the test asks as much of any release's cases.
REFUSALS = (
    r"Input '\w+' is (of type \d+|float64|u?int16|uint32|uint64)\.",
    r"The file has no inputs",
    r"has opset [1-6],",
    r"(Random\w+|Bernoulli|Scan|SequenceMap|BitCast|ImageDecoder|ai\.onnx\.[\w.]+) at '\w+': the operator is not",
    r"it is in training mode",
    r"Pad at 'y': it is invalid: .*Expected:int64 Actual:int32",  # the onnx package's own inference refuses it
    r"aligns corners at a size that is not whole",
)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, path):
    (node,), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    inputs, outputs = list(map(as_array, inputs)), list(map(as_array, outputs))
    if any(not isinstance(x, np.ndarray | np.generic) or x.dtype.kind in "OU" for x in (*inputs, *outputs)):
        return "no tensors"
    data = DATA_INPUTS.get(node.op_type, 1)
    if any(not x.size for x in inputs[:data]):
        return "no tensors"
    for info, value in list(zip(case.model.graph.input, inputs, strict=True))[data:]:  # as real models have them
        case.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
    onnx.save(case.model, path)
    try:
        model = zoo.load(path, "reference")
    except zoo.Error as error:
        assert any(re.search(reason, str(error)) for reason in REFUSALS), error
        return "refused"
    for got, want in zip(oracle.listed(model(*inputs[:data])), outputs, strict=True):
        assert_same(got, np.asarray(want), case)
    return "host" if any(isinstance(node.op, ops.Host) for node in model.graph.nodes) else "backend"


def assert_same(got, want, case):
    rtol, atol = case.rtol, case.atol
    if want.dtype == np.float16:  # we give float32, and the expected values were rounded at each step
        got, atol = got.astype(np.float16), atol + np.finfo(np.float16).eps * np.abs(want[np.isfinite(want)]).max()
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    return [case for case in found if len(case.model.graph.node) == 1 and "_expanded" not in case.name]


def operator_of(case):
    return case.model.graph.node[0].op_type


def outcomes(cases, path):
    found, failures = [], []
    for case in cases:
        try:
            found.append(outcome(deepcopy(case), path))
        except (AssertionError, zoo.Error) as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
    return found


def test_none_is_wrong_and_each_converter_puts_some_on_a_backend(cases, tmp_path):
    ours = [case for case in cases if operator_of(case) in CONVERTERS]
    found = zip(ours, outcomes(ours, tmp_path / "case.onnx"), strict=True)
    on_a_backend = {operator_of(case) for case, result in found if result == "backend"}
    # The cases of the one have computed shapes, and those of the other ask for its statistics too.
    assert set(map(operator_of, ours)) - on_a_backend <= {"ConstantOfShape", "LayerNormalization"}
    assert len(on_a_backend) >= 65
    assert [name for name in CONVERTERS if not re.search(rf"\b{name.split('.')[-1]}\b", PAGE.read_text())] == []


@pytest.mark.slow
def test_none_is_wrong_on_the_host_and_the_docs_hold_the_counts(cases, tmp_path):
    counts = Counter(outcomes(cases, tmp_path / "case.onnx"))
    backend, host, refused = counts["backend"], counts["host"], counts["refused"]
    assert backend + host > 3 * refused
    if onnx.__version__.startswith(COUNTED_WITH):
        assert f"| {backend + host + refused} | {backend} | {host} | {refused} | 0 |" in PAGE.read_text()
