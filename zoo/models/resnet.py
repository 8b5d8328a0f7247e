"""ResNet50 (He et al., 2015) and ResNeXt50 32x4d (Xie et al., 2016)."""

from collections.abc import Iterator

from zoo.graph import Graph, Tensor, add, average_pool, conv, flatten, max_pool, relu, scale
from zoo.models.blocks import Size, classifier, conv_bn, image


def resnet50(size: Size = 224, classes: int = 1000) -> Graph:
    return _resnet(size, classes, squeeze=4, groups=1)


def resnext50(size: Size = 224, classes: int = 1000) -> Graph:
    return _resnet(size, classes, squeeze=2, groups=32)


def resnext50_acl(size: Size = 224) -> Graph:
    """The Compute Library's: raw BGR pixels in, 2048 features out, and most batch norms already folded."""
    pixels = image(size)
    x = relu(conv(scale(pixels, "bn_data"), "conv0", 64, 7, stride=2, padding=(2, 3)))
    x = max_pool(x, 3, "pool0", stride=2, padding=(0, 1))
    for name, depth, stride in _units():
        x = _acl_bottleneck(x, name, depth, stride)
    return Graph(pixels, flatten(average_pool(x, name="pool1"), "predictions"))


def _resnet(size: Size, classes: int, squeeze: int, groups: int) -> Graph:
    pixels = image(size)
    x = relu(conv_bn(pixels, "stem/conv", 64, 7, stride=2))
    x = max_pool(x, 3, "stem/pool", stride=2, padding=1)
    for name, depth, stride in _units():
        x = _bottleneck(x, name, depth // squeeze, depth, stride, groups)
    return Graph(pixels, classifier(x, classes))


def _units() -> Iterator[tuple[str, int, int]]:
    """Each bottleneck's name, output channels and stride."""
    for stage, (units, depth) in enumerate([(3, 256), (4, 512), (6, 1024), (3, 2048)], 1):
        for unit in range(1, units + 1):
            yield f"stage{stage}/unit{unit}", depth, 2 if unit == 1 and stage > 1 else 1


def _bottleneck(x: Tensor, name: str, inner: int, depth: int, stride: int, groups: int) -> Tensor:
    y = relu(conv_bn(x, f"{name}/conv1", inner, 1))
    y = relu(conv_bn(y, f"{name}/conv2", inner, 3, stride=stride, groups=groups))
    y = conv_bn(y, f"{name}/conv3", depth, 1)
    if y.shape != x.shape:
        x = conv_bn(x, f"{name}/shortcut", depth, 1, stride=stride)
    return relu(add(x, y, f"{name}/add"))


def _acl_bottleneck(x: Tensor, name: str, depth: int, stride: int) -> Tensor:
    y = relu(conv(x, f"{name}/conv1", depth // 2, 1), f"{name}/conv1/relu")
    y = conv(y, f"{name}/conv2", depth // 2, 3, stride=stride, padding=(2 - stride, 1), groups=32, bias=False)
    y = conv(relu(scale(y, f"{name}/bn2"), f"{name}/conv2/relu"), f"{name}/conv3", depth, 1)
    if y.shape != x.shape:
        x = scale(conv(x, f"{name}/sc", depth, 1, stride=stride, bias=False), f"{name}/sc_bn")
    return relu(add(x, y, f"{name}/add"))
