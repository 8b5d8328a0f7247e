import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import zoo
from tests.loopback import tiny_graph, tiny_weights
from zoo.catalogue.pytorch import pytorch_name
from zoo.models import unit_names
from zoo.resolving import resolve

X = np.random.default_rng(0).standard_normal((1, 6, 6, 3), np.float32)


def run(weights):
    return zoo.load(tiny_graph(), "reference", weights=weights)(X)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_safetensors_under_our_own_names(tmp_path, dtype):
    weights = {name: values.astype(dtype) for name, values in tiny_weights().items()}
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    assert np.array_equal(run(tmp_path / "model.safetensors"), run(weights))


def test_bfloat16_is_the_upper_half_of_a_float(tmp_path):
    bits = {name: values.view("u4") >> 16 for name, values in tiny_weights().items()}
    save_file({name: upper.astype("u2") for name, upper in bits.items()}, path := tmp_path / "model.safetensors")
    contents = path.read_bytes()
    end = 8 + int.from_bytes(contents[:8], "little")
    header = json.dumps({key: entry | {"dtype": "BF16"} for key, entry in json.loads(contents[8:end]).items()}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + contents[end:])
    assert np.array_equal(run(path), run({name: (upper << 16).view("f4") for name, upper in bits.items()}))


def test_a_deeper_models_checkpoint_is_refused(tmp_path):
    save_file(tiny_weights() | {"third_weights": np.ones(3)}, tmp_path / "model.safetensors")
    with pytest.raises(zoo.Error, match="that the model lacks, such as 'third_weights'"):
        run(tmp_path / "model.safetensors")


@pytest.mark.parametrize("damage", [lambda x: x[:-4], lambda x: b"", lambda x: b"PK\3\4" + x, lambda x: b"<html>"])
def test_what_is_no_whole_safetensors_file_is_refused(tmp_path, damage):
    save_file(tiny_weights(), path := tmp_path / "model.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(zoo.Error, match="is truncated, or is no safetensors file"):
        run(path)


@pytest.mark.parametrize(
    ("modules", "ours", "theirs"),
    [
        (unit_names.RESNET50, "stage2_unit1_shortcut_bn_moving_variance", "layer2.0.downsample.1.running_var"),
        (unit_names.MOBILENET_V1, "stage4_unit6_pointwise_bn_gamma", "blocks.3.5.bn2.weight"),
        (unit_names.MOBILENET_V2, "stage1_unit1_depthwise_bn_beta", "blocks.0.0.bn1.bias"),
        (unit_names.MOBILENET_V2, "stage2_unit1_depthwise_bn_beta", "blocks.1.0.bn2.bias"),
    ],
)
def test_timm_names(modules, ours, theirs):
    assert pytorch_name(ours, modules) == theirs


def test_a_fine_tuned_checkpoint_brings_its_class_count_but_no_labels(tmp_path):
    options = {"size": 32, "width": 0.25}
    network, _ = resolve("mobilenet_v1", weights="random", classes=7, **options)
    weights = {name: stored.read() for name, stored in network.weights(network.graph).items()}
    checkpoint = {pytorch_name(name, unit_names.MOBILENET_V1): values for name, values in weights.items()}
    save_file(checkpoint | {"bn1.num_batches_tracked": np.array(5)}, path := tmp_path / "pets.safetensors")

    model = zoo.load("mobilenet_v1", "reference", weights=path, **options)
    x = np.random.default_rng(0).standard_normal((1, 32, 32, 3), np.float32)
    assert model(x).shape == (1, 7)
    assert np.array_equal(model(x), zoo.load(network.graph, "reference", weights=weights)(x))
    assert (model.recipe.mean, model.recipe.labels) == ((0.5, 0.5, 0.5), None)
    with pytest.raises(zoo.Error, match="try classes=7"):
        zoo.load("mobilenet_v1", "reference", weights=path, classes=10, **options)


def test_a_wrappers_prefix_makes_no_difference(tmp_path):
    wrapped = {f"_orig_mod.module.{name}": values for name, values in tiny_weights().items()}
    save_file(wrapped, path := tmp_path / "model.safetensors", {"format": "pt"})
    assert np.array_equal(run(path), run(tiny_weights()))


def test_a_checkpoint_in_the_wrong_argument_is_told_its_place(tmp_path):
    save_file(tiny_weights(), path := tmp_path / "model.safetensors")
    with pytest.raises(zoo.Error, match="give this as weights="):
        zoo.load(path)
    with pytest.raises(zoo.Error, match=r"a checkpoint in it, such as 'model\.safetensors'"):
        run(tmp_path)
