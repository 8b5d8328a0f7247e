"""hf-hub: names, against a Hub on loopback."""

import hashlib
import json

import pytest
from huggingface_hub import constants

import zoo
from tests.loopback import Handler, Server
from tests.models.checkpoints import config, write
from zoo.resolving import resolve

COMMIT = "c" * 40


class Hub(Handler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.server.requests.append((self.path, None))
        body = self.server.files.get(self.path)
        if body is None:
            code = "EntryNotFound" if self.path.startswith("/me/pets/") else "RepoNotFound"
            return self.answer(404, headers={"X-Error-Code": code, "X-Repo-Commit": COMMIT})
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": COMMIT, "Content-Length": str(len(body))}
        return self.answer(200, body if self.command == "GET" else b"", headers)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It has "me/pets", whose weights are found only by their commit."""
    folder = write(tmp_path / "pets", config("mobilenetv3_small_050", label_names=list("abcde")))
    with Server(handler=Hub) as server:
        server.files[f"/me/pets/resolve/{COMMIT}/model.safetensors"] = (folder / "model.safetensors").read_bytes()
        server.files["/me/pets/resolve/main/config.json"] = (folder / "config.json").read_bytes()
        server.files["/me/pets/resolve/v2/config.json"] = (folder / "config.json").read_bytes().replace(b'"a"', b'"z"')
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        # As in a program that imported the library before us, with its defaults.
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "AGENT_HARNESSES_PATH", str(tmp_path / "harnesses.json"), raising=False)
        monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
        monkeypatch.delenv("ZOO_OFFLINE", raising=False)
        yield server


def test_only_the_files_are_asked_for(hub):
    zoo.load("hf-hub:me/pets", "reference")
    assert constants.HF_HUB_DISABLE_TELEMETRY
    assert {path.rpartition("/")[2] for path, _ in hub.requests} == {"config.json", "model.safetensors"}


@pytest.mark.parametrize("telemetry", [False, True])
def test_a_name_is_fetched_once_and_then_works_offline(hub, monkeypatch, telemetry):
    if telemetry:
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "0")
    monkeypatch.setenv("ZOO_OFFLINE", "1")
    with pytest.raises(zoo.Error, match="ZOO_OFFLINE forbids"):
        zoo.load("hf-hub:me/pets", "reference")
    assert not hub.requests
    monkeypatch.delenv("ZOO_OFFLINE")
    model = zoo.load("hf-hub:me/pets", "reference")
    hub.requests.clear()
    monkeypatch.setenv("ZOO_OFFLINE", "1")
    assert model.reload().recipe.labels == tuple("abcde")
    assert not hub.requests


def test_a_revision_is_honoured_and_resolving_fetches_no_weights(hub):
    assert resolve("hf-hub:me/pets@v2")[0].recipe.labels == tuple("zbcde")
    assert not [path for path, _ in hub.requests if "safetensors" in path]


def test_a_repository_without_safetensors_is_refused_with_the_line_that_converts_it(hub):
    del hub.files[f"/me/pets/resolve/{COMMIT}/model.safetensors"]
    with pytest.raises(zoo.Error, match=r"save_for_hf\(timm.create_model\('hf-hub:me/pets'"):
        zoo.load("hf-hub:me/pets", "reference")


def test_clip_weights_that_were_trained_with_another_activation_say_so(hub):
    fields = config("vit_xsmall_patch16_clip_224", 512, pretrained={"notes": ["natively QuickGELU"]})
    hub.files["/me/pets/resolve/main/config.json"] = json.dumps(fields).encode()
    with pytest.warns(zoo.Notice, match="_clip_quickgelu"):
        resolve("hf-hub:me/pets")


@pytest.mark.parametrize(("name", "message"), [("me/cats", "Cannot fetch.*404.*HF_TOKEN"), ("a/b/c", "OWNER/NAME")])
def test_a_wrong_name_is_reported(hub, name, message):
    with pytest.raises(zoo.Error, match=message):
        resolve(f"hf-hub:{name}")
