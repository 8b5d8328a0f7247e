import numpy as np
import pytest

import zoo
from zoo.backend import Settings
from zoo.catalogue import plugins
from zoo.graph import Graph, ops
from zoo.loading import prepare
from zoo.models.tags import MODELS
from zoo.models.timm.pinned import pinned_models
from zoo.resolving import find_model, resolve
from zoo.weights.stored import count_values

NAMES = [spec.name for spec in MODELS]
PINNED = [spec.name for spec in pinned_models()]


@pytest.mark.parametrize("name", ["yolov3", "yolov3_tiny", "yolo_fastest"])
def test_darknet_graphs_fill_the_published_files_exactly(name):
    assert 20 + 4 * count_values(resolve(name)[0].graph) == find_model(name).published.size


@pytest.mark.parametrize("name", [spec.name for spec in MODELS if spec.published])
def test_published_weights_have_a_label_for_each_class(name):
    network, _ = resolve(name)
    extra = 5 if network.recipe.output == "boxes" else 0
    assert network.graph.outputs[0].shape[-1] == len(network.recipe.labels) + extra


def test_labels_are_in_class_order():
    assert find_model("resnet50").recipe.labels[281] == "tabby"
    assert find_model("yolov3").recipe.labels[16] == "dog"


def test_yolo_sizes_and_classes():
    assert resolve("yolov3", size=(320, 416), classes=3)[0].graph.outputs[0].shape == (1, 8190, 8)
    with pytest.raises(zoo.Error, match="multiples of 32"):
        resolve("yolov3", size=400)


@pytest.mark.parametrize("option", [{"size": 0}, {"size": "224"}, {"size": (1, 2, 3)}, {"width": 0}, {"classes": 2.5}])
def test_a_bad_option_is_named(option):
    with pytest.raises(zoo.Error, match=f"{next(iter(option))} must be"):
        resolve("mobilenet_v1", **option)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("yolov3_detector", *PINNED)])
def test_random_weights_keep_every_layer_alive(name):
    graph = prepare(resolve(name, weights="random", size=128)[0])
    rectifiers = [x for x in graph.nodes if isinstance(x.op, ops.Unary) and x.op.function in ("clip", "leaky_relu")]
    x = np.random.default_rng(0).standard_normal((2, 128, 128, 3), np.float32)
    output, *maps = zoo.load(Graph(graph.inputs, [*graph.outputs, *rectifiers]), "reference")(x)
    assert all(0.2 < values.std() < 2 for values in maps)
    assert 0.4 < np.mean([(values <= 0).mean() for values in maps]) < 0.6
    assert (output[0] - output[1]).std() > 0.1 * output.std()


@pytest.mark.parametrize("name", ["densenet121", "efficientnet_b0", "convnext_atto", "vit_tiny_patch16_224"])
def test_random_weights_neither_die_out_nor_blow_up(name):
    x = np.random.default_rng(0).standard_normal((2, 128, 128, 3), np.float32)
    output = zoo.load(name, "reference", weights="random", size=128)(x)
    assert 0.01 < (output[0] - output[1]).std() < 100


@pytest.mark.parametrize("name", NAMES)
def test_neon_claims_every_node(name):
    neon = plugins.backend("neon")(Settings())
    assert not {reason for node in prepare(resolve(name, weights="random")[0]).nodes if (reason := neon.decline(node))}
