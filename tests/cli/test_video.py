import gc
import json
import sys
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import zoo
from zoo.vision import SOFTWARE, Video, write_video

FRAMES = 30


def frame(number, width=64, height=48):
    """Noise, with a white block in the top left corner."""
    pixels = np.random.default_rng(number).integers(0, 90, (height, width, 3), np.uint8)
    pixels[:16, :16] = 255
    return pixels


def record(name, count=FRAMES, rotation=0, ticks=None, codec="h264", pixel_format="yuv420p", **size):
    """At 10 frames a second, unless `ticks` gives each frame's hundredths."""
    with av.open(name, "w", options={"movflags": "faststart"} if name.endswith(".mp4") else {}) as file:
        stream = file.add_stream(codec, 10, options={"g": "5"})
        settings = stream.codec_context
        (settings.height, settings.width), settings.pix_fmt = frame(0, **size).shape[:2], pixel_format
        settings.time_base = Fraction(1, 100 if ticks else 10)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(count):
            picture = av.VideoFrame.from_ndarray(frame(number, **size), format="rgb24")
            picture.pts = ticks[number] if ticks else number
            file.mux(stream.encode(picture))
        file.mux(stream.encode())
    return name


def rows(name="rows.jsonl"):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def read_with_opencv(name):
    capture, frames = cv2.VideoCapture(name), []
    while capture.grab():
        frames.append(capture.retrieve()[1][..., ::-1])
    return frames


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.ts", "in.avi", "in.h264"])
def test_each_frame_gets_a_row_with_its_time(cli, name):
    cli(f"run boxes {record(name)} --output rows.jsonl --only dog")
    assert [row["frame"] for row in rows()] == list(range(FRAMES))
    assert [row["time"] for row in rows()] == pytest.approx(np.arange(FRAMES) / 10)
    assert rows()[-1]["result"] == [{"id": 0, "label": "dog", "score": 0.9, "box": [8, 6, 48, 36]}]


def test_without_a_file_rows_are_printed(cli):
    record("in.mp4", 3)
    assert [json.loads(line)["frame"] for line in cli("run tiny in.mp4 --json").stdout.splitlines()] == [0, 1, 2]
    assert "Frame 2, 0.200 s" in cli("run tiny in.mp4").stdout


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_a_drawn_video_keeps_its_times(cli, name):
    record("in.mkv", 4, ticks=[0, 10, 50, 53], codec="ffv1", pixel_format="bgr0", width=161, height=121)
    for _ in range(2):  # what we made may be made again
        cli(f"run boxes in.mkv --save {name} --output rows.jsonl")
    with Video(name) as video:
        assert [x.time for x in video] == [row["time"] for row in rows()] == [0, 0.1, 0.5, 0.53]
    drawn = read_with_opencv(name)
    assert (len(drawn), drawn[0].shape) == (4, (122, 162, 3))
    assert drawn[0][90, 60].tolist() == pytest.approx([255, 119, 102], abs=40), "the bottom of the first box"


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_phones_video_comes_out_upright(cli, rotation):
    (expected,) = read_with_opencv(record("in.mp4", 1, rotation))
    assert expected.shape == ((48, 64, 3) if rotation == 180 else (64, 48, 3))
    with Video("in.mp4") as video:
        assert np.abs(next(iter(video)).pixels - expected.astype(int)).mean() < 3
    cli("run boxes in.mp4 --save out.mp4 --threshold 1")
    assert np.abs(read_with_opencv("out.mp4")[0] - expected.astype(int)).mean() < 15


@pytest.mark.parametrize(("name", "damage"), [("in.mp4", "cut"), ("in.mkv", "cut"), ("in.mp4", "overwritten")])
def test_a_damaged_video_keeps_what_was_done(cli, name, damage):
    contents = Path(record(name)).read_bytes()
    half = len(contents) * 6 // 10
    Path(name).write_bytes(contents[:half] + (b"" if damage == "cut" else b"\xff" * 2000 + contents[half + 2000 :]))
    message = cli.error(f"run boxes {name} --save out.mp4 --output rows.jsonl --threads 2")
    assert 10 < len(rows()) == len(read_with_opencv("out.mp4")) < FRAMES
    assert f"after frame {len(rows()) - 1}, at {rows()[-1]['time']:.2f} s" in message


@pytest.mark.parametrize(("codec", "pixel_format"), [("mjpeg", "yuvj420p"), ("mpeg4", "yuv420p"), ("h264", "yuv420p")])
def test_an_avi_that_ends_between_two_frames_is_cut_short(cli, codec, pixel_format):
    with av.open(record("in.avi", codec=codec, pixel_format=pixel_format, width=256, height=192)) as file:
        last = list(file.demux())[19]
    Path("in.avi").write_bytes(Path("in.avi").read_bytes()[: last.pos + last.size])
    assert "after frame 19, at 1.90 s (it is cut short" in cli.error("run boxes in.avi --output rows.jsonl")
    assert len(rows()) == 20


def test_frames_keep_their_times_where_matroska_skips_damage(cli):
    contents = bytearray(Path(record("in.mkv")).read_bytes())
    with Video("in.mkv") as video:
        whole = {x.time: x.pixels for x in video}
    start = len(contents) * 6 // 10
    contents[start : start + 2000] = b"\xff" * 2000
    Path("in.mkv").write_bytes(contents)
    with Video("in.mkv") as video:
        frames = list(video)
    assert 20 < len(frames) < FRAMES
    np.testing.assert_array_equal(frames[-1].pixels, whole[frames[-1].time])


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("boxes missing.mp4", 1, "Check the path"),
        ("boxes text.mp4 --output new.jsonl", 1, "no video"),
        ("boxes in.mp4 --save in.mp4 --overwrite", 1, "would be lost"),
        ("boxes in.mp4 --save other.mp4", 1, "--overwrite"),
        ("boxes in.mp4 --output text.mp4", 1, "--overwrite"),
        ("boxes in.mp4 --save new.png", 1, ".mp4"),
        ("boxes in.mp4 --output new.jsonl --only cow", 1, "no class named 'cow'"),
        ("boxes in.mp4 --save new.mp4 --only cow", 1, "no class named 'cow'"),
        ("boxes in.mp4 other.mp4", 2, "one video"),
        ("tiny in.mp4 --save new.mp4", 1, "no boxes"),
    ],
)
def test_a_mistake_changes_no_file(cli, line, status, words):
    record("in.mp4", 2), record("other.mp4", 2), Path("text.mp4").write_text("notes")
    before = {path: path.is_dir() or path.read_bytes() for path in Path().iterdir()}
    assert words in cli.error(f"run {line}", status)
    assert {path: path.is_dir() or path.read_bytes() for path in Path().iterdir()} == before


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(zoo.Error, match=r"cnn-zoo\[video\]"):
        Video("in.mp4")


def test_memory_does_not_grow_with_the_video(cli):
    def peak(count):
        record("in.mp4", count)
        gc.collect()
        tracemalloc.start()
        cli("run boxes in.mp4 --output rows.jsonl --threads 1")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(100) < peak(20) + 20 * frame(0).nbytes


def test_a_colon_in_the_name_and_metadata_in_latin_1(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("take:1.mp4")
    with write_video(path, 10) as write:
        write(frame(0))
    contents, comment = path.read_bytes(), SOFTWARE.encode()
    assert comment in contents
    path.write_bytes(contents.replace(comment, "é".encode("latin-1") * len(comment)))
    with Video(path) as video:
        assert len(list(video)) == 1
