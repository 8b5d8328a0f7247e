"""RegNetX and RegNetY (Radosavovic et al., 2020)."""

import math
from dataclasses import dataclass, replace
from itertools import groupby

from zoo.graph import Graph, Tensor, add, average_pool, relu
from zoo.models.blocks import Size, classifier, conv_bn, image, squeeze_excite


@dataclass(frozen=True)
class RegNet:
    depth: int
    initial_width: int  # the paper's w0
    slope: float  # wa
    multiplier: float  # wm
    group_width: int
    excite: bool = False  # whether it has squeeze-and-excitation, as a RegNetY does
    torchvision: bool = False  # which has its own way to round a width to whole groups

    def graph(self, size: Size = 224, classes: int = 1000) -> Graph:
        pixels = image(size)
        x = relu(_conv(pixels, "stem", 32, 3, stride=2))
        for stage, (width, blocks) in enumerate(groupby(map(self._width, range(self.depth))), 1):
            for index, _ in enumerate(blocks, 1):
                x = self._block(x, f"s{stage}.b{index}", width, stride=2 if index == 1 else 1)
        return Graph(pixels, classifier(average_pool(x, name="head.global_pool"), "head.fc", classes))

    def _width(self, block: int) -> int:
        """Widths grow along a line, quantized to powers of the multiplier. Blocks of one width are a stage."""
        power = round(math.log(1 + self.slope * block / self.initial_width, self.multiplier))
        return 8 * round(self.initial_width * self.multiplier**power / 8)

    def _block(self, x: Tensor, name: str, width: int, stride: int) -> Tensor:
        group_width = min(self.group_width, width)
        groups = math.floor(width / group_width + 0.5) if self.torchvision else round(width / group_width)
        if self.torchvision and groups * group_width < 0.9 * width:
            groups += 1
        width = groups * group_width
        y = relu(_conv(x, f"{name}.conv1", width, 1))
        y = relu(_conv(y, f"{name}.conv2", width, 3, stride, groups))
        if self.excite:
            y = squeeze_excite(y, f"{name}.se", round(x.shape[-1] / 4))
        y = _conv(y, f"{name}.conv3", width, 1)
        if stride > 1:
            x = _conv(x, f"{name}.downsample", width, 1, stride)
        return relu(add(x, y, f"{name}.add"))


def _conv(x: Tensor, name: str, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Tensor:
    return conv_bn(x, f"{name}.conv", outputs, size, norm=f"{name}.bn", stride=stride, groups=groups)


# By their multiplies, in hundreds of millions.
_X = {
    "002": RegNet(13, 24, 36.44, 2.49, 8),
    "004": RegNet(22, 24, 24.48, 2.54, 16),
    "004_tv": RegNet(22, 24, 24.48, 2.54, 16, torchvision=True),
    "006": RegNet(16, 48, 36.97, 2.24, 24),
    "008": RegNet(16, 56, 35.73, 2.28, 16),
    "016": RegNet(18, 80, 34.01, 2.25, 24),
    "032": RegNet(25, 88, 26.31, 2.25, 48),
    "040": RegNet(23, 96, 38.65, 2.43, 40),
    "064": RegNet(17, 184, 60.83, 2.07, 56),
    "080": RegNet(23, 80, 49.56, 2.88, 120),
    "120": RegNet(19, 168, 73.36, 2.37, 112),
    "160": RegNet(22, 216, 55.59, 2.1, 128),
    "320": RegNet(23, 320, 69.86, 2.0, 168),
}
_Y = {
    "002": RegNet(13, 24, 36.44, 2.49, 8),
    "004": RegNet(16, 48, 27.89, 2.09, 8),
    "006": RegNet(15, 48, 32.54, 2.32, 16),
    "008": RegNet(14, 56, 38.84, 2.4, 16),
    "008_tv": RegNet(14, 56, 38.84, 2.4, 16, torchvision=True),
    "016": RegNet(27, 48, 20.71, 2.65, 24),
    "032": RegNet(21, 80, 42.63, 2.66, 24),
    "040": RegNet(22, 96, 31.41, 2.24, 64),
    "064": RegNet(25, 112, 33.22, 2.27, 72),
    "080": RegNet(17, 192, 76.82, 2.19, 56),
    "080_tv": RegNet(17, 192, 76.82, 2.19, 56, torchvision=True),
    "120": RegNet(19, 168, 73.36, 2.37, 112),
    "160": RegNet(18, 200, 106.23, 2.48, 112),
    "320": RegNet(20, 232, 115.89, 2.53, 232),
    "640": RegNet(20, 352, 147.48, 2.4, 328),
    "1280": RegNet(27, 456, 160.83, 2.52, 264),
    "2560": RegNet(27, 640, 230.83, 2.53, 373),
}
VARIANTS = {
    **{f"regnetx_{cost}": design for cost, design in _X.items()},
    **{f"regnety_{cost}": replace(design, excite=True) for cost, design in _Y.items()},
}
