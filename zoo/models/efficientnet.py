"""EfficientNet (Tan and Le, 2019), its Lite form, and EfficientNetV2 (Tan and Le, 2021).

A block's numbers are its repeats, kernel size, stride, expansion and channels.
"""

from dataclasses import replace

from zoo.graph import relu6, swish
from zoo.models.inverted_residual import Block, InvertedResidualNet

_B0 = [
    [Block("separable", 1, 3, 1, 1, 16, excite=True)],
    [Block("inverted", 2, 3, 2, 6, 24, excite=True)],
    [Block("inverted", 2, 5, 2, 6, 40, excite=True)],
    [Block("inverted", 3, 3, 2, 6, 80, excite=True)],
    [Block("inverted", 3, 5, 1, 6, 112, excite=True)],
    [Block("inverted", 4, 5, 2, 6, 192, excite=True)],
    [Block("inverted", 1, 3, 1, 6, 320, excite=True)],
]
# Compound scaling: the width and the depth of B0 to B8.
_SCALES = [(1.0, 1.0), (1.0, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2), (1.8, 2.6), (2.0, 3.1), (2.2, 3.6)]

# V2's stages, which its variants fill with their own repeats and channels.
_V2 = [
    Block("conv", 0, 3, 1, 1, 0),
    Block("fused", 0, 3, 2, 4, 0),
    Block("fused", 0, 3, 2, 4, 0),
    Block("inverted", 0, 3, 2, 4, 0, excite=True),
    Block("inverted", 0, 3, 1, 6, 0, excite=True),
    Block("inverted", 0, 3, 2, 6, 0, excite=True),
    Block("inverted", 0, 3, 1, 6, 0, excite=True),
]


def _v1(width: float, depth: float) -> InvertedResidualNet:
    return InvertedResidualNet(_B0, swish).wider(width).deeper(depth)


def _lite(width: float, depth: float) -> InvertedResidualNet:
    """ReLU6 and no squeeze-and-excitation, so that it quantizes well. Its ends are not scaled."""
    stages = [[replace(row, excite=False)] for (row,) in _B0]
    return InvertedResidualNet(stages, relu6).wider(width, stem=False, head=False).deeper(depth, slice(1, -1))


def _v2(stem: int, repeats: list[int], channels: list[int]) -> InvertedResidualNet:
    rows = zip(_V2, repeats, channels, strict=False)
    return InvertedResidualNet([[replace(row, repeats=n, channels=c)] for row, n, c in rows], swish, stem)


_V2_B0 = _v2(32, [1, 2, 2, 3, 5, 8], [16, 32, 48, 96, 112, 192])
_V2_S = _v2(24, [2, 4, 4, 6, 9, 15], [24, 48, 64, 128, 160, 256])
_V2_RW = _v2(24, [2, 4, 4, 6, 9, 15], [24, 48, 64, 128, 160, 272])
_V2_RW = replace(_V2_RW, stages=[[Block("fused", 2, 3, 1, 1, 24)], *_V2_RW.stages[1:]], head=1792)

_PAPERS = {
    **{f"efficientnet_b{number}": _v1(*scale) for number, scale in enumerate(_SCALES)},
    "efficientnet_l2": _v1(4.3, 5.3),
    **{f"efficientnet_lite{number}": _lite(*scale) for number, scale in enumerate(_SCALES[:5])},
    **{
        f"efficientnetv2_b{number}": _V2_B0.wider(width, keep=0).deeper(depth)
        for number, (width, depth) in enumerate(_SCALES[:4])
    },
    "efficientnetv2_s": _V2_S,
    "efficientnetv2_m": _v2(24, [3, 5, 5, 7, 14, 18, 5], [24, 48, 80, 160, 176, 304, 512]),
    "efficientnetv2_l": _v2(32, [4, 7, 7, 10, 19, 25, 7], [32, 64, 96, 192, 224, 384, 640]),
    "efficientnetv2_xl": _v2(32, [4, 8, 8, 16, 24, 32, 8], [32, 64, 96, 192, 256, 512, 640]),
}
VARIANTS = {
    **_PAPERS,
    **{f"tf_{name}": design.from_tensorflow() for name, design in _PAPERS.items()},
    "efficientnetv2_rw_t": _V2_S.wider(0.8).deeper(0.9),
    "efficientnetv2_rw_s": _V2_RW,
    "efficientnetv2_rw_m": _V2_RW.wider(1.2).deeper(1.2, slice(4)).deeper(1.6, slice(4, None)),
}
