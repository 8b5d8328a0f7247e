"""Decides which backend runs each node, and cuts the graph into regions."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from zoo.backend.interface import Backend, Settings
from zoo.compiler.host import Host
from zoo.errors import Error
from zoo.graph import Graph, Tensor, ops

FALLBACKS = ("neon", "reference")


@dataclass(frozen=True)
class Claim:
    backend: str
    declined: Mapping[str, str]  # why each backend that was asked earlier said no
    as_asked: bool  # false if it went to a fallback, or away from its target hint


class Backends(dict[str, Backend]):
    """One model's backends, each started when it is first asked about a node."""

    def __init__(self, settings: Settings, find: Callable[[str], type[Backend]]) -> None:
        self.settings = settings
        self.reported: set[str] = set()  # what the user has been told, and need not hear at each new size
        self._find = find

    def name_of(self, target: str) -> str:
        """The name of the backend that `target`, which may be an alias, stands for."""
        return self._find(target).name

    def require_known_options(self) -> None:
        """Once every node is claimed, and so every backend that will run has started."""
        if unknown := sorted(set(self.settings.options).difference(*(backend.options for backend in self.values()))):
            problem = f"Neither the model nor {' nor '.join(self)} takes {', '.join(f'{name}=' for name in unknown)}"
            raise Error(f"{problem}: leave it out, or choose a target that takes it.")

    def __missing__(self, name: str) -> Backend:
        kind = Host if name == Host.name else self._find(name)
        options = {key: value for key, value in self.settings.options.items() if key in kind.options}
        return self.setdefault(name, kind(replace(self.settings, options=options)))


def claim(graph: Graph, targets: Sequence[str], backends: Backends) -> dict[Tensor, Claim]:
    """Asks a node's target hint first, then the targets in order, then the fallbacks."""
    claims = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Host):
            claims[node] = Claim(backends[Host.name].name, {}, as_asked=True)
            continue
        hinted = [backends.name_of(node.hints.target)] if node.hints.target else []
        declined: dict[str, str] = {}
        for name in dict.fromkeys([*hinted, *targets, *FALLBACKS]):
            if (reason := ask(backends[name], node)) is None:
                claims[node] = Claim(name, declined, name in (hinted or targets))
                break
            declined[name] = reason
        else:
            raise Error(f"No backend can run layer {node.name!r}: {declined}.")
    return claims


def regions(graph: Graph, claims: Mapping[Tensor, Claim]) -> list[tuple[str, Graph]]:
    """Each run of one backend's nodes, as a graph of its own."""
    runs = [(name, list(run)) for name, run in groupby(graph.nodes, lambda node: claims[node].backend)]
    if len(runs) > len({name for name, _ in runs}):
        # Each run may copy maps off a device. But a node that moves may lose a fusion, so that must save a run.
        runs = min(runs, _gathered(graph, claims), key=len)
    found = []
    for name, run in runs:
        nodes = dict.fromkeys(run)
        inputs = dict.fromkeys(x for node in nodes for x in node.inputs if x.batched and x not in nodes)
        outputs = [x for x in nodes if graph.is_output(x) or any(reader not in nodes for reader in graph.readers[x])]
        found.append((name, Graph(list(inputs), outputs)))
    return found


def _gathered(graph: Graph, claims: Mapping[Tensor, Claim]) -> list[tuple[str, list[Tensor]]]:
    """A node joins its backend's first run that has its inputs ready."""
    runs: list[tuple[str, list[Tensor]]] = []
    run_numbers: dict[str, list[int]] = defaultdict(list)  # by backend
    run_of: dict[Tensor, int] = {}
    for node in graph.nodes:
        name = claims[node].backend
        own = run_numbers[name]
        index = bisect_left(own, max(run_of.get(x, 0) for x in node.inputs))
        if index == len(own):
            own.append(len(runs))
            runs.append((name, []))
        run_of[node] = own[index]
        runs[own[index]][1].append(node)
    return runs


def ask(backend: Backend, node: Tensor) -> str | None:
    if foreign := {x.dtype for x in (node, *node.inputs) if x.batched} - backend.dtypes:
        return f"it has no {min(foreign)}"
    return backend.decline(node)
