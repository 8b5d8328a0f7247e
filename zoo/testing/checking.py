"""Runs one case on a backend, in each of the ways that a backend can go wrong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.backend.interface import Settings
from zoo.catalogue import plugins
from zoo.compiler.claiming import ask
from zoo.compiler.program import Program
from zoo.graph import Graph, Tensor, TensorType, decode, encode
from zoo.testing.case import Case, compiled
from zoo.testing.report import Outcome
from zoo.testing.tolerance import departures, tolerances

Arrays = Sequence[np.ndarray]

_WINOGRAD_REACH = 7  # pixels, for tiles of up to 8 a side
_OTHER_THREADS = 3  # which divides few shapes evenly


def check_case(
    backend: str, case: Case, *, nonfinite: bool = True, options: Mapping[str, Any] | None = None
) -> Outcome:
    """`options` are the backend's, as for `zoo.load`. With `nonfinite=False`, no input holds NaN or infinity."""
    name, settings, graph = plugins.backend(backend).name, Settings(1, options=options or {}), case.graph()
    started = plugins.backends(settings)[name]
    declined = {node: reason for node in graph.nodes if (reason := ask(started, node)) is not None}
    reasons = list(dict.fromkeys(declined.values()))
    if len(declined) == len(graph.nodes):
        return Outcome(case, "declined", reasons=reasons)

    def to_reference(node: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        return replace(node, inputs=inputs, hints=replace(node.hints, target="reference")) if node in declined else None

    split, inputs = graph.rewrite(to_reference), case.inputs(graph)
    problems: list[str] = []
    methods = []
    try:
        with closing(compiled(split, name, settings)) as program:
            methods = [step.method for step in program.plan.steps if program.plan.backend_of(step) == name]
            trial = _Trial(program, _Oracle(graph, sum(method.startswith("winograd") for method in methods)), inputs)
            problems += trial.finite()
            if nonfinite and not problems:
                problems += trial.nonfinite(case.random())
        with closing(compiled(split, name, replace(settings, threads=_OTHER_THREADS))) as program:
            if not problems and not _identical(program.run(inputs), trial.results):
                problems.append(f"its result on {_OTHER_THREADS} threads is not that on 1")
    except Exception as error:
        problems.append(f"it raised {type(error).__name__}: {error}")
    return Outcome(case, "wrong" if problems else "partial" if declined else "claimed", problems, reasons, methods)


class _Oracle:
    """Judges results by `reference`."""

    def __init__(self, graph: Graph, winograd_steps: int) -> None:
        self.outputs = graph.outputs
        self.tolerances = tolerances(graph)
        self.winograd_steps = winograd_steps
        # A 16-bit result is judged by the value that it was rounded from, so that rounding the wrong way shows.
        unrounded = [x if x.type.quantization else replace(x, type=TensorType(x.shape)) for x in graph.outputs]
        self.program = compiled(Graph(graph.inputs, unrounded), "reference", Settings(1))

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        return list(map(decode, self.program.run(inputs), (x.type for x in self.program.graph.outputs)))

    def faults(self, results: Arrays, inputs: Arrays, poison: float = 0.0) -> Iterator[str]:
        """`poison` is the NaN or infinity that `inputs` hold, if they do."""
        wanted = self.run(inputs)
        reached = self.run(self._spread(inputs)) if poison and self.winograd_steps else None
        for index, (x, got, want) in enumerate(zip(self.outputs, results, wanted, strict=True)):
            if (got.shape, got.dtype) != (want.shape, x.dtype.storage):
                yield f"output {index} is {got.dtype} {got.shape}, not {x.dtype.storage} {want.shape}"
                continue
            allowed = self.tolerances[x].allowed(want, x.type, bool(self.winograd_steps))
            wrong, real = departures(got, want, x.type, allowed, np.isinf(poison)), decode(got, x.type)
            if reached:  # a transform mixes a whole tile, and a ReLU can hide the -infinity that comes of that
                wrong &= ~(np.isnan(reached[index]) & (np.isnan(real) | np.isinf(poison)))
            if wrong.any():
                lost = wrong & np.isnan(want)
                at = tuple(np.argwhere(lost if lost.any() else wrong)[0].tolist())
                yield (
                    f"{'it loses a NaN' if lost.any() else 'it gives wrong values'}"
                    f"{f' when an input holds {poison}' if poison else ''}: {wrong.sum()} of {wrong.size} in output "
                    f"{index}, such as {real[at]:.7g} for {want[at]:.7g} at {at}"
                )

    def _spread(self, inputs: Arrays) -> list[np.ndarray]:
        """`inputs`, with NaN wherever Winograd's tiles could carry one."""
        reach, spread = _WINOGRAD_REACH * self.winograd_steps, []
        for x, stored in zip(self.program.graph.inputs, inputs, strict=True):
            values = decode(stored, x.type).copy()
            for item, *pixel, _ in np.argwhere(~np.isfinite(values)):
                values[(item, *(slice(max(at - reach, 0), at + reach + 1) for at in pixel))] = np.nan
            spread.append(encode(values, x.type))
        return spread


class _Trial:
    def __init__(self, program: Program, oracle: _Oracle, inputs: Arrays) -> None:
        self.program, self.oracle, self.inputs = program, oracle, inputs
        self.results: Arrays = ()

    def finite(self) -> Iterator[str]:
        first, last = ([x[part].copy() for x in self.inputs] for part in (slice(1), slice(-1, None)))
        earlier = self.program.run(last)
        kept = [y.copy() for y in earlier]
        if not _identical(last, [x[-1:] for x in self.inputs]):
            yield "it changes its inputs"
        if any(np.shares_memory(x, y) for x in last for y in earlier):
            yield "it returns an input's own memory, not a new array"
        for x in first:
            x.flags.writeable = False
        alone = [y.copy() for y in self.program.run(first)]
        if not _identical(earlier, kept):
            yield "it overwrites an earlier result"
        self.results = [y.copy() for y in self.program.run([x.copy() for x in self.inputs])]
        if faults := list(self.oracle.faults(self.results, self.inputs)):
            yield from faults
        elif not _identical([*alone, *kept], [*(y[:1] for y in self.results), *(y[-1:] for y in self.results)]):
            yield "an item's result in a batch is not its result alone"
        stepped = [node for step in self.program.plan.steps for node in step.nodes]
        if len(stepped) != len(self.program.graph.nodes) or set(stepped) != set(self.program.graph.nodes):
            yield "its steps do not list each node once"

    def nonfinite(self, random: np.random.Generator) -> Iterator[str]:
        """Poisons the first of two items. The second, and the next run, must not notice."""
        types = [x.type for x in self.program.graph.inputs]
        if any(type.quantization for type in types):
            return
        for poison in (np.nan, np.inf):
            inputs = [x[:2].copy() for x in self.inputs]
            for x, type in zip(inputs, types, strict=True):
                x[0].flat[[random.integers(x[0].size), -1]] = encode(np.array([poison, -poison]), type)
            results = self.program.run(inputs)
            yield from self.oracle.faults([y[:1] for y in results], [x[:1] for x in inputs], poison)
            if not _identical([y[1:] for y in results], [y[1:2] for y in self.results]):
                yield f"{poison} in one item of a batch changes another's result"
        if not _identical(self.program.run([x[:1] for x in self.inputs]), [y[:1] for y in self.results]):
            yield "NaN or infinity in one run changes the next"


def _identical(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(x, y, equal_nan=True) for x, y in zip(first, second, strict=True))
