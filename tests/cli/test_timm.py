import re
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.models.checkpoints import config, write
from zoo.jobs import save_embeddings


def test_embeddings_carry_the_photos_names_and_a_bad_photo_shifts_nothing(cli):
    Path("photos/0002.jpg").write_text("no photo")
    Path("photos/0003.jpg").rename("photos/猫, a longer name.jpg")
    assert "0002.jpg" in cli("run tiny photos --features --save out.npz --target reference", status=1).stderr
    model = zoo.load("tiny", "reference", features=True)
    with np.load("out.npz") as saved:
        assert len(saved["names"]) == 5
        expected = [result.values for result in model.predict(saved["names"].tolist())]
        np.testing.assert_allclose(saved["embeddings"], expected, atol=1e-6)


def test_a_checkpoint_without_a_classifier_needs_no_flag(cli):
    write(Path("runs/backbone"), config("mobilenetv3_small_050", 0))
    assert cli.json("run runs/backbone photos --save out.npz --target reference") == {"embeddings": 6, "errors": 0}
    with np.load("out.npz") as saved:
        assert saved["embeddings"].shape == (6, 1024)


def test_a_bare_architecture_points_to_its_checkpoints(cli):
    assert "hf-hub:timm/resnet10t.TAG" in cli.error("run resnet10t photos")


def test_a_failure_leaves_the_earlier_file(cli):
    Path("out.npz").write_text("earlier")
    with pytest.raises(zoo.Error, match=r"absent\.jpg"):
        save_embeddings(zoo.load("tiny", "reference", features=True), ["photos/0000.jpg", "absent.jpg"], "out.npz")
    with pytest.raises(zoo.Error, match="features=True"):
        save_embeddings(zoo.load("tiny", "reference"), ["photos/0000.jpg"], "out.npz")
    assert Path("out.npz").read_text() == "earlier"


def test_the_list_takes_a_pattern_and_shows_sizes_and_licences(cli):
    assert [model["name"] for model in cli.json("list res*t?8*")["models"]] == ["resnet18.a1_in1k"]
    assert re.search(r"resnet18\S+ +11\.7 M +1\.81 G +Apache-2\.0", cli("list ResNet").stdout)
    assert "No model's name matches" in cli("list absent").stdout


def test_a_folder_is_described_exported_and_run_as_a_job(cli):
    write(Path("runs/pets"), config("mobilenetv3_small_050", label_names=list("abcde")))
    assert cli.json("info runs/pets --features")["outputs"][0][1] == [1, 1024]
    assert cli.json("run runs/pets photos --output rows.jsonl --target reference")["photos"] == 6
    cli("export runs/pets pets.onnx")
    folder = zoo.load("runs/pets", "reference").predict("photos/0000.jpg")
    exported = zoo.load("pets.onnx", "reference", recipe="runs/pets/config.json").predict("photos/0000.jpg")
    assert exported.labels == folder.labels
    np.testing.assert_allclose(exported.scores, folder.scores, atol=1e-5)
