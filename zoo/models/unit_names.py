"""The catalogue's ResNet50, ResNeXt50 and MobileNet v1 and v2, with the layer names that stored weights depend on.

Their families name layers as timm does, "layer1.0.conv1". These four call that one "stage1/unit1/conv1".
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from zoo.catalogue.pytorch import split_parameter
from zoo.graph import Graph, Tensor, ops
from zoo.models import mobilenet, resnet
from zoo.models.blocks import Size

Modules = Mapping[str, str]  # timm's name for each layer of ours


def _convs(**layers: str) -> dict[str, str]:
    """From timm's names for each convolution and its batch norm."""
    modules = {}
    for layer, names in layers.items():
        modules[layer], modules[f"{layer}/bn"] = names.split()
    return modules


def _units(block: str, first_stage: int, stages: Sequence[tuple[int, Modules]]) -> dict[str, str]:
    """`stages` has the number of units in each, and their layers. timm's `block`s count stages from `first_stage`."""
    return {
        f"stage{stage + 1}/unit{unit + 1}/{layer}": block.format(first_stage + stage, unit, module)
        for stage, (units, layers) in enumerate(stages)
        for unit in range(units)
        for layer, module in {**layers, "add": "add"}.items()
    }


_BOTTLENECK = _convs(conv1="conv1 bn1", conv2="conv2 bn2", conv3="conv3 bn3", shortcut="downsample.0 downsample.1")
_SEPARABLE = _convs(depthwise="conv_dw bn1", pointwise="conv_pw bn2")
_INVERTED = _convs(expand="conv_pw bn1", depthwise="conv_dw bn2", project="conv_pwl bn3")
_MOBILENET_ENDS = _convs(stem="conv_stem bn1", head="conv_head bn2") | {"pool": "global_pool"}

RESNET50 = {
    **{"stem/conv": "conv1", "stem/conv/bn": "bn1", "stem/pool": "maxpool", "pool": "global_pool", "classifier": "fc"},
    **_units("layer{}.{}.{}", 1, [(units, _BOTTLENECK) for units in (3, 4, 6, 3)]),
}
MOBILENET_V1 = _MOBILENET_ENDS | _units("blocks.{}.{}.{}", 0, [(units, _SEPARABLE) for units in (1, 2, 2, 6, 2)])
MOBILENET_V2 = _MOBILENET_ENDS | _units(
    "blocks.{}.{}.{}", 0, [(1, _SEPARABLE), *((units, _INVERTED) for units in (2, 3, 4, 3, 3, 1))]
)


def resnet50(size: Size = 224, classes: int = 1000) -> Graph:
    return _renamed(resnet.ResNet((3, 4, 6, 3)).graph(size, classes), RESNET50)


def resnext50(size: Size = 224, classes: int = 1000) -> Graph:
    return _renamed(resnet.ResNet((3, 4, 6, 3), groups=32, group_width=4).graph(size, classes), RESNET50)


def mobilenet_v1(size: Size = 224, width: float = 1.0, classes: int = 1000) -> Graph:
    return _renamed(mobilenet.v1(width).graph(size, classes), MOBILENET_V1)


def mobilenet_v2(size: Size = 224, width: float = 1.0, classes: int = 1000) -> Graph:
    return _renamed(mobilenet.v2(width).graph(size, classes), MOBILENET_V2)


def _renamed(graph: Graph, modules: Modules) -> Graph:
    """`graph`, which has timm's names, with ours."""
    layers = {module: layer for layer, module in modules.items()}

    def name_of(tensor: Tensor) -> str:
        if isinstance(tensor.op, ops.Parameter):
            module, part = split_parameter(tensor.name)
            return f"{layers.get(module, module)}_{part}".replace("/", "_")
        module, _, step = tensor.name.partition("/")
        layer = layers.get(module, module)
        # A step without a name of its own, such as a ReLU, joins the scope of the layer before it.
        return f"{layer.rpartition('/')[0] or layer}/{step}" if step else layer

    return graph.rewrite(lambda tensor, inputs: replace(tensor, inputs=inputs, name=name_of(tensor)))
