"""DenseNet-BC (Huang et al., 2016)."""

from dataclasses import dataclass

from zoo.graph import Graph, Tensor, average_pool, batch_norm, concat, conv, max_pool, relu
from zoo.models.blocks import Size, classifier, conv_bn, halve, image


@dataclass(frozen=True)
class DenseNet:
    depths: tuple[int, int, int, int]
    growth: int = 32  # the channels that each layer adds
    blurred_stem: bool = False  # three 3x3 convolutions in place of one 7x7, and an antialiased pool

    def graph(self, size: Size = 224, classes: int = 1000) -> Graph:
        pixels = image(size)
        x = self._stem(pixels)
        for block, depth in enumerate(self.depths, 1):
            if block > 1:
                x = _transition(x, f"features.transition{block - 1}")
            for layer in range(1, depth + 1):
                x = self._layer(x, f"features.denseblock{block}.denselayer{layer}")
        x = relu(batch_norm(x, "features.norm5"))
        return Graph(pixels, classifier(average_pool(x, name="global_pool"), "classifier", classes))

    def _stem(self, x: Tensor) -> Tensor:
        if not self.blurred_stem:
            x = relu(conv_bn(x, "features.conv0", 2 * self.growth, 7, stride=2, norm="features.norm0"))
            return max_pool(x, 3, "features.pool0", stride=2, padding=1)
        x = relu(conv_bn(x, "features.conv0", self.growth, 3, stride=2, norm="features.norm0"))
        x = relu(conv_bn(x, "features.conv1", self.growth, 3, norm="features.norm1"))
        x = relu(conv_bn(x, "features.conv2", 2 * self.growth, 3, norm="features.norm2"))
        return halve(max_pool(x, 3, "features.pool0.0", stride=1, padding=1), "features.pool0", "blur")

    def _layer(self, x: Tensor, name: str) -> Tensor:
        y = relu(batch_norm(x, f"{name}.norm1"))
        y = relu(conv_bn(y, f"{name}.conv1", 4 * self.growth, 1, norm=f"{name}.norm2"))
        y = conv(y, f"{name}.conv2", self.growth, 3, padding=1, bias=False)
        return concat([x, y], name)


def _transition(x: Tensor, name: str) -> Tensor:
    """The paper pools last. The two steps commute, and pooling first leaves a quarter of the multiplies."""
    x = average_pool(relu(batch_norm(x, f"{name}.norm")), 2, f"{name}.pool")
    return conv(x, f"{name}.conv", x.shape[-1] // 2, 1, bias=False)


VARIANTS = {
    "densenet121": DenseNet((6, 12, 24, 16)),
    "densenet161": DenseNet((6, 12, 36, 24), growth=48),
    "densenet169": DenseNet((6, 12, 32, 32)),
    "densenet201": DenseNet((6, 12, 48, 32)),
    "densenetblur121d": DenseNet((6, 12, 24, 16), blurred_stem=True),
}
