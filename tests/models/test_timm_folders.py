"""What a folder's config.json says, and what happens when it says something else."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests.models.checkpoints import config, write
from zoo.models.timm.config import parse_config
from zoo.resolving import resolve

SMALL = "mobilenetv3_small_050"
CAT = Path(__file__).parents[2] / "examples" / "cat.jpg"
PETS = ["chat", "chien", "Kätzchen", "猫", "other"]
GREY = {"input_size": [1, 32, 32], "mean": [0.5], "std": [0.25]}


def recipe(*arguments, **fields):
    return parse_config(config(*arguments, **fields), "It").recipe


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return write(tmp_path_factory.mktemp("runs") / "pets", config(SMALL, label_names=PETS))


def test_a_fine_tuned_folder_gives_its_own_names(pets):
    model = zoo.load(pets, "reference")
    assert sorted(model.predict(CAT).labels) == sorted(PETS)
    assert model.preprocess(CAT).shape == (32, 32, 3)
    assert (model.recipe.fit, model.recipe.crop, model.recipe.filter) == ("crop", 0.9, "bicubic")
    assert (model.recipe.mean, model.recipe.std) == ((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))


def test_a_folder_works_as_a_name_does(pets, monkeypatch, tmp_path):
    monkeypatch.chdir(pets.parent)
    model = zoo.load("pets", "reference", dtype="bf16", features=True)
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(CAT).values, model.predict(CAT).values)


@pytest.mark.parametrize("features", [False, True])
def test_a_folder_is_quantized_as_a_name_is(pets, tmp_path, features):
    zoo.quantize(pets, [CAT], tmp_path / "int8", target="reference", features=features)
    exact = zoo.load(pets, "reference", features=features)
    small = zoo.load(pets, "reference", weights=tmp_path / "int8", dtype="int8", features=features)
    x = exact.preprocess(CAT)[np.newaxis]
    assert small.recipe == exact.recipe
    assert np.abs(small(x) - exact(x)).max() < 0.1 * np.ptp(exact(x))


def test_a_folder_does_not_hide_the_catalogue(tmp_path, monkeypatch):
    write(tmp_path / "resnet18", config(SMALL))
    monkeypatch.chdir(tmp_path)
    assert [resolve(name)[0].graph.outputs[0].shape[1] for name in ("resnet18", "./resnet18")] == [1000, 5]


def test_imagenets_names_need_the_configs_word():
    assert recipe(SMALL, 1000).labels[281] == "tabby"
    assert recipe(SMALL, 37).labels is None
    assert recipe(SMALL, 1000, pretrained={"tag": None}).labels is None
    assert recipe(SMALL, 1000, pretrained={"tag": "in21k"}).labels is None
    assert recipe(SMALL, 1000, pretrained={"tag": "in1k_ijepa", "num_classes": 0}).labels is None
    assert recipe(SMALL, 1000, label_names=[f"mine {n}" for n in range(1000)]).labels[281] == "mine 281"


def test_a_model_that_we_lack_still_has_a_recipe_for_its_export():
    assert recipe("swin_tiny_patch4_window7_224", pretrained=GREY).std == (0.25, 0.25, 0.25)


def test_names_by_number_need_no_order():
    assert recipe(SMALL, 3, label_names={"2": "dog", "0": "cat"}).labels == ("cat", "1", "dog")


def test_a_config_of_one_level_is_read():
    old = config(SMALL)["pretrained_cfg"] | {"architecture": SMALL, "num_classes": 2, "labels": ["no", "yes"]}
    assert parse_config(old, "It").recipe.labels == ("no", "yes")


def test_clips_projection_is_an_embedding_and_no_classes():
    published = {"tag": "laion2b", "num_classes": 512}
    assert recipe("vit_base_patch32_clip_224", 512, pretrained=published).output == "features"
    assert recipe("vit_base_patch32_clip_224", 37, pretrained=published).output == "logits"


def test_a_checkpoint_without_a_classifier_gives_features(pets, tmp_path):
    headless = write(tmp_path, config(SMALL, 0))
    expected = zoo.load(pets, "reference", features=True).predict(CAT).values
    for model, options in (
        (headless, {}),
        (headless, {"features": True}),
        (pets, {"weights": headless / "model.safetensors"}),
    ):
        assert np.array_equal(zoo.load(model, "reference", **options).predict(CAT).values, expected)
    with pytest.raises(zoo.Error, match="no classifier"):
        resolve(headless, features=False)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (config("swin_tiny_patch4_window7_224"), "architecture 'swin_tiny_patch4_window7_224'.*torch.onnx.export"),
        (config(SMALL, model_args={"act_layer": "gelu"}), "'act_layer': 'gelu'.*torch.onnx.export"),
        (config(SMALL, model_args={"output_stride": [8]}), "'output_stride'.*torch.onnx.export"),
        (config(SMALL, pretrained=GREY), "'in_chans': 1.*torch.onnx.export"),
        (config(SMALL, model_args={"in_chans": 1}), "'mean'.*one channel"),
        (config(SMALL, global_pool="max"), "'global_pool': 'max'.*torch.onnx.export"),
        (config("vit_wee_patch16_reg1_gap_256", global_pool="token"), "'global_pool': 'token'"),
        (config(SMALL, pretrained={"crop_mode": "rrc"}), "'crop_mode': 'rrc'.*torch.onnx.export"),
        (config(SMALL, pretrained={"interpolation": "random"}), "'interpolation': 'random'"),
        (config(SMALL, pretrained={"mean": None}), "no 'mean'"),
        (config(SMALL, pretrained={"std": [58, 57, 57]}), "config.json.*std must be"),
        (config(SMALL, pretrained={"input_size": [224, 224]}), "'input_size'"),
        (config(SMALL, "5"), "'num_classes': '5'"),
        (config(SMALL, label_names={"cat": 0}), "'label_names': 'cat'"),
        ({"architectures": ["ViTModel"]}, "not timm's"),
        ([], "not timm's"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_we_lack_is_named(fields, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(fields))
    with pytest.raises(zoo.Error, match=message):
        resolve(tmp_path)


def test_arguments_that_change_only_training_are_accepted(tmp_path):
    arguments = {"drop_path_rate": 0.1, "global_pool": "avg", "in_chans": 3, "num_classes": 5}
    (tmp_path / "config.json").write_text(json.dumps(config(SMALL, model_args=arguments)))
    assert resolve(tmp_path)[0].graph.outputs[0].shape == (1, 5)


def test_a_config_as_an_editor_saves_it(tmp_path):
    text = json.dumps(config(SMALL, label_names=PETS), indent=2, ensure_ascii=False)
    (tmp_path / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert resolve(tmp_path)[0].recipe.labels == tuple(PETS)
    (tmp_path / "config.json").write_text(text[:-9], encoding="utf-8")
    with pytest.raises(zoo.Error, match=r"is not JSON.*line"):
        resolve(tmp_path)


def test_a_pickle_is_refused_with_the_line_that_converts_it(tmp_path):
    with pytest.raises(zoo.Error, match=r"has no config\.json"):
        resolve(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config(SMALL)))
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    with pytest.raises(zoo.Error, match=r"save_for_hf\(timm.create_model\('local-dir:.*safe_serialization=True\)"):
        zoo.load(tmp_path, "reference")
