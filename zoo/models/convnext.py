"""ConvNeXt (Liu et al., 2022) and ConvNeXt V2 (Woo et al., 2023)."""

import math
from dataclasses import dataclass, replace

from zoo.graph import (
    Graph,
    Tensor,
    add,
    apply,
    average_pool,
    conv,
    depthwise_conv,
    fully_connected,
    gelu,
    l2_pool,
    layer_norm,
    multiply,
    ops,
    parameter,
)
from zoo.models.blocks import Size, classifier, image


@dataclass(frozen=True)
class ConvNeXt:
    depths: tuple[int, int, int, int]
    width: int  # of the first stage; each of the others doubles it
    v2: bool = False
    overlapping_stem: int = 0  # the channels between two 3x3 convolutions, in place of one 4x4
    norm_before_pool: bool = False
    hidden_head: bool = False  # a fully connected layer in front of the classifier
    epsilon: float = 1e-6

    def graph(self, size: Size = 224, classes: int = 1000) -> Graph:
        pixels = image(size)
        x = self._stem(pixels)
        for stage, depth in enumerate(self.depths):
            name = f"stages.{stage}"
            if stage > 0:
                x = conv(self._norm(x, f"{name}.downsample.0"), f"{name}.downsample.1", 2 * x.shape[-1], 2, stride=2)
            for index in range(depth):
                x = self._block(x, f"{name}.blocks.{index}")
        return Graph(pixels, classifier(self._head(x), "head.fc", classes))

    def _stem(self, x: Tensor) -> Tensor:
        if not self.overlapping_stem:
            return self._norm(conv(x, "stem.0", self.width, 4, stride=4), "stem.1")
        x = conv(x, "stem.0", self.overlapping_stem, 3, stride=2, padding=1)
        return self._norm(conv(x, "stem.1", self.width, 3, stride=2, padding=1), "stem.2")

    def _block(self, x: Tensor, name: str) -> Tensor:
        channels = x.shape[-1]
        y = self._norm(depthwise_conv(x, f"{name}.conv_dw", 7, padding=3), f"{name}.norm")
        y = gelu(conv(y, f"{name}.mlp.fc1", 4 * channels, 1))
        if self.v2:
            y = _global_response_norm(y, f"{name}.mlp.grn")
        y = conv(y, f"{name}.mlp.fc2", channels, 1)
        if not self.v2:
            y = y * parameter(f"{name}.gamma", (channels,), "scale")
        return add(x, y, f"{name}.add")

    def _head(self, x: Tensor) -> Tensor:
        if self.norm_before_pool:
            return average_pool(self._norm(x, "norm_pre"), name="head.global_pool")
        x = self._norm(average_pool(x, name="head.global_pool"), "head.norm")
        return gelu(fully_connected(x, "head.pre_logits.fc", x.shape[-1])) if self.hidden_head else x

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return layer_norm(x, name, epsilon=self.epsilon)


def _global_response_norm(x: Tensor, name: str) -> Tensor:
    """Weighs each channel by its L2 norm over the map, against the other channels'."""
    _, height, width, channels = x.shape
    norms = l2_pool(x, name=f"{name}.pool")  # a root mean square, so epsilon is scaled to match
    shares = norms / (apply(ops.Reduce("mean", (3,)), norms) + 1e-6 / math.sqrt(height * width))
    gamma, beta = parameter(f"{name}/gamma", (channels,), "shift"), parameter(f"{name}/beta", (channels,), "shift")
    return add(multiply(x, shares * gamma + 1, f"{name}.scale"), beta, name)


_SIZES = {
    "atto": ConvNeXt((2, 2, 6, 2), 40),
    "femto": ConvNeXt((2, 2, 6, 2), 48),
    "pico": ConvNeXt((2, 2, 6, 2), 64),
    "nano": ConvNeXt((2, 2, 8, 2), 80),
    "tiny": ConvNeXt((3, 3, 9, 3), 96),
    "small": ConvNeXt((3, 3, 27, 3), 96),
    "base": ConvNeXt((3, 3, 27, 3), 128),
    "large": ConvNeXt((3, 3, 27, 3), 192),
}
VARIANTS = {
    **{f"convnext_{size}": design for size, design in _SIZES.items()},
    "convnext_xlarge": ConvNeXt((3, 3, 27, 3), 256),
    "convnext_xxlarge": ConvNeXt((3, 4, 30, 3), 384, epsilon=1e-5),
    **{
        f"convnext_{size}_ols": replace(_SIZES[size], overlapping_stem=channels)
        for size, channels in {"atto": 24, "femto": 24, "pico": 32, "nano": 80}.items()
    },
    "convnext_tiny_hnf": replace(_SIZES["tiny"], norm_before_pool=True),
    "convnext_large_mlp": replace(_SIZES["large"], hidden_head=True),
    **{f"convnextv2_{size}": replace(design, v2=True) for size, design in _SIZES.items()},
    "convnextv2_huge": ConvNeXt((3, 3, 27, 3), 352, v2=True),
}
