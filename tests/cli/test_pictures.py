from pathlib import Path

import pytest
from PIL import Image

from tests import tiny

FIRST, SECOND = "photos/0000.jpg", "photos/0001.jpg"


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.*"))


def test_a_glob_after_save_loses_no_photo(cli):
    before = Path(FIRST).read_bytes()
    assert "--overwrite" in cli.error(f"run boxes --save {FIRST} {SECOND}")
    assert Path(FIRST).read_bytes() == before
    cli(f"run boxes --save {FIRST} {SECOND} --overwrite")
    with Image.open(FIRST) as picture:
        assert (picture.size, picture.getexif()[305]) == ((31, 30), "zoo")
    assert "would be lost" in cli.error(f"run boxes {FIRST} --save {FIRST} --overwrite")


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tiff", "gif"])
def test_our_own_picture_is_replaced(cli, suffix):
    for photo in FIRST, SECOND:
        cli(f"run boxes {photo} --save out.{suffix}")
    with Image.open(f"out.{suffix}") as picture:
        assert picture.size == (31, 30)


@pytest.mark.parametrize("name", ["out.png", "out.npy"])
def test_a_failed_write_leaves_the_earlier_file(cli, monkeypatch, name):
    def fail(_):
        raise OSError(28, "No space left on device")

    cli(f"run boxes {FIRST} --save {name}")
    before = Path(name).read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    assert "No space" in cli.error(f"run boxes {SECOND} --save {name} --batches {1 + name.endswith('npy')}")
    assert Path(name).read_bytes() == before


def test_a_folder_is_drawn_into_another(cli):
    tiny.write_photos(Path("photos/more"), 2)
    expected = names("photos")
    Path("photos/broken.jpg").write_text("no photo")
    for folder in "drawn", "drawn", "photos/drawn", "photos/drawn":
        assert "1 of the photos" in cli(f"run boxes photos --save {folder}", status=1).stderr
        assert names(folder) == expected
    cli(f"run boxes {SECOND} --save single.jpg")
    assert Path("drawn/0001.jpg").read_bytes() == Path("single.jpg").read_bytes()


def test_a_folder_of_photos_is_never_drawn_over(cli):
    tiny.write_photos(Path("others"), 2)
    before = [path.read_bytes() for path in sorted(Path().rglob("*.jpg"))]
    assert "would be lost" in cli.error("run boxes photos --save photos --overwrite")
    assert "would be lost" in cli.error(f"run boxes {FIRST} others --save others --overwrite")
    assert "--overwrite" in cli.error("run boxes photos --save others")
    assert "both be drawn" in cli.error("run boxes photos others --save drawn")
    assert [path.read_bytes() for path in sorted(Path().rglob("*.jpg"))] == before
