"""What `zoo.load` returns."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

from zoo.arrays import Layout, Signature
from zoo.compiler.plan import Plan
from zoo.compiler.program import Program
from zoo.errors import Error
from zoo.graph import Graph
from zoo.network import Network


class Model:
    """A compiled network. Any thread may call it, and calls take turns. A pickled model loads itself again."""

    def __init__(self, program: Program, network: Network, *, layout: Layout, reload: Callable[[], Model]) -> None:
        self.recipe = network.recipe
        self.layout = network.layout or layout
        self.signature = Signature(program.graph, network, self.layout, program.device_arrays)
        self._loaded: tuple[Program, Callable[[], Model]] | None = (program, reload)  # all that holds weights
        self._lock = threading.Lock()
        _models.add(self)

    @property
    def program(self) -> Program:
        return self._require_open()[0]

    @property
    def graph(self) -> Graph:
        """The graph that runs: simplified, and with its weights as constants."""
        return self.program.graph

    @property
    def plan(self) -> Plan:
        """Each node's backend and method, and why others declined."""
        return self.program.plan

    def __call__(self, *arrays: Any) -> Any:
        """Takes one array for each input, of any batch size. Gives a new array, or a tuple for several outputs."""
        inputs = self.signature.to_graph(arrays)
        with self._lock:
            outputs = self._require_open()[0].run(inputs)
        return self.signature.from_graph(outputs)

    def close(self) -> None:
        """Frees the model's memory now, after any call in progress. Dropping the model does the same."""
        with self._lock:
            loaded, self._loaded = self._loaded, None
            if loaded:
                loaded[0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Model], tuple[()]]:
        return self._require_open()[1], ()

    def _require_open(self) -> tuple[Program, Callable[[], Model]]:
        if loaded := self._loaded:
            return loaded
        raise Error("The model is closed. Load it again.")


_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held a lock at the fork does not exist in the child, and would never release it."""
    for model in _models:
        model._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
