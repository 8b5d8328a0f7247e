import os
import sys
import time
import zipfile
from functools import partial

import numpy as np
import pytest

import zoo
from zoo.host import cache

VALUES = np.arange(100_000, dtype=np.float32)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("ZOO_CACHE_MB", raising=False)


def test_an_entry_comes_back_mapped_and_read_only():
    assert cache.find(b"key") is None
    cache.store(b"key", b"header", [VALUES[:10], VALUES[10:]])
    header, data = cache.find(b"key")
    assert (header, data.flags.writeable, data.ctypes.data % 4096) == (b"header", False, 0)
    np.testing.assert_array_equal(data.view(np.float32), VALUES)


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[:5],
        lambda good: good[:-1],
        lambda good: good + b"\0",
        lambda good: bytes(len(good)),
        lambda good: good[:999] + b"\x55" + good[1000:],
        lambda good: good[:-26] + b"\x55" + good[-25:],
        lambda good: good[:-20] + b"\x55" + good[-19:],
    ],
)
def test_damage_is_a_miss_that_the_next_store_repairs(damage):
    cache.store(b"key", b"header", [VALUES])
    (path,) = cache.folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.find(b"key") is None
    assert cache.store(b"key", b"header", [VALUES]).header == b"header"


def test_an_entry_under_another_name_is_a_miss():
    cache.store(b"key", b"header")
    (cache.folder() / b"key".hex()).rename(cache.folder() / b"other".hex())
    assert cache.find(b"other") is None


def test_the_least_recently_used_is_dropped(monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_MB", "1")
    for age, key in enumerate([b"a", b"b"]):
        cache.store(key, b"", [VALUES])
        os.utime(cache.folder() / key.hex(), (age, age))
    cache.find(b"a")
    cache.store(b"c", b"", [VALUES])
    assert [key for key in (b"a", b"b", b"c") if cache.find(key)] == [b"a", b"c"]
    assert cache.store(b"huge", b"", [VALUES] * 3) is None
    assert cache.find(b"a")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no mapped file")
def test_a_mapped_entry_outlives_its_file():
    data = cache.store(b"key", b"", [VALUES]).data
    cache.store(b"key", b"", [-VALUES])
    (cache.folder() / b"key".hex()).unlink()
    np.testing.assert_array_equal(data.view(np.float32), VALUES)


def test_what_a_killed_writer_left_is_cleared():
    left = cache.folder() / ".zoo-left"
    left.mkdir(parents=True)
    (left / "entry").write_bytes(b"half")
    os.utime(left, (0, 0))
    cache.store(b"key", b"")
    assert not left.exists()


def test_a_cache_that_cannot_be_written_is_harmless(tmp_path):
    (tmp_path / "home").write_text("a file")
    assert cache.store(b"key", b"", [VALUES]) is None


def test_a_store_that_fails_never_gives_another_writers_entry(monkeypatch):
    """Its caller knows its own arrays by their offsets, which may lie otherwise in that entry."""

    def full_disk(path):
        raise zoo.Error("No space left on device")

    cache.store(b"key", b"theirs", [VALUES[::-1].copy()])
    monkeypatch.setattr(cache, "write_whole", full_disk)
    assert cache.store(b"key", b"ours", [VALUES]) is None


def test_the_limit_can_turn_it_off(monkeypatch):
    cache.store(b"key", b"")
    monkeypatch.setenv("ZOO_CACHE_MB", "0")
    assert cache.find(b"key") is cache.store(b"other", b"") is None
    monkeypatch.setenv("ZOO_CACHE_MB", "2 GB")
    with pytest.raises(zoo.Error, match="whole number of megabytes"):
        cache.find(b"key")


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "edited" / "inner").mkdir(parents=True)
    (tmp_path / "edited" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("edited")
    del sys.modules["edited"]


def digest_in_a_new_process(package, monkeypatch):
    monkeypatch.setattr(cache, "_IMPORTED_AT", time.time())
    return cache.code_digest.__wrapped__(package)


def test_an_edit_changes_a_packages_digest(package, tmp_path, monkeypatch):
    digests = []
    for source in ("A = 1", "A = 2", "A = 1"):
        (tmp_path / "edited" / "inner" / "part.py").write_text(source)
        digests.append(digest_in_a_new_process(package, monkeypatch))
    assert digests[0] == digests[2] != digests[1]


def test_code_that_is_upgraded_under_a_running_process_is_not_taken_for_the_new(package, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_IMPORTED_AT", time.time() - 60)
    (tmp_path / "edited" / "__init__.py").write_text("A = 2")
    assert cache.code_digest.__wrapped__(package) != digest_in_a_new_process(package, monkeypatch)


def test_zipped_packages_do_not_share_a_digest(tmp_path, monkeypatch):
    digests = set()
    for version in "12":
        with zipfile.ZipFile(tmp_path / f"{version}.zip", "w") as archive:
            archive.writestr("zipped/__init__.py", f"A = {version}")
        monkeypatch.syspath_prepend(tmp_path / f"{version}.zip")
        digests.add(digest_in_a_new_process(__import__("zipped"), monkeypatch))
        del sys.modules["zipped"]
    assert len(digests) == 2


def test_a_partial_function_belongs_to_the_package_that_wrote_it():
    assert cache.package_of(partial(zoo.load, target="neon")) is zoo
