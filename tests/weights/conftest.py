import os

import pytest

import zoo
from tests.loopback import Server, publish
from zoo.catalogue import plugins
from zoo.weights import download

SETTINGS = ("HF_ENDPOINT", "SSL_CERT_FILE", "ZOO_MIRROR", "ZOO_OFFLINE")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty ZOO_HOME, with none of the user's network settings."""
    for name in os.environ.copy():
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name in SETTINGS:
            monkeypatch.delenv(name)
    monkeypatch.setenv("ZOO_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(download, "FIRST_PAUSE", 0.001)
    return tmp_path / "home"


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def register(monkeypatch):
    """Adds a model to the catalogue for one test."""

    def add(spec: zoo.ModelSpec):
        monkeypatch.setitem(plugins.registry().models.offers, spec.name, [("tests", spec)])
        return spec

    return add


@pytest.fixture
def spec(server, register):
    """The model "tiny", published on `server`."""
    return register(publish(server))
