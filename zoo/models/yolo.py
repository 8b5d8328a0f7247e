"""YOLOv3 and its tiny form (Redmon and Farhadi, 2018), and Yolo-Fastest 1.1 XL (dog-qiuqiu, 2021).

The convolutions run in the order of the official cfg files, which is the order of their `.weights`.
"""

from zoo.graph import Graph, Tensor, add, concat, conv, leaky_relu, max_pool, resize
from zoo.models.blocks import Size, class_count, conv_bn, depthwise_bn, image
from zoo.models.boxes import Anchors, decode, head, replace_anchors

# From the coarsest head to the finest.
YOLOV3_ANCHORS = [(116, 90), (156, 198), (373, 326)], [(30, 61), (62, 45), (59, 119)], [(10, 13), (16, 30), (33, 23)]
_TINY_ANCHORS = [(81, 82), (135, 169), (344, 319)], [(10, 14), (23, 27), (37, 58)]
_FASTEST_ANCHORS = [(115, 73), (119, 199), (242, 238)], [(12, 18), (37, 49), (52, 132)]
# Output channels, units, the first's stride, and the channels inside the others.
_FASTEST_STAGES = [(8, 2, 1, 16), (16, 3, 2, 64), (16, 3, 2, 96), (32, 5, 1, 192), (48, 5, 2, 272), (96, 6, 2, 448)]


def yolov3(size: Size = 416, classes: int = 80) -> Graph:
    pixels = image(size, multiple=32)
    x = _unit(pixels, "stem", 32, 3)
    stages = []
    for stage, (units, depth) in enumerate([(1, 64), (2, 128), (8, 256), (8, 512), (4, 1024)], 1):
        x = _unit(x, f"stage{stage}/down", depth, 3, stride=2)
        for unit in range(1, units + 1):
            name = f"stage{stage}/unit{unit}"
            x = add(x, _unit(_unit(x, f"{name}/conv1", depth // 2, 1), f"{name}/conv2", depth, 3), f"{name}/add")
        stages.append(x)
    features = []
    for level, depth in enumerate([512, 256, 128], 1):
        if level > 1:
            x = _merge(_unit(x, f"head{level}/reduce", depth, 1), stages[-level], f"head{level}")
        x = _unit(x, f"head{level}/conv1", depth, 1)
        for step in (2, 4):
            x = _unit(_unit(x, f"head{level}/conv{step}", 2 * depth, 3), f"head{level}/conv{step + 1}", depth, 1)
        features.append(_unit(x, f"head{level}/conv6", 2 * depth, 3))
    return _detect(pixels, features, YOLOV3_ANCHORS, classes)


def yolov3_tiny(size: Size = 416, classes: int = 80) -> Graph:
    x = pixels = image(size, multiple=32)
    for stage, depth in enumerate([16, 32, 64, 128, 256], 1):
        skip = _unit(x, f"stage{stage}/conv", depth, 3)
        x = max_pool(skip, 2, f"stage{stage}/pool")
    x = max_pool(_unit(x, "stage6/conv", 512, 3), 2, "stage6/pool", stride=1, padding=(0, 1))
    x = _unit(_unit(x, "stage7/conv1", 1024, 3), "stage7/conv2", 256, 1)
    fine = _merge(_unit(x, "head2/reduce", 128, 1), skip, "head2")
    features = [_unit(x, "head1/conv", 512, 3), _unit(fine, "head2/conv", 256, 3)]
    return _detect(pixels, features, _TINY_ANCHORS, classes)


def with_published_tiny_anchors(graph: Graph) -> Graph:
    """The published file was trained with `mask=1,2,3` in its fine head. Only the cfg has since become 0,1,2."""
    return replace_anchors(graph, _TINY_ANCHORS[1], [(23, 27), (37, 58), (81, 82)])


def yolo_fastest(size: Size = 320, classes: int = 80) -> Graph:
    pixels = image(size, multiple=32)
    x = _unit(pixels, "stem", 16, 3, stride=2)
    stages = []
    entries = [16, 48, 64, 96, 192, 272]  # the channels inside each stage's first unit
    for stage, ((depth, units, stride, inner), entry) in enumerate(zip(_FASTEST_STAGES, entries, strict=True), 1):
        x = _inverted(x, f"stage{stage}/unit1", entry, depth, stride)
        for unit in range(2, units + 1):
            name = f"stage{stage}/unit{unit}"
            x = add(x, _inverted(x, name, inner, depth), f"{name}/add")
        stages.append(x)
    pools = [max_pool(x, side, f"pyramid/pool{side}", stride=1, padding=side // 2) for side in (9, 5, 3)]
    x = _unit(concat([*pools, x], "pyramid/concat"), "pyramid/conv", 96, 1)
    features = []
    for level, y in enumerate([x, _merge(x, stages[-2], "head2")], 1):
        for step in (1, 2):
            y = leaky_relu(depthwise_bn(y, f"head{level}/depthwise{step}", 5), 0.1)
            y = conv_bn(y, f"head{level}/pointwise{step}", y.shape[-1], 1)
        features.append(y)
    return _detect(pixels, features, _FASTEST_ANCHORS, classes)


def _unit(x: Tensor, name: str, outputs: int, size: int, stride: int = 1) -> Tensor:
    return leaky_relu(conv_bn(x, name, outputs, size, stride=stride), 0.1)


def _inverted(x: Tensor, name: str, inner: int, outputs: int, stride: int = 1) -> Tensor:
    x = leaky_relu(depthwise_bn(_unit(x, f"{name}/expand", inner, 1), f"{name}/depthwise", 3, stride), 0.1)
    return conv_bn(x, f"{name}/project", outputs, 1)


def _merge(coarse: Tensor, fine: Tensor, name: str) -> Tensor:
    return concat([resize(coarse, name=f"{name}/upsample", scale=2), fine], f"{name}/concat")


def _detect(pixels: Tensor, features: list[Tensor], anchors: tuple[Anchors, ...], classes: int) -> Graph:
    heads = [
        head(pixels, conv(x, f"head{level}/output", len(sizes) * (5 + class_count(classes)), 1), sizes)
        for level, (x, sizes) in enumerate(zip(features, anchors, strict=True), 1)
    ]
    return Graph(pixels, decode(heads))
