"""The Compute Library's own classifiers, with its names for their layers."""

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
    max_pool,
    relu,
    relu6,
    scale,
    sigmoid,
    softmax,
)
from zoo.models.blocks import Size, image, scaled

_MOBILENET_STAGES = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]  # channels, units, first stride
_RESNEXT_STAGES = [(256, 3, 1), (512, 4, 2), (1024, 6, 2), (2048, 3, 2)]


def mobilenet_v1(size: Size = 224, width: float = 1.0) -> Graph:
    """TensorFlow's: 1001 probabilities, of which the first is the background."""

    def finish(x: Tensor, name: str) -> Tensor:
        return relu6(batch_norm(x, f"{name}/BatchNorm", epsilon=1e-3))

    pixels = image(size)
    x = finish(conv(pixels, "Conv2d_0", scaled(32, width), 3, stride=2, padding="same", bias=False), "Conv2d_0")
    for index, (_, channels, stride) in enumerate(_units(_MOBILENET_STAGES, width), 1):
        depthwise, pointwise = f"Conv2d_{index}_depthwise", f"Conv2d_{index}_pointwise"
        x = finish(depthwise_conv(x, f"{depthwise}/depthwise", 3, stride=stride, padding="same", bias=False), depthwise)
        x = finish(conv(x, pointwise, channels, 1, bias=False), pointwise)
    logits = conv(average_pool(x, name="Logits/pool"), "Logits/Conv2d_1c_1x1", 1001, 1)
    return Graph(pixels, softmax(flatten(logits)))


def mobilenet_v1_folder(size: Size = 224, width: float = 1.0) -> str:
    return f"mobilenet_v1_{f'{width:g}'.replace('.', '')}_{image(size).shape[1]}_model"


def mobilenet_bench(size: Size = 224) -> Graph:
    """The benchmark network: a slim v1 with biases in place of batch norm, and 11 scores."""
    pixels = image(size)
    x = relu6(conv(pixels, "stem", 16, 3, stride=2, padding="same"))
    for index, (_, channels, stride) in enumerate(_units(_MOBILENET_STAGES, 0.25)):
        x = relu6(depthwise_conv(x, f"block{index}/depthwise", 3, stride=stride, padding="same"))
        x = relu6(conv(x, f"block{index}/pointwise", channels, 1))
    return Graph(pixels, flatten(sigmoid(conv(average_pool(x, name="pool"), "classifier", 11, 1))))


def resnext50(size: Size = 224) -> Graph:
    """Raw BGR pixels in, 2048 features out, and most batch norms already folded."""
    pixels = image(size)
    x = relu(conv(scale(pixels, "bn_data"), "conv0", 64, 7, stride=2, padding=(2, 3)))
    x = max_pool(x, 3, "pool0", stride=2, padding=(0, 1))
    for name, depth, stride in _units(_RESNEXT_STAGES):
        x = _bottleneck(x, name, depth, stride)
    return Graph(pixels, flatten(average_pool(x, name="pool1"), "predictions"))


def _bottleneck(x: Tensor, name: str, depth: int, stride: int) -> Tensor:
    y = relu(conv(x, f"{name}/conv1", depth // 2, 1), f"{name}/conv1/relu")
    y = conv(y, f"{name}/conv2", depth // 2, 3, stride=stride, padding=(2 - stride, 1), groups=32, bias=False)
    y = conv(relu(scale(y, f"{name}/bn2"), f"{name}/conv2/relu"), f"{name}/conv3", depth, 1)
    if y.shape != x.shape:
        x = scale(conv(x, f"{name}/sc", depth, 1, stride=stride, bias=False), f"{name}/sc_bn")
    return relu(add(x, y, f"{name}/add"))


def _units(stages: list[tuple[int, int, int]], width: float = 1.0) -> Iterator[tuple[str, int, int]]:
    """Each unit's name, output channels and stride."""
    for stage, (channels, units, stride) in enumerate(stages, 1):
        for unit in range(1, units + 1):
            yield f"stage{stage}/unit{unit}", scaled(channels, width), stride if unit == 1 else 1
