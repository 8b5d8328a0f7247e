import os
import pickle

import numpy as np
import pytest

import zoo
from zoo.host import pinning

CONTENTS = np.random.default_rng(0).bytes(200_003)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "weights").write_bytes(CONTENTS)
    return tmp_path / "weights"


def rename_over(path):
    path.with_name("new").write_bytes(CONTENTS[::-1])
    path.with_name("new").replace(path)


def rewrite_keeping_the_time(path):
    before = path.stat()
    path.write_bytes(CONTENTS[:70_000] + bytes(1) + CONTENTS[70_001:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(("offset", "size"), [(0, 0), (0, 200_003), (65_535, 2), (65_536, 65_536), (199_999, 4)])
def test_spans_are_the_files(path, offset, size):
    file = pickle.loads(pickle.dumps(zoo.PinnedFile(path)))
    assert file.read(offset, size) == CONTENTS[offset : offset + size]
    assert file.array(offset, "<u2", [size // 2]).tobytes() == CONTENTS[offset : offset + size // 2 * 2]


@pytest.mark.parametrize(("offset", "size"), [(-1, 4), (200_000, 4), (0, 2**60), (8, -4)])
def test_a_span_outside_the_file_is_refused(path, offset, size):
    with pytest.raises(zoo.Error, match="truncated or damaged"):
        zoo.PinnedFile(path).array(offset, "u1", [size])


@pytest.mark.parametrize("change", [rename_over, rewrite_keeping_the_time, os.unlink, lambda p: os.truncate(p, 69_000)])
def test_a_changed_file_is_an_error(path, change):
    file = zoo.PinnedFile(path)
    change(path)
    with pytest.raises(zoo.Error, match=r"has changed|must stay in place"):
        file.read(69_990, 20)


@pytest.mark.posix
def test_a_change_while_it_is_hashed_is_an_error(path, monkeypatch):
    hash_block = pinning.xxh3_128_digest
    monkeypatch.setattr(pinning, "xxh3_128_digest", lambda block: rename_over(path) or hash_block(block))
    os.link(path, path.with_name("kept"))  # so that no later file gets its inode
    with pytest.raises(zoo.Error, match="has changed"):
        zoo.PinnedFile(path)


def test_the_digest_is_of_the_contents_alone(path):
    file = zoo.PinnedFile(path)
    path.with_name("copy").write_bytes(CONTENTS)
    path.with_name("copy").replace(path)
    assert file.read() == CONTENTS
    assert zoo.PinnedFile(path).digest == file.digest
    rewrite_keeping_the_time(path)
    assert zoo.PinnedFile(path).digest != file.digest


def test_only_a_regular_file_is_pinned(tmp_path):
    with pytest.raises(zoo.Error, match="no regular file"):
        zoo.PinnedFile(tmp_path)
