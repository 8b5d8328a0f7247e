"""ResNet (He et al., 2015), with ResNeXt's groups (Xie et al., 2016) and the C and D tweaks (He et al., 2018)."""

import re
from dataclasses import dataclass, replace

from zoo.graph import Graph, Tensor, add, average_pool, max_pool, relu
from zoo.models.blocks import Antialias, Size, classifier, conv_bn, halve, image, scaled, squeeze_excite


@dataclass(frozen=True)
class ResNet:
    depths: tuple[int, int, int, int]
    bottleneck: bool = True
    groups: int = 1
    group_width: int = 64  # in the first stage's bottlenecks
    deep_stem: tuple[int, int, int] | None = None  # the channels of three 3x3 convolutions, in place of one 7x7
    pooled_shortcut: bool = False
    pool_by_conv: bool = False  # in the stem, as in ResNet-RS (Bello et al., 2021)
    squeeze: float = 0  # the share of a block's channels that squeeze-and-excitation keeps
    antialias: Antialias | None = None

    def graph(self, size: Size = 224, classes: int = 1000) -> Graph:
        pixels = image(size)
        x = self._pool(self._stem(pixels))
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                x = self._block(x, f"layer{stage + 1}.{index}", 64 * 2**stage, stride)
        return Graph(pixels, classifier(average_pool(x, name="global_pool"), "fc", classes))

    def _stem(self, x: Tensor) -> Tensor:
        if not self.deep_stem:
            return relu(conv_bn(x, "conv1", 64, 7, stride=2, norm="bn1"))
        x = relu(conv_bn(x, "conv1.0", self.deep_stem[0], 3, stride=2, norm="conv1.1"))
        x = relu(conv_bn(x, "conv1.3", self.deep_stem[1], 3, norm="conv1.4"))
        return relu(conv_bn(x, "conv1.6", self.deep_stem[2], 3, norm="bn1"))

    def _pool(self, x: Tensor) -> Tensor:
        if self.pool_by_conv:
            return relu(conv_bn(x, "maxpool.0", x.shape[-1], 3, stride=2, norm="maxpool.1"))
        if self.antialias == "blur":
            x = max_pool(x, 3, "maxpool.0", stride=1, padding=1)
        return halve(x, "maxpool", self.antialias) if self.antialias else max_pool(x, 3, "maxpool", stride=2, padding=1)

    def _block(self, x: Tensor, name: str, width: int, stride: int) -> Tensor:
        def layer(x: Tensor, number: int, outputs: int, size: int, **options: int) -> Tensor:
            return conv_bn(x, f"{name}.conv{number}", outputs, size, norm=f"{name}.bn{number}", **options)

        def strided(x: Tensor, number: int, outputs: int) -> Tensor:
            if self.antialias and stride > 1:
                return halve(relu(layer(x, number, outputs, 3, groups=self.groups)), f"{name}.aa", self.antialias)
            return relu(layer(x, number, outputs, 3, stride=stride, groups=self.groups))

        if self.bottleneck:
            inner = width * self.groups * self.group_width // 64
            y = relu(layer(x, 1, inner, 1))
            y = strided(y, 2, inner)
            y = layer(y, 3, 4 * width, 1)
        else:
            y = strided(x, 1, width)
            y = layer(y, 2, width, 3)
        if self.squeeze:
            y = squeeze_excite(y, f"{name}.se", scaled(y.shape[-1], self.squeeze, keep=0))
        if x.shape != y.shape:
            x = self._shortcut(x, f"{name}.downsample", y.shape[-1], stride)
        return relu(add(x, y, f"{name}.add"))

    def _shortcut(self, x: Tensor, name: str, outputs: int, stride: int) -> Tensor:
        if not self.pooled_shortcut:
            return conv_bn(x, f"{name}.0", outputs, 1, stride=stride, norm=f"{name}.1")
        if stride > 1:
            x = average_pool(x, stride, f"{name}.0", ceil=True)
        return conv_bn(x, f"{name}.1", outputs, 1, norm=f"{name}.2")


_BY_LAYERS = {
    10: ResNet((1, 1, 1, 1), bottleneck=False),
    18: ResNet((2, 2, 2, 2), bottleneck=False),
    34: ResNet((3, 4, 6, 3), bottleneck=False),
    14: ResNet((1, 1, 1, 1)),
    26: ResNet((2, 2, 2, 2)),
    50: ResNet((3, 4, 6, 3)),
    101: ResNet((3, 4, 23, 3)),
    152: ResNet((3, 8, 36, 3)),
    200: ResNet((3, 24, 36, 3)),
    270: ResNet((4, 29, 53, 4)),
    350: ResNet((4, 36, 72, 4)),
    420: ResNet((4, 44, 87, 4)),
}
# What each part of a name such as "seresnext26d_32x4d" changes.
_PARTS: dict[str, dict] = {
    "wide_": {"group_width": 128},
    "se": {"squeeze": 1 / 16},
    "aa": {"antialias": "average"},
    "blur": {"antialias": "blur"},
    "rs": {"deep_stem": (32, 32, 64), "pooled_shortcut": True, "pool_by_conv": True, "squeeze": 1 / 4},
    "c": {"deep_stem": (32, 32, 64)},
    "d": {"deep_stem": (32, 32, 64), "pooled_shortcut": True},
    "s": {"deep_stem": (64, 64, 128)},
    "t": {"deep_stem": (24, 32, 64), "pooled_shortcut": True},
}
_NAME = re.compile(r"(wide_|se)?resnex?t(aa|blur|rs)?(\d{2,3})([cdst])?(?:_2|_([1-9]\d?)x([1-9]\d?)d)?")


def named(name: str) -> ResNet | None:
    match = _NAME.fullmatch(name)
    if not match or int(match[3]) not in _BY_LAYERS:
        return None
    prefix, kind, layers, stem, groups, group_width = match.groups()
    if ("resnext" in name) != bool(groups) or (prefix == "wide_") != name.endswith("_2"):
        return None
    design = _BY_LAYERS[int(layers)]
    for part in filter(None, (prefix, kind, stem)):
        design = replace(design, **_PARTS[part])
    return replace(design, groups=int(groups), group_width=int(group_width)) if groups else design
