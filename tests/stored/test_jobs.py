"""Job files that earlier releases wrote."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import zoo
from tests import tiny
from zoo.jobs import Summary, run_folder

STORED = Path(__file__).with_name("format-1")


def detector():
    return zoo.load(STORED / "detector.cfg", "reference", weights="random")


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(10):
        Image.fromarray(tiny.pixels(number)).save(folder / f"{number}.png")
    (folder / "broken.png").write_bytes(b"broken")
    return folder


def stored(name, photos):
    return Path(shutil.copy(STORED / "job" / name, photos.parent))


def outcomes(output):
    rows = map(json.loads, output.read_text().splitlines())
    return [(row["photo"], row.get("result"), row.get("error")) for row in rows]


@pytest.mark.parametrize(
    ("name", "load", "options"),
    [("classes.jsonl", tiny.classifier, {"top": 2}), ("boxes.jsonl", detector, {"top": 1, "threshold": 0.1})],
)
def test_a_file_of_format_1_is_adopted(photos, name, load, options):
    output, model = stored(name, photos), load()
    before = outcomes(output)
    output.write_bytes(output.read_bytes() + output.read_bytes()[:30])  # it was killed in the middle of a row
    (photos / "0.png").rename(photos / "new.png")
    assert run_folder(model, photos, output, **options) == Summary(photos=12, errors=1, resumed=11)
    assert outcomes(output)[:11] == before
    (photos / "2.png").replace(photos / "1.png")
    assert run_folder(model, photos, output, **options) == Summary(photos=12, errors=1, resumed=11)


@pytest.mark.parametrize(
    ("loading", "top", "folder"), [({}, 3, "."), ({"dtype": "bf16"}, 2, "."), ({"size": 18}, 2, "."), ({}, 2, "others")]
)
def test_another_jobs_file_of_format_1_is_left_alone(photos, loading, top, folder):
    output = stored("classes.jsonl", photos)
    output.write_bytes(before := output.read_bytes()[:-9])
    tiny.write_photos(photos / "others", 1)
    with pytest.raises(zoo.Error, match=r"earlier zoo.*left alone"):
        run_folder(tiny.classifier(**loading), photos / folder, output, top=top)
    assert output.read_bytes() == before
