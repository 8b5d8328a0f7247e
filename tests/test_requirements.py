"""What pyproject.toml lets pip install must work."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


@pytest.mark.parametrize(("name", "too_old"), [("pyopencl", "2026.1.3"), ("llvmlite", "0.40"), ("ray", "2.0")])
def test_releases_that_fail_are_ruled_out(name, too_old):
    (requirement,) = (x for x in map(Requirement, PROJECT["dependencies"] + EXTRAS["ray"]) if x.name == name)
    assert too_old not in requirement.specifier


@pytest.mark.parametrize(
    ("system", "machine", "has_wheel"),
    [("linux", "x86_64", True), ("linux", "aarch64", False), ("darwin", "arm64", False), ("win32", "AMD64", False)],
)
def test_pocl_is_asked_for_only_where_it_has_a_wheel(system, machine, has_wheel):
    (pocl,) = map(Requirement, EXTRAS["pocl"])
    assert pocl.marker.evaluate({"sys_platform": system, "platform_machine": machine}) == has_wheel
