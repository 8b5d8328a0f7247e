"""The onnx package's own cases. Each passes, or is refused by name."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import zoo
from tests.formats.onnx import oracle
from zoo.formats.onnx.operators import CONVERTERS

ALL_INPUTS_ARE_DATA = {"Add", "Concat", "Div", "Max", "Mean", "Min", "Mul", "Sub", "Sum"}
COUNTED_WITH = "1.24"  # the release of onnx that the docs' counts are for


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, path):
    (node,), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    data = len(inputs) if node.op_type in ALL_INPUTS_ARE_DATA else 1
    for info, value in list(zip(case.model.graph.input, inputs, strict=True))[data:]:  # as real models have them
        case.model.graph.initializer.append(numpy_helper.from_array(np.asarray(as_array(value)), info.name))
    onnx.save(case.model, path)
    try:
        model = zoo.load(path, "reference")
    except zoo.Error as error:
        if re.search(r"(Input|Output) '\w+' is (?!FLOAT,)", str(error)):
            return "not float32"
        assert re.search(rf"{node.op_type} at '\w+'|Input '\w+' takes", str(error)), case.name
        return "refused"
    for got, want in zip(oracle.listed(model(*map(as_array, inputs[:data]))), outputs, strict=True):
        np.testing.assert_allclose(got, as_array(want), case.rtol, case.atol, err_msg=case.name, strict=True)
    return "passed"


def test_none_is_wrong_and_the_docs_hold_the_counts(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    single = [case for case in cases if len(case.model.graph.node) == 1]
    ours = [case for case in single if case.model.graph.node[0].op_type in CONVERTERS]
    counts = Counter(outcome(case, tmp_path / "case.onnx") for case in ours)
    assert counts["passed"] > counts["refused"]
    page = (Path(__file__).parents[3] / "docs/onnx.md").read_text()
    assert [operator for operator in CONVERTERS if not re.search(rf"\b{operator}\b", page)] == []
    if onnx.__version__.startswith(COUNTED_WITH):
        assert f"| {len(ours)} | {counts['passed']} | {counts['refused']} | {counts['not float32']} | 0 |" in page
