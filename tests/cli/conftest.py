import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import zoo
from tests import tiny
from zoo import graph as g
from zoo.catalogue import plugins
from zoo.cli import main

BOXES = [[2, 2, 12, 12, 0.9, 1, 0], [4, 1, 15, 9, 0.6, 0, 1]]


class Commands:
    """Runs `zoo` in this process, in an empty folder."""

    def __call__(self, line, status=0):
        words = line.split() if isinstance(line, str) else list(map(str, line))
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, line, status=0):
        return json.loads(self(f"{line} --json", status).stdout, parse_constant=pytest.fail)

    def error(self, line, status=1):
        message = self(line, status).stderr
        assert message.count("Error: ") == 1
        return message


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """The catalogue also has "tiny", a classifier of 10, and two models whose answers are fixed."""

    def classifier(size=16):
        graph = tiny.classifier_graph(size)
        rng = np.random.default_rng(0)
        return zoo.Network(graph, {name: rng.normal(0, 0.1, x.shape) for name, x in graph.parameters.items()})

    def answering(answer):
        return lambda: g.Graph(g.input((16, 16, 3)), g.constant([answer]))

    boxes = replace(tiny.RECIPE, output="boxes", fit="stretch", crop=1, labels=("dog", "traffic light"))
    for spec in [
        zoo.ModelSpec("tiny", classifier, tiny.RECIPE),
        zoo.ModelSpec("boxes", answering(BOXES), boxes),
        zoo.ModelSpec("first", answering([0, 9, *np.linspace(1, 0, 999)]), replace(tiny.RECIPE, label_offset=1)),
    ]:
        monkeypatch.setitem(plugins.registry().models.offers, spec.name, [("tests", spec)])
    monkeypatch.chdir(tmp_path)
    tiny.write_photos(tmp_path / "photos", 6)
    return Commands()
