"""Packages that are broken, or that clash, found through real entry points."""

import sys

import pytest

import zoo
from zoo.catalogue import plugins
from zoo.graph import Graph, input, relu
from zoo.resolving import find_model

BACKEND = """
import zoo
from zoo_reference import Reference

class Mine(Reference):
    name = "mine"
    api_version = {version}

@zoo.hookimpl
def {hook}():
    return [Mine]
"""

OTHERS = """
import zoo
from zoo.graph import Graph, input, relu
from zoo_reference import Reference

x = input((3,))

@zoo.hookimpl
def zoo_backends():
    return [type("Mine", (Reference,), dict(name="mine", aliases=("cl",)))]

@zoo.hookimpl
def zoo_models():
    return [zoo.ModelSpec("resnet50.mine", lambda: Graph(x, relu(x)))]

@zoo.hookimpl
def zoo_importers():
    return [zoo.Importer("NET", lambda path: zoo.Network(Graph(x, relu(x))))]
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    modules = []

    def package(name, source=BACKEND, version=1, hook="zoo_backends"):
        modules.append(module := name.replace("-", "_"))
        (tmp_path / f"{module}.py").write_text(source.format(version=version, hook=hook))
        (record := tmp_path / f"{module}-1.0.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(f"[zoo]\nmine = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        plugins.registry.cache_clear()

    yield package
    plugins.registry.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)


def load(target):
    x = input((3,))
    return zoo.load(Graph(x, relu(x)), target)


def test_an_installed_backend_is_found(package):
    package("zoo-first")
    assert list(load("mine").plan.backends) == ["mine"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"source": "import no_such_driver"}, "no_such_driver"),
        ({"source": "raise SystemExit('no licence')"}, "no licence"),
        ({"hook": "zoo_backend"}, "unknown hook 'zoo_backend'"),
        ({"source": BACKEND.replace("@zoo.hookimpl", "")}, "no function marked @zoo.hookimpl"),
        ({"source": BACKEND.replace("[Mine]", "[Mine(None)]")}, "gave a Mine"),
        ({"source": BACKEND.replace("(Reference)", "")}, "must derive from zoo.backend.Backend"),
        ({"source": BACKEND.replace("zoo_reference import", "zoo.backend import Backend as")}, "compile and decline"),
        ({"hook": "zoo_models"}, "must give a list of ModelSpec"),
        ({"version": 2}, "API 2, and this zoo has 1"),
    ],
)
def test_a_broken_plugin_breaks_only_itself(package, fault, cause):
    package("zoo-first", **fault)
    assert cause in zoo.list_backends()["mine"]
    assert list(load("reference").plan.backends) == ["reference"]
    with pytest.raises(zoo.Error, match=f"zoo-first.*{cause}"):
        load("mine")


def test_a_name_that_two_packages_claim_names_both(package):
    package("zoo-first")
    package("zoo-second")
    with pytest.raises(zoo.Error, match=r"(?=.*zoo-first)(?=.*zoo-second)"):
        load("mine")


def test_a_plugin_adds_names_but_takes_none_over(package, tmp_path):
    package("a-plugin", OTHERS)
    assert (find_model("resnet50").name, plugins.backend("cl").name) == ("resnet50.a1_in1k", "opencl")
    (tmp_path / "model.net").touch()
    for model in ("resnet50.mine", tmp_path / "model.net"):
        assert list(zoo.load(model, "Mine").plan.backends) == ["mine"]
