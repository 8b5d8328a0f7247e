"""What timm's checkpoints call each parameter of ours."""

import re

_PARTS = {
    "weights": "weight",
    "biases": "bias",
    "bn_gamma": "weight",
    "bn_beta": "bias",
    "bn_moving_mean": "running_mean",
    "bn_moving_variance": "running_var",
}
_NAME = re.compile(rf"(?:stage(\d+)_unit(\d+)_)?(\w+?)_({'|'.join(_PARTS)})")

# Our layer: timm's convolution, and its batch norm.
_RESNET = {
    "stem_conv": ("conv1", "bn1"),
    "conv1": ("conv1", "bn1"),
    "conv2": ("conv2", "bn2"),
    "conv3": ("conv3", "bn3"),
    "shortcut": ("downsample.0", "downsample.1"),
    "classifier": ("fc", ""),
}
_SEPARABLE = {
    "stem": ("conv_stem", "bn1"),
    "depthwise": ("conv_dw", "bn1"),
    "pointwise": ("conv_pw", "bn2"),
    "head": ("conv_head", "bn2"),
    "classifier": ("classifier", ""),
}
_INVERTED = {"expand": ("conv_pw", "bn1"), "depthwise": ("conv_dw", "bn2"), "project": ("conv_pwl", "bn3")}


def resnet(name: str) -> str:
    return _rename(name, _RESNET, "layer{stage}.{unit}.", first_stage=1)


def mobilenet_v1(name: str) -> str:
    return _rename(name, _SEPARABLE, "blocks.{stage}.{unit}.")


def mobilenet_v2(name: str) -> str:
    """Its first stage is a unit of v1."""
    return _rename(name, _INVERTED, "blocks.{stage}.{unit}.") if re.match("stage[2-7]", name) else mobilenet_v1(name)


def _rename(name: str, layers: dict[str, tuple[str, str]], block: str, first_stage: int = 0) -> str:
    match = _NAME.fullmatch(name)
    assert match, name
    stage, unit, layer, part = match.groups()
    prefix = block.format(stage=int(stage) - 1 + first_stage, unit=int(unit) - 1) if stage else ""
    return f"{prefix}{layers[layer][part.startswith('bn_')]}.{_PARTS[part]}"
