"""The command lines of the Compute Library's examples, on generated cnn_data folders."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import tiny
from tests.models.test_compute_library import Folder, plain_detector, plain_mobilenet, plain_resnext

DETECTOR = "run yolov3_detector --data=. --target=NEON --layout=NCHW --expected-output-filename=expected.npy"


def test_the_resnext50_example(cli):
    files = Folder(Path("cnn_data/resnext50_model"))
    Image.fromarray(pixels := tiny.pixels(0, 224, 224)).save("photo.ppm")
    x = pixels[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32)
    np.save("photo.npy", x)
    np.save("expected.npy", expected := plain_resnext(x, files)[0])
    line = "run resnext50.acl --target=neon --threads=2 --type=f32 --data=. --labels=expected.npy"
    assert "2,048 of 2,048 values (100.00%)" in cli(f"{line} --image=photo.ppm").stdout
    expected[7] += 0.001 * max(1, expected[7], np.median(expected))
    np.save("expected.npy", expected)
    match = cli.json(f"{line} --image=photo.npy --layout=nchw", status=1)["match"]
    assert (match["matching"], match["worst_at"]) == (2047, [0, 7])
    assert "resnext50.acl" in cli.error("run resnext50 --data=. --image=photo.ppm")
    shutil.rmtree("cnn_data")


@pytest.fixture
def detector(cli):
    files = Folder(Path("cnn_data/yolov3_output_detector"))
    heads = [files.uniform(f"input_to_detector_{n}", (1, g, g, 255), -4, 4) for n, g in [(1, 13), (2, 26), (3, 52)]]
    np.save("expected.npy", plain_detector(heads, files, jitter=0.3).astype(np.float32))
    return files.path


def test_the_detector_example(cli, detector):
    assert "904,995 of 904,995" in cli(DETECTOR).stdout


@pytest.mark.parametrize(("column", "change"), [(0, 2), (50, 0.001), (50, np.nan), (0, np.inf)])
def test_one_wrong_box_or_score_fails(cli, detector, column, change):
    expected = np.load("expected.npy")
    expected[10_000, column] += change
    np.save("expected.npy", expected)
    assert f"At (0, 10000, {column})" in cli.error(DETECTOR)


def test_one_error_names_every_bad_file(cli, detector):
    for name in ("input_to_detector_1", "detector_yolo-v3_mul_y"):
        (detector / f"{name}.npy").unlink()
    for path in (detector / "input_to_detector_3.npy", detector / "detector_yolo-v3_mul_7.npy", "expected.npy"):
        np.save(path, np.zeros((5, 5), np.float32))
    message = cli.error(DETECTOR)
    for name in ("detector_1.npy", "detector_3.npy", "mul_y.npy", "mul_7.npy", "expected.npy"):
        assert name in message


def test_the_benchmark_network_gives_each_images_class(cli):
    files = Folder(Path("bench"))
    x = files.generator.uniform(-3, 3, (2, 3, 224, 224)).astype(np.float32)
    np.save("x.npy", x)
    expected = plain_mobilenet(x, files).argmax(axis=1).tolist()
    found = cli.json("run mobilenet_bench --weights=bench --image=x.npy --layout=nchw --batches=2")
    assert [best["id"] for (best,) in found["results"]] == expected


def test_model_id_selects_the_smaller_mobilenet(cli):
    Path("cnn_data/mobilenet_v1_075_160_model").mkdir(parents=True)
    assert "075_160_model" in cli.error("run mobilenet_v1.acl --model-id=1 --data=. --image=photos/0000.jpg")
