"""MobileNet v1 (Howard et al., 2017), v2 (Sandler et al., 2018), v3 (Howard et al., 2019) and v4 (Qin et al., 2024).

A block's numbers are its repeats, kernel size, stride, expansion and channels.
"""

from dataclasses import replace
from functools import cache

from zoo.graph import Tensor, clip, hard_swish, linear, relu, relu6
from zoo.models.inverted_residual import Block, Excitation, InvertedResidualNet


def _hard_sigmoid(x: Tensor) -> Tensor:
    return clip(linear(x, 1 / 6, 1 / 2), 0, 1)


def _universal(*rows: tuple[int, int, int, int, int]) -> list[Block]:
    """A stage of v4, which halves the map. Rows: repeats, two depthwise sizes (0 for none), expansion, channels."""
    return [
        Block("universal", repeats, size, 2, expansion, channels, first_size=first_size)
        for repeats, first_size, size, expansion, channels in rows
    ]


def _last(channels: int) -> list[Block]:
    return [Block("conv", 1, 1, 1, 1, channels, residual=False)]


_V1 = [
    [Block("v1", repeats, 3, stride, 1, channels, residual=False)]
    for repeats, stride, channels in [(1, 1, 64), (2, 2, 128), (2, 2, 256), (6, 2, 512), (2, 2, 1024)]
]
_V2 = [
    [Block("separable", 1, 3, 1, 1, 16)],
    [Block("inverted", 2, 3, 2, 6, 24)],
    [Block("inverted", 3, 3, 2, 6, 32)],
    [Block("inverted", 4, 3, 2, 6, 64)],
    [Block("inverted", 3, 3, 1, 6, 96)],
    [Block("inverted", 3, 3, 2, 6, 160)],
    [Block("inverted", 1, 3, 1, 6, 320)],
]
_V3_LARGE = [
    [Block("separable", 1, 3, 1, 1, 16, activation=relu)],
    [Block("inverted", 1, 3, 2, 4, 24, activation=relu), Block("inverted", 1, 3, 1, 3, 24, activation=relu)],
    [Block("inverted", 3, 5, 2, 3, 40, excite=True, activation=relu)],
    [Block("inverted", 1, 3, 2, 6, 80), Block("inverted", 1, 3, 1, 2.5, 80), Block("inverted", 2, 3, 1, 2.3, 80)],
    [Block("inverted", 2, 3, 1, 6, 112, excite=True)],
    [Block("inverted", 3, 5, 2, 6, 160, excite=True)],
    _last(960),
]
_V3_SMALL = [
    [Block("separable", 1, 3, 2, 1, 16, excite=True, activation=relu)],
    [Block("inverted", 1, 3, 2, 4.5, 24, activation=relu), Block("inverted", 1, 3, 1, 3.67, 24, activation=relu)],
    [Block("inverted", 1, 5, 2, 4, 40, excite=True), Block("inverted", 2, 5, 1, 6, 40, excite=True)],
    [Block("inverted", 2, 5, 1, 3, 48, excite=True)],
    [Block("inverted", 3, 5, 2, 6, 96, excite=True)],
    _last(576),
]
# fmt: off
_V4_SMALL = [
    [Block("conv", 1, 3, 2, 1, 32), *_last(32)],
    [Block("conv", 1, 3, 2, 1, 96), *_last(64)],
    _universal((1, 5, 5, 3, 96), (4, 0, 3, 2, 96), (1, 3, 0, 4, 96)),
    _universal((1, 3, 3, 6, 128), (1, 5, 5, 4, 128), (1, 0, 5, 4, 128), (1, 0, 5, 3, 128), (2, 0, 3, 4, 128)),
    _last(960),
]
_V4_MEDIUM = [
    [Block("fused", 1, 3, 2, 4, 48)],
    _universal((1, 3, 5, 4, 80), (1, 3, 3, 2, 80)),
    _universal((1, 3, 5, 6, 160), (2, 3, 3, 4, 160), (1, 3, 5, 4, 160), (1, 3, 3, 4, 160), (1, 3, 0, 4, 160),
               (1, 0, 0, 2, 160), (1, 3, 0, 4, 160)),
    _universal((1, 5, 5, 6, 256), (1, 5, 5, 4, 256), (2, 3, 5, 4, 256), (1, 0, 0, 4, 256), (1, 3, 0, 4, 256),
               (1, 3, 5, 2, 256), (1, 5, 5, 4, 256), (2, 0, 0, 4, 256), (1, 5, 0, 2, 256)),
    _last(960),
]
_V4_LARGE = [
    [Block("fused", 1, 3, 2, 4, 48)],
    _universal((1, 3, 5, 4, 96), (1, 3, 3, 4, 96)),
    _universal((1, 3, 5, 4, 192), (3, 3, 3, 4, 192), (1, 3, 5, 4, 192), (5, 5, 3, 4, 192), (1, 3, 0, 4, 192)),
    _universal((4, 5, 5, 4, 512), (1, 5, 0, 4, 512), (1, 5, 3, 4, 512), (2, 5, 0, 4, 512), (1, 5, 3, 4, 512),
               (1, 5, 5, 4, 512), (3, 5, 0, 4, 512)),
    _last(960),
]
# fmt: on


def v1(width: float = 1.0) -> InvertedResidualNet:
    return InvertedResidualNet(_V1, relu6, head=0).wider(width, head=False)


def v2(width: float = 1.0) -> InvertedResidualNet:
    design = InvertedResidualNet(_V2, relu6).wider(width)
    return replace(design, head=max(1280, design.head))


def _v2_deep(width: float, depth: float) -> InvertedResidualNet:
    return InvertedResidualNet(_V2, relu6).wider(width, stem=False, head=False).deeper(depth, slice(1, -1))


def _v3(stages: list[list[Block]], width: float = 1.0) -> InvertedResidualNet:
    excitation = Excitation(of_expanded=True, rounded=True, activation=relu, gate=_hard_sigmoid)
    design = InvertedResidualNet(stages, hard_swish, 16, 1024 if stages is _V3_SMALL else 1280, "bias", excitation)
    return design.wider(width, stem=width >= 0.75, head=False)


def _minimal(v3: InvertedResidualNet) -> InvertedResidualNet:
    """Without what some accelerators lack: hard swish, 5x5 kernels and squeeze-and-excitation."""
    stages = [[replace(row, size=min(row.size, 3), excite=False) for row in rows] for rows in v3.stages]
    return replace(v3, stages=stages, activation=relu)


def _v3_rw() -> InvertedResidualNet:
    """timm's first v3, from before the paper's code was out."""
    stages = [[replace(_V3_LARGE[0][0], residual=False)], *_V3_LARGE[1:]]
    excitation = Excitation(of_expanded=True, gate=_hard_sigmoid)
    return InvertedResidualNet(stages, hard_swish, 16, 1280, "no_bias", excitation, epsilon=1e-3)


def _v4(stages: list[list[Block]], stem: int = 32) -> InvertedResidualNet:
    return InvertedResidualNet(stages, relu, stem, pooled_head="norm")


@cache
def variants() -> dict[str, InvertedResidualNet]:
    """Built on first use, since this module is imported whenever the catalogue is."""
    v3 = {
        **{f"mobilenetv3_large_{percent:03}": _v3(_V3_LARGE, percent / 100) for percent in (75, 100)},
        **{f"mobilenetv3_small_{percent:03}": _v3(_V3_SMALL, percent / 100) for percent in (50, 75, 100)},
    }
    return {
        "mobilenetv1_100": v1(),
        "mobilenetv1_100h": replace(v1(), head=1024),
        "mobilenetv1_125": v1(1.25),
        **{f"mobilenetv2_{percent:03}": v2(percent / 100) for percent in (35, 50, 75, 100, 140)},
        "mobilenetv2_110d": _v2_deep(1.1, 1.2),
        "mobilenetv2_120d": _v2_deep(1.2, 1.4),
        **v3,
        **{f"tf_{name}": design.from_tensorflow() for name, design in v3.items()},
        "tf_mobilenetv3_large_minimal_100": _minimal(_v3(_V3_LARGE)).from_tensorflow(),
        "tf_mobilenetv3_small_minimal_100": _minimal(_v3(_V3_SMALL)).from_tensorflow(),
        "mobilenetv3_large_150d": _v3(_V3_LARGE, 1.5).deeper(1.2),
        "mobilenetv3_rw": _v3_rw(),
        "mobilenetv4_conv_small_035": _v4(_V4_SMALL).wider(0.35, stem=False, head=False),
        "mobilenetv4_conv_small_050": _v4(_V4_SMALL).wider(0.5, stem=False, head=False),
        "mobilenetv4_conv_small": _v4(_V4_SMALL),
        "mobilenetv4_conv_medium": _v4(_V4_MEDIUM),
        "mobilenetv4_conv_aa_medium": replace(_v4(_V4_MEDIUM), antialias="average"),
        "mobilenetv4_conv_blur_medium": replace(_v4(_V4_MEDIUM), antialias="blur_with_zeros"),
        "mobilenetv4_conv_large": _v4(_V4_LARGE, stem=24),
        "mobilenetv4_conv_aa_large": replace(_v4(_V4_LARGE, stem=24), antialias="average"),
    }
