"""The suite is judged by backends that are `reference` with one deliberate fault, or one allowed liberty."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import zoo
from zoo.backend import Backend, Executable, Step
from zoo.graph import DType, TensorType, decode, encode, ops
from zoo.testing import FAMILIES, cases, check_backend
from zoo_reference.interpreter import Interpreter


class Faithful(Executable):
    method = "numpy"

    def __init__(self, region, threads):
        self.region, self.threads = region, threads
        self.steps = [Step((node,), self.method) for node in region.nodes]
        self.inner = Interpreter(region.rewrite(self.rewrite))

    def rewrite(self, node, inputs):
        return None

    def run(self, inputs):
        items = [self.inner.run([x[item : item + 1] for x in inputs]) for item in range(len(inputs[0]))]
        return [self.change(np.concatenate(parts), inputs) for parts in zip(*items, strict=True)]

    def change(self, y, inputs):
        return y


@pytest.fixture
def check(install):
    def check(executable, match=None, claims=ops.Op, types=frozenset(DType), **selection):
        class Tested(Backend):
            name, api_version, dtypes = "tested", 1, types

            def decline(self, node):
                return None if isinstance(node.op, claims) else f"it has no {node.op.kind}"

            def compile(self, region):
                return executable(region, self.settings.threads)

        install(Tested)
        return check_backend("tested", match, **selection)

    return check


class WrongAtTheEdge(Faithful):
    def change(self, y, inputs):
        y[..., -1] *= 1.001
        return y


class LosesNan(Faithful):
    def change(self, y, inputs):
        return np.fmax(y, 0)


class LosesInfinity(Faithful):
    def change(self, y, inputs):
        return np.minimum(y, 3e38)


class ChangesInputs(Faithful):
    def change(self, y, inputs):
        if inputs[0].flags.writeable:
            inputs[0][...] = y
        return y


class ReusesItsOutput(Faithful):
    buffer = None

    def change(self, y, inputs):
        if self.buffer is None:
            self.buffer = np.empty((self.max_batch, *y.shape[1:]), y.dtype)
        self.buffer[: len(y)] = y
        return self.buffer[: len(y)]


class ReturnsAView(Faithful):
    def change(self, y, inputs):
        return inputs[0].reshape(y.shape)


class DependsOnTheBatch(Faithful):
    def change(self, y, inputs):
        return np.nextafter(y, np.float32(9)) if len(y) > 1 else y


class DependsOnThreads(Faithful):
    def change(self, y, inputs):
        return np.nextafter(y, np.float32(9)) if self.threads > 1 else y


class LeaksToItsNeighbour(Faithful):
    def change(self, y, inputs):
        with np.errstate(invalid="ignore"):
            return y + 0 * np.roll(y, 1, axis=0)


class KeepsOldScratch(Faithful):
    scratch = np.float32(0)

    def change(self, y, inputs):
        stale, self.scratch = self.scratch, np.float32(np.nan if np.isinf(y).any() else 0)
        return y + stale


class GivesDoubles(Faithful):
    def change(self, y, inputs):
        return y.astype(np.float64)


class ForgetsAStep(Faithful):
    def __init__(self, region, threads):
        super().__init__(region, threads)
        self.steps = []


class Crashes(Faithful):
    def change(self, y, inputs):
        raise IndexError("off the end")


class OffByOne(Faithful):
    def change(self, y, inputs):
        y[:, 0, 0, 0] ^= 1
        return y


class Truncates(Faithful):
    def rewrite(self, node, inputs):
        return replace(node, type=TensorType(node.shape)) if node in self.region.outputs else None

    def change(self, y, inputs):
        return (y.view(np.uint32) >> 16).astype(np.uint16)


class SpreadsNan(Faithful):
    def change(self, y, inputs):
        for item, row, column, _ in np.argwhere(~np.isfinite(y)):
            y[item, row // 4 * 4 :, column // 4 * 4 :][:4, :4] = np.nan
        return y


@pytest.mark.parametrize(
    ("executable", "match", "problem"),
    [
        (WrongAtTheEdge, "pointwise-5x3x19*f32", "gives wrong values"),
        (LosesNan, "unary-relu-65-f32", "loses a NaN"),
        (LosesInfinity, "unary-relu-65-f32", "gives wrong values when an input holds inf"),
        (ChangesInputs, "unary-relu-65-f32", "changes its inputs"),
        (ReusesItsOutput, "unary-relu-65-f32", "overwrites an earlier result"),
        (ReturnsAView, "copy-reshape*f32", "an input's own memory"),
        (DependsOnTheBatch, "pointwise-5x3x19*f32", "not its result alone"),
        (DependsOnThreads, "pointwise-5x3x19*f32", "on 3 threads"),
        (LeaksToItsNeighbour, "unary-relu-65-f32", "changes another's result"),
        (KeepsOldScratch, "unary-relu-65-f32", "changes the next"),
        (GivesDoubles, "unary-relu-65-f32", "is float64"),
        (ForgetsAStep, "unary-relu-65-f32", "do not list each node once"),
        (Crashes, "unary-relu-65-f32", "raised IndexError: off the end"),
        (OffByOne, "pointwise-5x3x19*u8", "gives wrong values"),
        (Truncates, "pointwise-5x3x19*bf16", "gives wrong values"),
        (SpreadsNan, "method-26x28x32*f32", "gives wrong values when an input holds nan"),
    ],
)
def test_catches(check, executable, match, problem):
    report = check(executable, match)
    assert not report.ok and report.wrong == report.outcomes
    assert problem in str(report)


class SkipsRoundings(Faithful):
    """The boldest fusion: 16-bit values are rounded only where they leave the region."""

    def rewrite(self, node, inputs):
        return replace(node, inputs=inputs, type=TensorType(node.shape)) if inputs else None

    def run(self, inputs):
        with np.errstate(over="ignore"):
            return [encode(y, x.type) for y, x in zip(super().run(inputs), self.region.outputs, strict=True)]


class Winograd(SpreadsNan):
    method = "winograd"

    def change(self, y, inputs):
        return super().change(y + np.float32(3e-4), inputs)


@pytest.mark.parametrize(
    ("executable", "selection"),
    [
        (SkipsRoundings, {"families": ["fusion", "block", "model"], "dtypes": "bf16"}),
        (Winograd, {"match": "method-26x28x32*f32"}),
        (OffByOne, {"match": "unary-sigmoid*u8"}),
        (LosesNan, {"match": "unary-relu*f32", "nonfinite": False}),
    ],
)
def test_allows(check, executable, selection):
    report = check(executable, **selection)
    assert report.counts["claimed"] == len(report.outcomes), str(report)


def test_reports_what_a_backend_of_one_operator_claims_and_declines(check):
    report = check(Faithful, claims=ops.Softmax, types=frozenset({DType.F32}), families=["softmax", "model"])
    assert report.ok
    assert report.counts == {
        "claimed": len(cases(families="softmax", dtypes="f32")),
        "partial": 1,
        "declined": 2,
        "wrong": 0,
    }
    assert "declined in 3 cases: it has no conv" in str(report)
    assert json.loads(json.dumps(report.to_dict()))["partial"] == 1


def test_a_fault_shows_in_a_model_that_is_only_partly_claimed(check):
    assert check(WrongAtTheEdge, "model-mobilenet-f32", claims=ops.Softmax).counts["wrong"] == 1


def test_ids_are_unique_and_cases_repeat_exactly():
    assert len({case.id for case in cases()}) == len(cases())
    first, second = (cases("block-dense-block-u8")[0] for _ in range(2))
    np.testing.assert_array_equal(first.inputs(first.graph())[0], second.inputs(second.graph())[0])


@pytest.mark.parametrize("dtype", ["bf16", "f16", "u8"])
def test_quick_cases_reach_every_operator_in_every_type(dtype):
    graphs = [case.graph() for case in cases(dtypes=dtype, quick=True)]
    reached = {type(node.op) for graph in graphs for node in graph.nodes if dtype in (node.dtype, node.inputs[0].dtype)}
    every = {kind for kind in vars(ops).values() if isinstance(kind, type) and issubclass(kind, ops.Op)} - {ops.Op}
    assert every - reached == {ops.Input, ops.Parameter, ops.Constant, ops.Filter, ops.Host}


def test_integer_cases_are_not_all_saturated_or_constant():
    for case in cases(families=["pointwise", "block", "extreme"], dtypes="u8"):
        graph = case.graph()
        if graph.outputs[0].type.size > 16 and "ratio1" not in case.name:
            result = Interpreter(graph).run(case.inputs(graph))[0]
            assert len(np.unique(decode(result, graph.outputs[0].type))) > 8, case.id


@pytest.mark.parametrize(
    ("selection", "message"),
    [({"families": "convs"}, ", ".join(FAMILIES)), ({"dtypes": "f64"}, "no number type"), ({"match": "?!"}, "No case")],
)
def test_a_selection_that_tests_nothing_is_an_error(selection, message):
    with pytest.raises(zoo.Error, match=message):
        check_backend("reference", **selection)


def test_a_report_needs_no_pytest():
    code = "import sys, zoo.testing as t; t.check_backend('reference', 'relu-65'); assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
