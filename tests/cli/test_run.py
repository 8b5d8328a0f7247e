import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import zoo
from tests import tiny
from zoo.cli import main

PHOTO = "photos/0000.jpg"


def test_a_photo_gives_what_predict_gives(cli):
    expected = zoo.load("tiny").predict(PHOTO, top=3)
    assert cli(f"run tiny {PHOTO} --top 3").stdout == f"{expected}\n"
    assert cli.json(f"run tiny --image={PHOTO} --top=3") == {"photo": PHOTO, "result": expected.to_json()}


def test_flags_and_their_values_ignore_case(cli):
    flags = "--TARGET=Reference --Type=F32 --layout=NCHW --threads=0 --no-fast-math --no-enable-tuner --batches=1"
    assert cli(f"run tiny {PHOTO} {flags}").stdout == cli(f"run tiny {PHOTO} --target reference").stdout


def test_the_plan_goes_to_standard_error(cli):
    result = cli(f"run tiny {PHOTO} --target reference,neon --plan --json")
    assert result.stderr.startswith("reference: NumPy")
    assert json.loads(result.stdout)["photo"] == PHOTO


def test_a_bad_photo_among_many_fails_at_the_end(cli):
    Path("photos/0002.jpg").write_bytes(b"not a photo")
    result = cli("run tiny photos --json", status=1)
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert ["error" in row for row in rows] == [False, False, True, False, False, False]
    assert result.stderr.endswith("Error: 1 of the photos had no result.\n")
    assert cli("run tiny photos", status=1).stdout.count(".jpg") == 5


def test_a_job_resumes_and_reports_errors(cli):
    assert cli.json("run tiny photos --output rows.jsonl") == {"photos": 6, "errors": 0, "resumed": 0}
    Path("photos/broken.jpg").write_bytes(b"")
    assert cli.json("run tiny photos --output rows.jsonl", status=1) == {"photos": 7, "errors": 1, "resumed": 6}


def test_a_tilde_after_an_equals_sign_is_the_home_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    cli("run tiny photos --target=reference --output=~/rows.jsonl")
    assert Path("home/rows.jsonl").exists()


def test_boxes_are_listed_and_drawn(cli):
    found = cli.json(f"run boxes {PHOTO} --save out.png")["result"]
    assert [box["label"] for box in found] == ["dog", "traffic light"]
    assert found[0]["box"] == [3.75, 3.75, 22.5, 22.5]
    with Image.open("out.png") as drawn, Image.open(PHOTO) as photo:
        assert drawn.size == photo.size
        assert drawn.tobytes() != photo.tobytes()
    assert cli.json(f"run boxes {PHOTO} --save out.npy")["results"] == [found]
    assert cli.json(f"run boxes {PHOTO} --threshold 0.95")["result"] == []


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_an_array_is_not_preprocessed(cli, layout):
    model = zoo.load("tiny", layout=layout)
    np.save("x.npy", x := model.preprocess(PHOTO))
    found = cli.json(f"run tiny x.npy --layout {layout} --batches 2 --save y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), model(np.stack([x, x])))
    assert found["results"] == [model.predict(PHOTO).to_json()] * 2


def test_an_output_with_nan_fails(cli):
    np.save("x.npy", np.full((16, 16, 3), np.nan, np.float32))
    assert "NaN" in cli.error("run tiny x.npy")
    assert cli.json("run tiny x.npy", status=1)["outputs"][0]["not_finite"] == 10


def test_a_recipe_is_borrowed_or_read_from_a_file(cli):
    cli("export tiny tiny.onnx")
    Path("recipe.json").write_text(json.dumps(vars(tiny.RECIPE)), encoding="utf-8-sig")
    expected = cli(f"run tiny {PHOTO}").stdout
    for recipe in ("tiny", "recipe.json"):
        assert cli(f"run tiny.onnx {PHOTO} --recipe {recipe}").stdout == expected
    Path("recipe.json").write_text('{"output": "logits"}')
    assert "'fit'" in cli.error(f"run tiny.onnx {PHOTO} --recipe recipe.json")


def test_names_from_files_stay_text(cli):
    Path("labels.txt").write_text("\x1b[2Jcat\n" * 10)
    Path(PHOTO).rename("photos/\x1b]0;title\x07\n.jpg")
    printed = cli("run tiny photos --labels labels.txt").stdout
    assert r"\x1b[2Jcat" in printed
    assert r"photos/\x1b]0;title\x07\n.jpg" in printed
    assert "\x1b" not in printed + cli.error(["run", "tiny", "\x1b[2J.jpg"])


def test_a_label_that_the_output_cannot_encode_is_escaped(cli):
    Path("labels.txt").write_text("猫\n" * 10, "utf-8")
    assert r"\u732b" in CliRunner("cp1252").invoke(main, ["run", "tiny", PHOTO, "--labels", "labels.txt"]).stdout


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (f"run nothing {PHOTO}", 1, "no model 'nothing'"),
        ("run resnext50 missing.jpg", 1, "missing.jpg"),
        (f"run {PHOTO} tiny", 2, "Name a model first"),
        (f"run tiny {'long' * 99}.jpg", 1, "too long"),
        (f"run resnext50.acl {PHOTO} empty", 1, "no photos in 'empty'"),
        ("run tiny", 2, "Give tiny photos"),
        ("run tiny empty", 1, "no photos in 'empty'"),
        (f"run tiny {PHOTO} --target clvk", 1, "no backend 'clvk'"),
        (f"run tiny {PHOTO} --type=qasymm8_signed", 1, "qasymm8_signed"),
        (f"run tiny {PHOTO} --enable-tuner", 1, "takes --enable-tuner"),
        (f"run tiny {PHOTO} --mlgo-file=x", 1, "--enable-tuner"),
        (f"run tiny {PHOTO} --unknown", 2, "--unknown"),
        (f"run tiny {PHOTO} --threads=-1", 2, "--threads"),
        (f"run tiny {PHOTO} --size big", 2, "WIDTHxHEIGHT"),
        (f"run tiny {PHOTO} --ray auto", 2, "--ray has no effect"),
        ("run tiny photos --output rows.jsonl --ray local --ray-cpus 2", 1, "a running cluster"),
        (f"run tiny {PHOTO} --validation-range 1", 2, "--validation-range has no effect"),
        (f"run tiny {PHOTO} --output rows.jsonl", 2, "one folder"),
        (f"run tiny {PHOTO} --save out.png", 1, "no boxes"),
        (f"run boxes {PHOTO} --save out.doc", 1, ".png"),
        (f"run boxes {PHOTO} --save missing/out.png", 1, "Cannot write"),
        (f"run boxes {PHOTO} --save photos/../{PHOTO}", 1, "would be lost"),
        ("run boxes photos --save out.png", 2, "one photo"),
        ("run tiny small.npy", 1, "(8, 8, 3), where (1, 16, 16, 3)"),
        ("run tiny planes.npy", 1, "--layout"),
        ("run tiny bytes.npy", 1, "uint8"),
        ("run tiny pickled.npy", 1, "never loaded"),
        (f"run tiny small.npy {PHOTO}", 1, "one .npy file for each"),
    ],
)
def test_a_mistake_is_one_message(cli, line, status, words):
    Path("empty").mkdir()
    np.save("small.npy", np.zeros((8, 8, 3), np.float32))
    np.save("planes.npy", np.zeros((3, 16, 16), np.float32))
    np.save("bytes.npy", np.zeros((16, 16, 3), np.uint8))
    np.save("pickled.npy", np.array({}))
    before = Path(PHOTO).read_bytes()
    assert words in cli.error(line, status)
    assert Path(PHOTO).read_bytes() == before


def test_listing_imports_nothing_heavy():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "zoo", "list"], capture_output=True, text=True)
    assert "resnext50" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numba", "pyopencl", "requests", "tqdm", "onnx", "ray", "PIL", "filelock"}
