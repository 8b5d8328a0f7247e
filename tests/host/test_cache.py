import os
import sys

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


def test_the_limit_can_turn_it_off(monkeypatch):
    cache.store(b"key", b"")
    monkeypatch.setenv("ZOO_CACHE_MB", "0")
    assert cache.find(b"key") is cache.store(b"other", b"") is None
    monkeypatch.setenv("ZOO_CACHE_MB", "2 GB")
    with pytest.raises(zoo.Error, match="whole number of megabytes"):
        cache.find(b"key")


def test_an_edit_changes_a_packages_digest(tmp_path, monkeypatch):
    (tmp_path / "edited" / "inner").mkdir(parents=True)
    (tmp_path / "edited" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    package, digests = __import__("edited"), set()
    for source in ("A = 1", "A = 2"):
        (tmp_path / "edited" / "inner" / "part.py").write_text(source)
        digests.add(cache.code_digest.__wrapped__(package))
    assert len(digests) == 2
