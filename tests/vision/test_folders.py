import os
from pathlib import Path

import pytest

import zoo
from zoo.vision import find_photos


def test_a_folder_is_listed_in_order_without_what_is_hidden(tmp_path):
    for name in ("b.JPG", "a.png", "notes.txt", "._a.png", "sub/c.jpeg", ".thumbnails/d.jpg", "e.jpg/f.webp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    found = [Path(path).relative_to(tmp_path).as_posix() for path in find_photos(tmp_path)]
    assert found == ["a.png", "b.JPG", "e.jpg/f.webp", "sub/c.jpeg"]
    with pytest.raises(zoo.Error, match="missing"):
        list(find_photos(tmp_path / "missing"))


@pytest.mark.posix
def test_what_cannot_be_read_is_listed_and_what_would_block_is_not(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if path.endswith("locked"):
            raise PermissionError
        return real(path)

    for name in ("locked", "open"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.jpg").touch()
    os.mkfifo(tmp_path / "pipe.jpg")
    for link, target in ("to pipe.jpg", "pipe.jpg"), ("loop.jpg", "loop.jpg"), ("loop", "loop"), ("gone.jpg", "x"):
        (tmp_path / link).symlink_to(target)
    monkeypatch.setattr(os, "scandir", scandir)
    found = [os.path.relpath(path, tmp_path) for path in find_photos(tmp_path)]
    assert found == ["gone.jpg", "loop.jpg", "locked", "open/a.jpg"]


@pytest.mark.posix
def test_folders_that_link_to_each_other_are_each_listed_once(tmp_path):
    names = ["outside", *(f"photos/{letter}" for letter in "abcdef")]
    for name in names:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "1.jpg").touch()
        for other in names:
            (tmp_path / name / f"to {other[-2:].strip('/')}").symlink_to(tmp_path / other)
    found = [os.path.relpath(path, tmp_path / "photos") for path in find_photos(tmp_path / "photos")]
    assert found == ["a/1.jpg", "a/to de/1.jpg", *(f"{letter}/1.jpg" for letter in "bcdef")]
