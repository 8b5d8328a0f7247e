"""bench, compare, doctor and check-backend."""

import time

import numpy as np
import pytest

import zoo
from zoo import graph as g
from zoo.backend import Step, fuse
from zoo.catalogue import plugins
from zoo.cli.tools.comparison import compare
from zoo_reference import Reference
from zoo_reference.interpreter import Interpreter


def faulty(fault):
    """A backend that fuses, and passes each output through `fault(region, tensor, values)`."""

    class Fused(Interpreter):
        def run(self, inputs):
            return [fault(self.region, *pair) for pair in zip(self.region.outputs, super().run(inputs), strict=True)]

    class Faulty(Reference):
        name = "faulty"

        def compile(self, region):
            executable = Fused(region)
            executable.steps = [Step(group.nodes, "fused") for group in fuse(region, lambda node: node.multiplies)]
            return executable

    return Faulty


@pytest.mark.parametrize("flags", ["", "photos/0000.jpg", "--type bf16", "--type int8 --calibration photos"])
def test_neon_agrees_with_reference(cli, flags):
    assert "Every step agrees" in cli(f"compare tiny --target neon {flags}").stdout


@pytest.mark.parametrize(("change", "error"), [(1.001, pytest.approx(0.001, rel=0.01)), (np.nan, None)])
def test_compare_names_the_first_fused_step_that_departs(cli, install, change, error):
    install(faulty(lambda region, x, values: values * np.float32(change) if x.op.kind == "unary" else values))
    first = cli.json("compare tiny --target faulty", status=1)["first_departure"]
    assert (first["layer"], first["operators"], first["error"]) == ("conv", "conv+relu", error)
    assert "'conv' (conv+relu, by fused on faulty)" in cli.error("compare tiny --target faulty --layers")


def test_compare_finds_a_fault_that_its_extra_outputs_hide(cli, install):
    install(faulty(lambda region, x, values: values + (len(region.outputs) == 1)))
    assert cli.json("compare tiny --target faulty", status=1)["first_departure"]["method"] == "the whole model"


def test_a_target_hint_cannot_make_a_backend_its_own_reference(install):
    install(faulty(lambda region, x, values: values * 2))
    with g.hints(target="faulty"):
        y = g.sigmoid(x := g.input((4,)))
    step, _ = compare(zoo.load(g.Graph(x, y), "reference"), ["reference"], [np.ones((1, 4), np.float32)])
    assert (step.backend, step.error) == ("faulty", 1)


def test_check_backend(cli, install):
    assert cli.json("check-backend reference --family softmax --quick")["claimed"] > 0
    install(faulty(lambda region, x, values: values * 2))
    assert cli.json("check-backend faulty --family softmax --type F32 --quick", status=1)["wrong"] > 0


def test_bench_times_calls_on_different_photos(cli, install):
    seen = set()

    def slowly(region, x, values):
        seen.add(values.tobytes())
        time.sleep(0.002)
        return values

    install(faulty(slowly))
    found = cli.json("bench tiny --target faulty --photos photos --batch 6 --seconds 0")
    assert (len(seen), found["calls"], found["inputs"]) == (6, 3, "photos")
    assert 12 <= found["p10_ms"] <= found["median_ms"] <= found["p90_ms"]


def test_bench_lists_steps(cli):
    steps = cli.json("bench tiny --target reference --layers --seconds 0")["steps"]
    assert sum(step["share"] for step in steps) == pytest.approx(1)
    assert steps[0]["gflops"] * steps[0]["ms"] * 1e6 == pytest.approx(2 * 8 * 8 * 8 * 27)
    assert "GFLOP/s" in cli("bench tiny --layers --seconds 0").stdout


def test_doctor_says_why_something_is_unavailable(cli, install, monkeypatch):
    class Driverless(Reference):
        name = "driverless"

        def __init__(self, settings):
            raise zoo.Error("Install the driver.")

    install(Driverless)
    monkeypatch.setitem(plugins.registry().failures, "broken", "It raised on import.")
    monkeypatch.setenv("ZOO_MIRROR", "http://user:secret@127.0.0.1:9")
    found = cli.json("doctor")
    assert {"name": "driverless", "available": False, "details": ["Install the driver."]} in found["backends"]
    assert next(finding for finding in found["backends"] if finding["name"] == "neon")["available"]
    printed = cli("doctor").stdout
    assert "unavailable: It raised on import." in printed
    assert "secret" not in printed
