"""A bound, simplified graph, compiled region by region."""

import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from zoo.backend.interface import Executable
from zoo.compiler.claiming import Backends, claim, regions
from zoo.compiler.host import Host
from zoo.compiler.overflow import OverflowWatch
from zoo.compiler.plan import Plan
from zoo.errors import Error, Notice
from zoo.graph import Graph, Tensor, ops


class Program:
    """Trusts its caller to have checked the inputs, and to call from one thread at a time."""

    def __init__(self, graph: Graph, targets: Sequence[str], backends: Backends, strict: bool = False) -> None:
        self.graph = graph
        self.settings = backends.settings
        targets = [backends[backends.name_of(name)].name for name in targets]
        claims = claim(graph, targets, backends)
        backends.require_known_options()
        hosted = [node for node in graph.nodes if isinstance(node.op, ops.Host)]
        if hosted and strict:
            layers = f"{_first_of([node.name for node in hosted])} would run on the host ({hosted[0].op.kind})"
            raise Error(f"With strict=True, the model must run as asked, but {layers}.")
        self._host = cast(Host, backends[Host.name]) if hosted else None
        self._overflow = OverflowWatch(graph, backends.reported)
        self._regions: list[Graph] = []
        self.executables: list[Executable] = []
        try:
            for name, region in regions(graph, claims):
                self.executables.append(backends[name].compile(region))
                self._regions.append(region)
            used = dict.fromkeys(found.backend for found in claims.values())
            steps = [step for executable in self.executables for step in executable.steps]
            self.plan = Plan({name: backends[name].describe() for name in used}, steps, claims)
            self._report_departures(strict, backends.reported)
        except BaseException:  # weights are read only now, so a damaged one shows after other regions are compiled
            self.close()
            raise
        self.max_batch = min((executable.max_batch for executable in self.executables), default=1)
        # An output that is an input, a constant or a repeat of another output needs an array of its own.
        computed = set(graph.nodes)
        self._needs_copy = [x not in computed or x in graph.outputs[:index] for index, x in enumerate(graph.outputs)]
        ends = [(region.inputs, region.outputs) for region in self._regions]
        self._is_one_call = ends == [(graph.inputs, graph.outputs)] and not (hosted or self._overflow.has_f16)

    @property
    def device_arrays(self) -> tuple[type, ...]:
        """The types other than NumPy's that `run` takes: a backend's own, if it computes every output."""
        whole = len(self.executables) == 1 and not any(self._needs_copy)
        return self.executables[0].device_arrays if whole else ()

    def run(self, inputs: Sequence[Any], report_overflow: bool = False) -> list[Any]:
        batch = inputs[0].shape[0]
        if 0 < batch <= self.max_batch or isinstance(inputs[0], self.device_arrays):
            return self._run_chunk(inputs, report_overflow)
        outputs = [np.empty((batch, *_item_shape(x)), x.dtype.storage) for x in self.graph.outputs]
        for start in range(0, batch, self.max_batch):
            chunk = slice(start, start + self.max_batch)
            parts = self._run_chunk([x[chunk] for x in inputs], report_overflow)
            for output, part in zip(outputs, parts, strict=True):
                output[chunk] = part
        return outputs

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        """Seconds for each of `plan.steps`, on a batch of at most `max_batch`."""
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        return [seconds for executable, operands in self._walk(values) for seconds in executable.time_steps(operands)]

    def close(self) -> None:
        for executable in self.executables:
            executable.close()

    def _run_chunk(self, inputs: Sequence[Any], report_overflow: bool) -> list[Any]:
        if self._is_one_call:  # the walk would cost as much as a small operator
            return list(self.executables[0].run(list(map(_contiguous, inputs))))
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        start = time.perf_counter()
        for _ in self._walk(values):
            pass
        if self._host:
            self._host.end_call(time.perf_counter() - start)
        if report_overflow:
            self._overflow.check(values)
        batch, outputs = inputs[0].shape[0], zip(self.graph.outputs, self._needs_copy, strict=True)
        return [_copy(x, values, batch) if needs_copy else values[x] for x, needs_copy in outputs]

    def _walk(self, values: dict[Tensor, Any]) -> Iterator[tuple[Executable, list[Any]]]:
        """Runs each region into `values`, and then yields it with its operands."""
        for region, executable in zip(self._regions, self.executables, strict=True):
            operands = [_contiguous(values[x]) for x in region.inputs]
            values.update(zip(region.outputs, executable.run(operands), strict=True))
            yield executable, operands

    def _report_departures(self, strict: bool, reported: set[str]) -> None:
        lines = [f"{_first_of(names)}: {departure}" for departure, names in self.plan.departures().items()]
        if lines and strict:
            raise Error(f"With strict=True, the model must run as asked, but {'; '.join(lines)}.")
        if not reported.issuperset(lines):
            reported.update(lines)
            warnings.warn(f"The model does not run as asked: {'; '.join(lines)}.", Notice, stacklevel=5)


def _contiguous(x: Any) -> Any:
    return np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x


def _first_of(layers: Sequence[str]) -> str:
    return f"layer {layers[0]!r} and {len(layers) - 1} more" if layers[1:] else f"layer {layers[0]!r}"


def _item_shape(output: Tensor) -> tuple[int, ...]:
    return output.shape[1:] if output.shape[:1] == (1,) else output.shape


def _copy(output: Tensor, values: dict[Tensor, Any], batch: int) -> np.ndarray:
    return np.broadcast_to(values[output] if output.batched else output.read(), (batch, *_item_shape(output))).copy()
