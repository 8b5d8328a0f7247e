"""Kills the downloader at seeded points. What it leaves must never load wrongly, and the next run must complete."""

import multiprocessing
import os
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from itertools import count, cycle
from types import FrameType
from typing import Any

import click
import numpy as np

import zoo
from tests.loopback import Server, publish, tiny_weights
from zoo.catalogue import store
from zoo.weights import download, folder
from zoo.weights.binding import bind

Line = tuple[str, int]
SCENARIOS = ("publisher", "mirror", "repair")
_WATCHED = {module.__file__ for module in (download, folder, store)}

KILLED = 137


def fetch_traced(spec: zoo.ModelSpec, on_line: Callable[[Line], None]) -> None:
    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code.co_filename not in _WATCHED:
            return None
        if event == "line":
            on_line((frame.f_code.co_filename, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        store.fetch(spec)
    finally:
        sys.settrace(None)


def fetch_until_killed(spec: zoo.ModelSpec, line: Line, visit: int) -> None:
    visits = count(1)

    def on_line(reached: Line) -> None:
        if reached == line and next(visits) == visit:
            os._exit(KILLED)  # with no cleaning up, as SIGKILL would, which Windows lacks

    fetch_traced(spec, on_line)


def stage(scenario: str, spec: zoo.ModelSpec, server: Server, scratch: str) -> None:
    """Points the environment at a new home, in the state that `scenario` starts from."""
    os.environ |= {"ZOO_HOME": tempfile.mkdtemp(dir=scratch), "ZOO_MIRROR": server.url if scenario == "mirror" else ""}
    if scenario == "repair":
        path = store.fetch(spec) / "second_weights.npy"
        path.write_bytes(path.read_bytes()[:-4] + bytes(4))


def loads(spec: zoo.ModelSpec) -> bool:
    """Whether what is installed loads. If it does, its values must be the published ones."""
    if not store.folder_of(spec).exists():
        return False
    expected = tiny_weights()
    try:
        graph = bind(spec.network().graph, lambda graph: store.read_published(spec, {}, graph))
        found = {x.name: x.read() for x in graph.tensors if x.name in expected}
    except zoo.Error:
        return False
    np.testing.assert_equal(found, expected)
    return True


def soak(kills: int, seed: int) -> Counter[str]:
    chance, outcomes = random.Random(seed), Counter[str]()
    os.environ |= {"ZOO_OFFLINE": "0", "no_proxy": "127.0.0.1"}
    with Server() as server, tempfile.TemporaryDirectory() as scratch:
        spec = publish(server)
        stage("publisher", spec, server, scratch)
        server.files |= {f"/{spec.name}/{path.name}": path.read_bytes() for path in store.fetch(spec).iterdir()}
        lines: dict[str, list[Line]] = {scenario: [] for scenario in SCENARIOS}
        for scenario, reached in lines.items():
            stage(scenario, spec, server, scratch)
            fetch_traced(spec, reached.append)

        for kill, scenario in zip(range(kills), cycle(SCENARIOS)):
            stage(scenario, spec, server, scratch)
            # Every other kill falls among the last few lines, which put the folder in place.
            line = chance.choice(list(dict.fromkeys(lines[scenario]))[-8 if kill % 2 else 0 :])
            point = line, chance.randint(1, lines[scenario].count(line))
            child = multiprocessing.get_context("spawn").Process(target=fetch_until_killed, args=(spec, *point))
            child.start()
            child.join()
            assert child.exitcode == KILLED, f"{scenario}: not killed at {point}"
            state = "whole" if loads(spec) else "refused" if store.folder_of(spec).exists() else "absent"
            assert state != "refused" or scenario == "repair", f"{scenario}: {point} left a bad folder"
            store.fetch(spec)
            assert loads(spec), f"{scenario}: no recovery from {point}"
            outcomes[f"{scenario}, then {state}"] += 1
    return outcomes


@click.command(help=__doc__)
@click.option("--kills", default=50, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, seed: int) -> None:
    for outcome, times in sorted(soak(kills, seed).items()):
        click.echo(f"{times:4}  {outcome}")
    click.echo(f"All {kills} kills were recovered from.")


if __name__ == "__main__":
    main()
