"""The blocks that MobileNets and EfficientNets are made of, and the network that a table of them describes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from zoo.graph import Graph, Tensor, add, average_pool, conv, identity, sigmoid
from zoo.models.blocks import Activation, Antialias, Size, classifier, conv_bn, halve, image, scaled, squeeze_excite


@dataclass(frozen=True)
class Block:
    """A row of a paper's table. Only the first block of a stage takes its stride."""

    kind: Literal["conv", "v1", "separable", "inverted", "fused", "universal"]
    repeats: int
    size: int
    stride: int
    expansion: float
    channels: int
    excite: bool = False  # whether it has squeeze-and-excitation
    activation: Activation | None = None  # in place of the network's
    first_size: int = 0  # of a universal block's depthwise convolution in front of its expansion
    residual: bool = True  # where the shapes allow it


@dataclass(frozen=True)
class Excitation:
    """Squeeze-and-excitation keeps a quarter of the block's input channels, or of its expanded ones."""

    of_expanded: bool = False
    rounded: bool = False  # to a multiple of 8
    activation: Activation | None = None  # in place of the block's
    gate: Activation = sigmoid


@dataclass(frozen=True)
class InvertedResidualNet:
    stages: Sequence[Sequence[Block]]
    activation: Activation
    stem: int = 32
    head: int = 1280  # 0 for none
    pooled_head: Literal["bias", "no_bias", "norm"] | None = None  # what the head has, if it comes after the pool
    excitation: Excitation = Excitation()
    antialias: Antialias | None = None
    epsilon: float = 1e-5
    same_padding: bool = False

    def graph(self, size: Size = 224, classes: int = 1000) -> Graph:
        pixels = image(size)
        x = self.activation(self._conv(pixels, "conv_stem", "bn1", self.stem, 3, stride=2))
        for stage, rows in enumerate(self.stages):
            blocks = [row for row in rows for _ in range(row.repeats)]
            for index, block in enumerate(blocks):
                name, stride = f"blocks.{stage}.{index}", 1 if index else block.stride
                y = self._block(x, name, block, stride)
                x = add(x, y, f"{name}.add") if block.residual and stride == 1 and x.shape == y.shape else y
        return Graph(pixels, classifier(self._head(x), "classifier", classes))

    def _block(self, x: Tensor, name: str, block: Block, stride: int) -> Tensor:
        activate = block.activation or self.activation
        inputs = x.shape[-1]
        expanded = scaled(inputs, block.expansion)

        def layer(
            x: Tensor, names: str, outputs: int, size: int, activate: Activation, stride: int = 1, groups: int = 1
        ) -> Tensor:
            conv_name, norm_name = (f"{name}.{part}" for part in names.split())
            if self.antialias and stride > 1:
                y = activate(self._conv(x, conv_name, norm_name, outputs, size, 1, groups))
                return halve(y, f"{conv_name}.aa", self.antialias)
            return activate(self._conv(x, conv_name, norm_name, outputs, size, stride, groups))

        def depthwise(x: Tensor, names: str, size: int, activate: Activation, stride: int) -> Tensor:
            y = layer(x, names, x.shape[-1], size, activate, stride, groups=x.shape[-1])
            return self._excite(y, f"{name}.se", inputs, activate) if block.excite else y

        match block.kind:
            case "conv":
                return layer(x, "conv bn1", block.channels, block.size, activate, stride)
            case "v1" | "separable":
                x = depthwise(x, "conv_dw bn1", block.size, activate, stride)
                return layer(x, "conv_pw bn2", block.channels, 1, activate if block.kind == "v1" else identity)
            case "inverted":
                x = layer(x, "conv_pw bn1", expanded, 1, activate)
                x = depthwise(x, "conv_dw bn2", block.size, activate, stride)
                return layer(x, "conv_pwl bn3", block.channels, 1, identity)
            case "fused":
                x = layer(x, "conv_exp bn1", expanded, block.size, activate, stride)
                return layer(x, "conv_pwl bn2", block.channels, 1, identity)
            case "universal":
                if block.first_size:
                    x = depthwise(x, "dw_start.conv dw_start.bn", block.first_size, identity, 1)
                x = layer(x, "pw_exp.conv pw_exp.bn", expanded, 1, activate)
                if block.size:
                    x = depthwise(x, "dw_mid.conv dw_mid.bn", block.size, activate, stride)
                return layer(x, "pw_proj.conv pw_proj.bn", block.channels, 1, identity)

    def _excite(self, x: Tensor, name: str, inputs: int, activation: Activation) -> Tensor:
        style = self.excitation
        whole = x.shape[-1] if style.of_expanded else inputs
        channels = scaled(whole, 1 / 4) if style.rounded else whole // 4
        layers = ("conv_reduce", "conv_expand")
        return squeeze_excite(x, name, channels, style.activation or activation, style.gate, layers)

    def _head(self, x: Tensor) -> Tensor:
        if not self.pooled_head:
            if self.head:
                x = self.activation(self._conv(x, "conv_head", "bn2", self.head, 1))
            return average_pool(x, name="global_pool")
        x = average_pool(x, name="global_pool")
        if self.pooled_head == "norm":
            return self.activation(self._conv(x, "conv_head", "norm_head", self.head, 1))
        return self.activation(conv(x, "conv_head", self.head, 1, bias=self.pooled_head == "bias"))

    def _conv(
        self, x: Tensor, name: str, norm: str, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> Tensor:
        padding = "same" if self.same_padding else size // 2
        return conv_bn(
            x, name, outputs, size, norm=norm, epsilon=self.epsilon, stride=stride, groups=groups, padding=padding
        )

    def wider(self, width: float, *, stem: bool = True, head: bool = True, keep: float = 0.9) -> Self:
        """With each block's channels times `width`, and the stem's and the head's unless turned off."""
        return replace(
            self,
            stages=[[replace(row, channels=scaled(row.channels, width, keep)) for row in rows] for rows in self.stages],
            stem=scaled(self.stem, width, keep) if stem else self.stem,
            head=scaled(self.head, width, keep) if head else self.head,
        )

    def deeper(self, depth: float, stages: slice = slice(None)) -> Self:
        """With `depth` times as many blocks in each of these stages, rounded up."""
        deepened = list(self.stages)
        deepened[stages] = [_deepened(rows, depth) for rows in self.stages[stages]]
        return replace(self, stages=deepened)

    def from_tensorflow(self) -> Self:
        """As TensorFlow pads and normalizes. The weights have the same shapes either way."""
        return replace(self, epsilon=1e-3, same_padding=True)


def _deepened(rows: Sequence[Block], depth: float) -> list[Block]:
    """The rows share the stage's new blocks in proportion, and the last row is served first."""
    before = sum(row.repeats for row in rows)
    after = math.ceil(before * depth)
    deepened: list[Block] = []
    for row in reversed(rows):
        repeats = max(1, round(row.repeats / before * after))
        deepened.insert(0, replace(row, repeats=repeats))
        before, after = before - row.repeats, after - repeats
    return deepened
