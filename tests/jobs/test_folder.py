import errno
import json
import os
import shutil
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import zoo
from tests.tiny import RECIPE, answering, classifier, classifier_graph, pixels, write_photos
from zoo.jobs import Summary, run_folder


@pytest.fixture(scope="module")
def model():
    return classifier(threads=2)


@pytest.fixture
def folder(tmp_path):
    write_photos(tmp_path / "photos", 5)
    return tmp_path / "photos"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out" / "results.jsonl"


def rows(output):
    return [json.loads(line) for line in output.read_text().splitlines()]


@pytest.mark.posix
def test_a_bad_photo_is_a_row_and_the_job_goes_on(model, folder, output):
    (folder / "0002.jpg").write_bytes(b"broken")
    (folder / "gone.jpg").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.jpg")
    write_photos(folder / "more", 1)
    assert run_folder(model, folder, output, top=2) == Summary(photos=7, errors=2, resumed=0)
    assert [row["photo"] for row in rows(output)][3:] == ["0003.jpg", "0004.jpg", "gone.jpg", "more/0000.jpg"]
    for row in rows(output):
        if row["photo"] in ("0002.jpg", "gone.jpg"):
            assert row["photo"] in row["error"]
        else:
            assert row["result"] == model.predict(folder / row["photo"], top=2).to_json()
    assert run_folder(model, folder, output, top=2) == Summary(photos=7, errors=2, resumed=7)


def test_a_job_cut_at_any_point_ends_with_the_same_file(model, folder, output):
    run_folder(model, folder, output, top=1)
    whole = output.read_bytes()
    first_row = whole.index(b"\n")
    for length in [*range(0, len(whole), 23), 1, first_row, first_row + 1, len(whole) - 1]:
        output.write_bytes(whole[:length])
        assert run_folder(model, folder, output, top=1).resumed == whole[:length].count(b"\n")
        assert output.read_bytes() == whole
    output.write_bytes(whole[: first_row + 5] + bytes(4096))
    run_folder(model, folder, output, top=1)
    assert output.read_bytes() == whole


@pytest.mark.posix
def test_new_photos_are_added_whatever_their_names(model, folder, output, monkeypatch):
    run_folder(model, folder, output)
    names = ['!"quoted"\n\x1b[2J.jpg', "猫.jpg", os.fsdecode(b"caf\xe9.jpg")]
    for name in names:
        (folder / name).symlink_to("0000.jpg")
    monkeypatch.chdir(folder)
    assert run_folder(classifier(threads=1), ".", output) == Summary(photos=8, errors=0, resumed=5)
    assert run_folder(model, folder, output).resumed == 8
    assert {row["photo"] for row in rows(output)[5:]} == set(names)


def test_two_jobs_never_share_a_file(model, folder, output, tmp_path):
    run_folder(model, folder, output)
    before = output.read_bytes()
    write_photos(tmp_path / "others", 5)
    zeros = {name: np.zeros(x.shape) for name, x in classifier_graph().parameters.items()}
    for other_model, other_folder, options in [
        (model, tmp_path / "others", {}),
        (model, folder, {"top": 1}),
        (classifier(recipe=replace(RECIPE, crop=1)), folder, {}),
        (classifier(weights=zeros), folder, {}),
    ]:
        with pytest.raises(zoo.Error, match="another model, folder or set of options"):
            run_folder(other_model, other_folder, output, **options)
    assert output.read_bytes() == before


@pytest.mark.parametrize(
    "contents", [b"my notes", b"my notes\n", b'{"photo": "a"}\n', b"[1]\n", b"\xff\xd8\n", bytes(9)]
)
def test_someone_elses_file_is_left_alone(model, folder, tmp_path, contents):
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(zoo.Error, match=r"Line 1 .* left alone"):
        run_folder(model, folder, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == contents


def test_a_file_saved_again_by_an_editor_resumes(model, folder, output):
    run_folder(model, folder, output)
    lines = output.read_bytes().splitlines()
    output.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join([*lines[:3], b"", b""]))
    assert run_folder(model, folder, output) == Summary(photos=5, errors=0, resumed=3)


def test_one_writer_at_a_time(model, folder, tmp_path):
    with FileLock(tmp_path / ".results.jsonl.lock"), pytest.raises(zoo.Error, match="Another job"):
        run_folder(model, folder, tmp_path / "results.jsonl")


def test_a_full_disk_is_reported(model, folder, output, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(zoo.Error, match=r"results\.jsonl.*No space"):
        run_folder(model, folder, output)


def test_a_job_that_cannot_work_makes_no_file(model, folder, output, tmp_path):
    (tmp_path / "empty").mkdir()
    for start, message in [
        (lambda: run_folder(classifier(recipe=None), folder, output), "recipe"),
        (lambda: run_folder(model, tmp_path / "missing", output), "Cannot list"),
        (lambda: run_folder(model, tmp_path / "empty", output), "no photos"),
        (lambda: run_folder(model, folder, tmp_path), "no regular file"),
    ]:
        with pytest.raises(zoo.Error, match=message):
            start()
    assert not output.exists()


def test_detections_are_rows_too(folder, output):
    run_folder(answering([[0, 0, 8, 8, 0.5, 1]], output="boxes", fit="stretch"), folder, output)
    assert rows(output)[0]["result"] == [{"id": 0, "label": "0", "score": 0.5, "box": [0, 0, 30, 30]}]


@pytest.mark.parametrize(
    ("address", "message"),
    [("local", "running cluster"), ("ray://head:10001", "running cluster"), ("auto", "pip install")],
)
def test_ray_is_only_ever_joined(model, folder, output, monkeypatch, address, message):
    monkeypatch.setitem(sys.modules, "ray.data", None)
    with pytest.raises(zoo.Error, match=message):
        run_folder(model, folder, output, ray=address)


def test_a_changed_photo_is_done_again_and_one_that_has_gone_is_kept(model, folder, output):
    (folder / "0003.jpg").write_bytes(b"broken")
    run_folder(model, folder, output)
    before = rows(output)
    (folder / "0000.jpg").replace(folder / "0001.jpg")
    shutil.copy(folder / "0002.jpg", folder / "0003.jpg")
    os.utime(folder / "0004.jpg", (1, 1))
    (folder / "0000.jpg").symlink_to("unmounted")
    assert run_folder(model, folder, output) == Summary(photos=5, errors=0, resumed=3)
    *kept, replaced, mended = rows(output)
    assert kept == before[::2]
    assert (replaced["photo"], replaced["result"]) == ("0001.jpg", before[0]["result"])
    assert (mended["photo"], mended["result"]) == ("0003.jpg", before[2]["result"])
    assert run_folder(model, folder, output).resumed == 5


def test_a_change_that_keeps_the_size_and_the_time_is_noticed(model, folder, output):
    Image.fromarray(pixels(0)).save(photo := folder / "same.bmp")
    before = photo.stat()
    run_folder(model, folder, output)
    time.sleep(0.05)  # the clock that files go by is coarse
    Image.fromarray(pixels(1)).save(photo)
    os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run_folder(model, folder, output) == Summary(photos=6, errors=0, resumed=5)
    assert rows(output)[-1]["result"] == model.predict(photo).to_json()


def test_no_row_is_lost_if_the_disk_fills_while_one_is_replaced(model, folder, output, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_folder(model, folder, output)
    before = output.read_bytes()
    (folder / "0000.jpg").replace(folder / "0001.jpg")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(zoo.Error, match="No space"):
        run_folder(model, folder, output)
    assert output.read_bytes() == before


def test_a_later_format_is_left_alone(model, folder, tmp_path):
    (tmp_path / "file").write_text('{"job": "3-0", "photo": "0000.jpg"}\n')
    with pytest.raises(zoo.Error, match="Upgrade zoo"):
        run_folder(model, folder, tmp_path / "file")
