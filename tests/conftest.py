import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import zoo
from zoo import graph
from zoo.catalogue import plugins
from zoo_neon import caches

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
caches.CACHES = caches.Caches()  # before the planner is imported, so that plans do not differ between machines

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def unavailable(reason):
    """Skips the test, except in CI, where everything must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@cache
def _opencl_problem():
    x = graph.input([1])
    try:
        zoo.load(graph.Graph(x, graph.relu(x)), target="opencl").close()
    except zoo.Error as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")
    if "opencl" in item.nodeid and (problem := _opencl_problem()):
        unavailable(f"needs a working OpenCL device: {problem}")


@pytest.fixture(scope="session")
def data():
    """The folder of real photos and models that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        unavailable("needs the photos and models in ../shared/data")
    return folder


@pytest.fixture
def install(monkeypatch):
    """Registers backend classes for the length of one test."""

    def install(*backends):
        for backend in backends:
            monkeypatch.setitem(plugins.registry().backends.offers, backend.name, [("tests", backend)])

    return install


@pytest.fixture(scope="session")
def namespaces():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rnm", "true"], capture_output=True).returncode:
        unavailable("needs Linux user namespaces")
