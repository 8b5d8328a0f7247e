"""Finds the step at which a backend departs from `reference`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from zoo.backend.interface import Settings, Step
from zoo.catalogue import plugins
from zoo.cli.tools.summary import method_of, operators_of
from zoo.compiler.program import Program
from zoo.errors import Notice
from zoo.graph import DType, Graph, Hints, Tensor, decode
from zoo.model import Model

# As shares of a step's largest value. The narrow types allow a few roundings, since a step can fuse a few layers.
TOLERANCES = {DType.F32: 1e-4, DType.F16: 4e-3, DType.BF16: 3e-2, DType.U8: 2e-2}


@dataclass(frozen=True)
class StepError:
    layer: str
    operators: str
    backend: str
    method: str
    error: float | None  # None where only one side is NaN or infinite
    tolerance: float
    departs: bool
    overflows: bool = False  # its inputs were finite, and a value was too large for f16

    @property
    def error_text(self) -> str:
        if self.overflows:
            return "overflow"
        return "NaN or infinity" if self.error is None else f"{self.error:.1e}"


def compare(
    model: Model, targets: Sequence[str], inputs: Sequence[np.ndarray], tolerance: float | None = None
) -> list[StepError]:
    """Each step's own error: `reference` gets the inputs that the backend had, so errors do not pile up.

    The model is compiled again with each step's result as an extra output, which leaves its fusion as it is. That keeps
    those results' memory from being reused, so a last row for each output checks the model itself against that copy.
    """
    graph, plan, operands = model.graph, model.plan, model.signature.to_graph(inputs)
    sources = [x for step in plan.steps for x in _sources(step)]
    taps = [*(step.nodes[-1] for step in plan.steps), *sources, *graph.outputs]
    taps = [x for x in dict.fromkeys(taps) if x not in graph.inputs]
    with warnings.catch_warnings(action="ignore", category=Notice):  # loading the model has given them once
        tapped = Program(Graph(graph.inputs, taps), targets, plugins.backends(model.program.settings))
    with closing(tapped):
        values = dict(zip([*graph.inputs, *taps], [*operands, *tapped.run(operands)], strict=True))

    def judged(
        names: Sequence[str], x: Tensor, found: np.ndarray, wanted: np.ndarray, nodes: Iterable[Tensor]
    ) -> StepError:
        limit = max(TOLERANCES[node.dtype] for node in nodes) if tolerance is None else tolerance
        error = _error(decode(found, x.type), decode(wanted, x.type))
        layer, operators, backend, method = names
        return StepError(layer, operators, backend, method, error, limit, error is None or error > limit)

    errors, settings = [], Settings(model.program.settings.threads)
    for step in plan.steps:
        result, piece = step.nodes[-1], Graph(_sources(step), step.nodes[-1])
        piece = piece.rewrite(lambda x, inputs: replace(x, inputs=inputs, hints=Hints()))  # or a target hint would win
        with closing(Program(piece, ["reference"], plugins.backends(settings))) as reference:
            (wanted,) = reference.run([values[x] for x in piece.inputs])
        names = step.nodes[0].name, operators_of(step.nodes), plan.backend_of(step), method_of(step)
        error = judged(names, result, values[result], wanted, step.nodes)
        if _overflows(step, values):  # as `reference` does too, so the two would agree
            error = replace(error, error=None, departs=True, overflows=True)
        errors.append(error)
    for x, found in zip(graph.outputs, model.program.run(operands), strict=True):
        names = x.name, "output", "+".join(plan.backends), "the whole model"
        errors.append(judged(names, x, found, values[x], [x, *graph.nodes]))
    return errors


def _sources(step: Step) -> list[Tensor]:
    return list(dict.fromkeys(x for node in step.nodes for x in node.inputs if x.batched and x not in step.nodes))


def _overflows(step: Step, values: Mapping[Tensor, np.ndarray]) -> bool:
    def is_finite(x: Tensor) -> bool:
        return not x.type.is_real or bool(np.isfinite(decode(values[x], x.type)).all())

    in_f16 = any(node.dtype == DType.F16 for node in step.nodes)
    return in_f16 and all(map(is_finite, _sources(step))) and bool(np.isnan(values[step.nodes[-1]]).any())


def _error(found: np.ndarray, wanted: np.ndarray) -> float | None:
    finite = np.isfinite(wanted)
    if not np.isfinite(found[finite]).all() or not np.array_equal(found[~finite], wanted[~finite], equal_nan=True):
        return None
    difference = np.abs(found[finite].astype(np.float64) - wanted[finite]).max(initial=0)
    return float(difference / (np.abs(wanted[finite]).max(initial=0) or 1))
