import errno
import hashlib
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import zoo
from scripts import download_weights
from tests.loopback import Server, tiny_graph, tiny_weights
from zoo.catalogue import store
from zoo.catalogue.pytorch import pytorch_name
from zoo.models import unit_names
from zoo.resolving import find_model
from zoo.weights.folder import write_folder
from zoo.weights.seeded import random_weights

X = np.random.default_rng(0).standard_normal((1, 6, 6, 3), np.float32)


def assert_loads():
    expected = zoo.load(tiny_graph(), "reference", weights=tiny_weights())(X)
    assert np.array_equal(zoo.load("tiny", "reference")(X), expected)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def mirror(spec, tmp_path, monkeypatch):
    """A mirror of "tiny". Calling it with other weights makes it hold those."""
    with Server() as server:

        def hold(weights):
            write_folder(folder := tmp_path / "mirrored", weights.items())
            server.files = {f"/copy/{spec.name}/{path.name}": path.read_bytes() for path in folder.iterdir()}
            return server

        monkeypatch.setenv("ZOO_MIRROR", f"{server.url}/copy/")
        yield hold


def test_weights_are_fetched_once_and_stored_as_npy(spec, server, home):
    assert_loads()
    assert_loads()
    assert len(server.requests) == 1
    folder = home / "weights" / "tiny.test"
    np.testing.assert_equal({path.stem: np.load(path) for path in folder.glob("*.npy")}, tiny_weights())
    assert not list(home.rglob("*.partial"))


def test_a_mirror_gives_the_npy_files_and_the_publisher_is_not_asked(mirror, server):
    paths = mirror(tiny_weights()).requests
    assert_loads()
    assert sum(path.endswith(".npy") for path, _ in paths) == 4
    assert not server.requests


def test_a_self_consistent_mirror_of_other_weights_is_refused(spec, mirror, home):
    mirror(tiny_weights(seed=1))
    with pytest.raises(zoo.Error, match="holds other weights"):
        store.fetch(spec)
    assert not list(home.rglob("*.npy"))
    mirror(tiny_weights())
    assert_loads()


def test_without_a_pinned_digest_a_mirror_is_held_to_its_manifest(spec, mirror):
    spec = replace(spec, published=replace(spec.published, digest=None))
    files = mirror(tiny_weights()).files
    path = "/copy/tiny.test/first_weights.npy"
    files[path] = files[path][:-4] + bytes(4)
    with pytest.raises(zoo.Error, match="has SHA-256"):
        store.fetch(spec)
    assert not store.folder_of(spec).exists()


@pytest.mark.parametrize("name", ["../../../outside.npy", "{tmp}/outside.npy", "extra.npy"])
def test_a_mirrors_manifest_cannot_name_other_files(spec, mirror, tmp_path, name):
    server = mirror(tiny_weights())
    manifest = json.loads(server.files["/copy/tiny.test/manifest.json"])
    manifest["files"][name.format(tmp=tmp_path)] = "0" * 64
    server.files["/copy/tiny.test/manifest.json"] = json.dumps(manifest).encode()
    with pytest.raises(zoo.Error, match="holds another model"):
        store.fetch(spec)
    assert len(server.requests) == 1
    assert not list(tmp_path.rglob("outside.npy"))


def test_a_mirror_cannot_fill_the_disk(spec, mirror):
    mirror(tiny_weights() | {"first_biases": np.zeros(10**6, "f4")})
    with pytest.raises(zoo.Error, match="larger than it should be"):
        store.fetch(spec)


def test_a_mirrors_password_stays_out_of_messages(spec, server, monkeypatch):
    monkeypatch.setenv("ZOO_MIRROR", server.url.replace("//", "//me:secret@"))
    with pytest.raises(zoo.Error, match="404") as caught:
        store.fetch(spec)
    assert "secret" not in str(caught.value)


def test_offline_with_a_cold_cache_gives_the_fetch_command(spec, server, monkeypatch):
    monkeypatch.setenv("ZOO_OFFLINE", "1")
    with pytest.raises(zoo.Error, match=r"zoo fetch tiny\.test"):
        assert_loads()
    assert not server.requests


@pytest.mark.parametrize("offline", ["0", "1"])
def test_a_copied_read_only_cache_loads_with_no_connection_lock_or_write(spec, tmp_path, monkeypatch, offline):
    board = tmp_path / "board"
    shutil.copytree(store.fetch(spec), board / "weights" / spec.name)
    for path in snapshot(board):
        path.chmod(0o555)
    before = snapshot(board)  # root may write anyway, so we also look for changes
    monkeypatch.setenv("ZOO_HOME", str(board))
    monkeypatch.setenv("ZOO_OFFLINE", offline)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("tried to connect"))
    assert_loads()
    store.fetch(spec)
    assert snapshot(board) == before


def test_one_flipped_bit_is_an_error_and_fetch_repairs_it(spec):
    path = store.fetch(spec) / "second_weights.npy"
    contents = bytearray(path.read_bytes())
    contents[1000] ^= 1
    path.write_bytes(contents)
    with pytest.raises(zoo.Error, match=r"second_weights\.npy' is damaged.*zoo fetch tiny\.test"):
        assert_loads()
    store.fetch(spec)
    assert_loads()


def test_a_folder_without_a_manifest_is_neither_trusted_nor_lost(spec, home):
    (store.fetch(spec) / "manifest.json").unlink()
    with pytest.raises(zoo.Error, match=r"no manifest\.json"):
        assert_loads()
    with pytest.warns(zoo.Notice, match="was moved"):
        store.fetch(spec)
    assert_loads()
    assert len(list(home.rglob("first_weights.npy"))) == 2


def test_a_later_releases_folder_is_left_alone(spec):
    (store.fetch(spec) / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(zoo.Error, match="Upgrade zoo"):
        store.fetch(spec)


@pytest.mark.parametrize("writes", [0, 3])
def test_a_full_disk_names_the_folder_and_the_bytes_and_keeps_good_files(spec, home, monkeypatch, writes):
    other = replace(spec, name="other.test")
    store.fetch(other)
    allowed = iter(range(writes))

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(zoo.Error, match=f"No space left.*needs {2 * spec.published.size:,} bytes") as caught:
            store.fetch(spec)
    assert repr(str(home / "weights")).strip("'") in str(caught.value)
    assert not store.folder_of(spec).exists()
    store.verify(other)
    assert_loads()


def _fetch_together(spec, barrier):
    barrier.wait()
    store.fetch(spec)


def test_two_processes_share_one_transfer(spec, server):
    server.faults = [lambda handler: time.sleep(0.5) or handler.serve()]
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    children = [context.Process(target=_fetch_together, args=(spec, barrier)) for _ in range(2)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
    assert len(server.requests) == 1
    assert_loads()


def test_the_downloader_survives_being_killed():
    command = [sys.executable, "-m", "tests.soak.killing", "--kills=6"]
    soak = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert "All 6 kills were recovered from" in soak.stdout, soak.stderr


def test_the_script_fetches_to_a_destination_and_verifies(spec, tmp_path):
    def script(*arguments):
        return CliRunner().invoke(download_weights.main, ["--destination", tmp_path / "copy", *arguments])

    assert script("tiny", "--verify").exit_code == 1
    assert script("mobilenet_bench", "tiny").exit_code == 1  # the first has no weights, and the second is still fetched
    assert script("tiny", "--verify").exit_code == 0
    write_folder(tmp_path / "copy" / spec.name, tiny_weights(seed=1).items())
    assert "holds other weights" in script("tiny", "--verify").output


def test_yolo_fastests_real_file_meets_its_pins(data, server):
    spec = find_model("yolo_fastest")
    server.files["/xl.weights"] = (data / "darknet" / "yolo-fastest-1.1-xl.weights").read_bytes()
    spec = replace(spec, published=replace(spec.published, url=f"{server.url}/xl.weights"))
    assert spec.published.digest
    assert len(list(store.fetch(spec).glob("*.npy"))) == len(spec.network().graph.parameters)
    store.verify(spec)


@pytest.mark.parametrize("name", ["mobilenet_v1", "yolov3_tiny"])
def test_an_untried_source_installs_from_a_file_of_its_format(name, server, register, tmp_path):
    spec, generator = find_model(name), np.random.default_rng(0)
    if spec.published.url.endswith(".weights"):
        values = generator.random(spec.published.size // 4 - 5, np.float32) / 100
        checkpoint = np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.tobytes()
    else:
        weights = random_weights(spec.network().graph)
        checkpoint = safetensors.numpy.save(
            {pytorch_name(key, unit_names.MOBILENET_V1): x.read() for key, x in weights.items()}
        )
    (tmp_path / "checkpoint").write_bytes(server.files.setdefault("/checkpoint", checkpoint))
    pins = {
        "url": f"{server.url}/checkpoint",
        "size": len(checkpoint),
        "sha256": hashlib.sha256(checkpoint).hexdigest(),
    }
    register(replace(spec, published=replace(spec.published, **pins)))
    x = generator.standard_normal((1, 32, 32, 3), np.float32)
    fetched, direct = (
        zoo.load(name, "reference", weights=path, size=32)(x) for path in (None, tmp_path / "checkpoint")
    )
    assert np.array_equal(fetched, direct)


def test_options_that_the_published_weights_do_not_suit_are_refused_before_any_download(monkeypatch):
    monkeypatch.setenv("ZOO_OFFLINE", "1")
    with pytest.raises(zoo.Error, match="are for classes=80, and do not suit classes=3"):
        zoo.load("yolov3_tiny", "reference", classes=3)


def test_each_address_is_tried_and_the_last_error_says_how_to_give_the_file(spec, server, register):
    server.files["/page"] = b"<!DOCTYPE html><html>Moved</html>"
    broken = replace(spec.published, url=f"{server.url}/page", other_urls=(f"{server.url}/gone",))
    with pytest.raises(zoo.Error, match=rf"(?s)page gives a web page.*gone.*404.*{broken.sha256}.*weights="):
        store.fetch(replace(spec, published=broken))
    register(replace(spec, published=replace(broken, other_urls=(*broken.other_urls, spec.published.url))))
    assert_loads()
