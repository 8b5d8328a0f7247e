import os
import stat
import subprocess
import sys

import pytest

import zoo
from zoo.host.files import write_whole


def write(path, text="new"):
    with write_whole(path) as staged:
        staged.write_text(text)


def test_nothing_shows_until_the_end_or_after_an_interrupt(tmp_path):
    write(path := tmp_path / "made" / "file", "old")
    with pytest.raises(KeyboardInterrupt), write_whole(path) as staged:
        staged.write_text("new")
        assert path.read_text() == "old"
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("file", "old")]


@pytest.mark.posix
def test_a_link_and_the_permissions_stay(tmp_path):
    write(path := tmp_path / "file", "old")
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o600)
    (tmp_path / "link.png").symlink_to("file")
    with write_whole(tmp_path / "link.png") as staged:
        staged.write_text(staged.suffix)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (".png", 0o600)
    assert (tmp_path / "link.png").is_symlink()


def test_a_read_only_file_is_kept(tmp_path, monkeypatch):
    write(path := tmp_path / "file", "old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # the tests may run as root, who can write anything
    with pytest.raises(zoo.Error, match="Permission denied"):
        write(path)
    assert path.read_text() == "old"


def test_a_folder_replaces_only_an_empty_one(tmp_path):
    def fill(text):
        with write_whole(tmp_path / "folder") as staged:
            staged.mkdir()
            (staged / "inside").write_text(text)
            staged.with_name("beside").write_text(text)

    (tmp_path / "folder").mkdir()
    fill("old")
    with pytest.raises(zoo.Error, match="not empty"):
        fill("new")
    with pytest.raises(zoo.Error, match="Is a directory"):
        write(tmp_path / "folder")
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["old", "old"]


@pytest.mark.posix
def test_a_pipe_is_written_directly(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:  # noqa: PTH123
        write(pipe)
        assert reader.read() == "new"


@pytest.mark.posix
def test_a_good_file_survives_an_export_to_a_full_disk(tmp_path, namespaces):
    export = f"{sys.executable} -m zoo export mobilenet_v1 out.onnx --weights random --width 0.25"
    script = f'mount -t tmpfs -o size=64k none "$0" && cd "$0" && echo good > out.onnx; {export}; ls -A; cat out.onnx'
    run = subprocess.run(["unshare", "-rnm", "sh", "-c", script, tmp_path], capture_output=True, text=True)
    assert "Cannot write 'out.onnx': No space left" in run.stderr
    assert run.stdout.split() == ["out.onnx", "good"]
