"""MobileNet v1 (Howard et al., 2017) and v2 (Sandler et al., 2018)."""

from collections.abc import Iterator

from zoo.graph import (
    Graph,
    Tensor,
    add,
    average_pool,
    batch_norm,
    conv,
    depthwise_conv,
    flatten,
    relu6,
    sigmoid,
    softmax,
)
from zoo.models.blocks import Size, classifier, conv_bn, depthwise_bn, image, scaled

_V1_STAGES = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]  # channels, units, the first's stride
_V2_STAGES = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


def mobilenet_v1(size: Size = 224, width: float = 1.0, classes: int = 1000) -> Graph:
    pixels = image(size)
    x = relu6(conv_bn(pixels, "stem", scaled(32, width), 3, stride=2))
    for name, channels, stride in _units(_V1_STAGES, width):
        x = relu6(depthwise_bn(x, f"{name}/depthwise", 3, stride))
        x = relu6(conv_bn(x, f"{name}/pointwise", channels, 1))
    return Graph(pixels, classifier(x, classes))


def mobilenet_v2(size: Size = 224, width: float = 1.0, classes: int = 1000) -> Graph:
    pixels = image(size)
    x = relu6(conv_bn(pixels, "stem", scaled(32, width), 3, stride=2))
    for index, (name, channels, stride) in enumerate(_units(_V2_STAGES, width)):
        y = relu6(conv_bn(x, f"{name}/expand", 6 * x.shape[-1], 1)) if index else x
        y = relu6(depthwise_bn(y, f"{name}/depthwise", 3, stride))
        y = conv_bn(y, f"{name}/project" if index else f"{name}/pointwise", channels, 1)
        x = add(x, y, f"{name}/add") if stride == 1 and x.shape == y.shape else y
    x = relu6(conv_bn(x, "head", max(1280, scaled(1280, width)), 1))
    return Graph(pixels, classifier(x, classes))


def mobilenet_v1_acl(size: Size = 224, width: float = 1.0) -> Graph:
    """The Compute Library's, which is TensorFlow's: 1001 probabilities, of which the first is the background."""

    def finish(x: Tensor, name: str) -> Tensor:
        return relu6(batch_norm(x, f"{name}/BatchNorm", epsilon=1e-3))

    pixels = image(size)
    x = finish(conv(pixels, "Conv2d_0", scaled(32, width), 3, stride=2, padding="same", bias=False), "Conv2d_0")
    for index, (_, channels, stride) in enumerate(_units(_V1_STAGES, width), 1):
        depthwise, pointwise = f"Conv2d_{index}_depthwise", f"Conv2d_{index}_pointwise"
        x = finish(depthwise_conv(x, f"{depthwise}/depthwise", 3, stride=stride, padding="same", bias=False), depthwise)
        x = finish(conv(x, pointwise, channels, 1, bias=False), pointwise)
    logits = conv(average_pool(x, name="Logits/pool"), "Logits/Conv2d_1c_1x1", 1001, 1)
    return Graph(pixels, softmax(flatten(logits)))


def mobilenet_v1_acl_folder(size: Size = 224, width: float = 1.0) -> str:
    return f"mobilenet_v1_{f'{width:g}'.replace('.', '')}_{image(size).shape[1]}_model"


def mobilenet_bench(size: Size = 224) -> Graph:
    """The Compute Library's benchmark network: a slim v1 with biases in place of batch norm, and 11 scores."""
    pixels = image(size)
    x = relu6(conv(pixels, "stem", 16, 3, stride=2, padding="same"))
    for index, (_, channels, stride) in enumerate(_units(_V1_STAGES, 0.25)):
        x = relu6(depthwise_conv(x, f"block{index}/depthwise", 3, stride=stride, padding="same"))
        x = relu6(conv(x, f"block{index}/pointwise", channels, 1))
    return Graph(pixels, flatten(sigmoid(conv(average_pool(x, name="pool"), "classifier", 11, 1))))


def _units(stages: list[tuple[int, int, int]], width: float) -> Iterator[tuple[str, int, int]]:
    """Each unit's name, output channels and stride."""
    for stage, (channels, units, stride) in enumerate(stages, 1):
        for unit in range(1, units + 1):
            yield f"stage{stage}/unit{unit}", scaled(channels, width), stride if unit == 1 else 1
