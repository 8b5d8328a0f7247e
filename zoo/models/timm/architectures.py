"""timm's name for an architecture, and any arguments that it was given, as a design of ours."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

from zoo.errors import Error
from zoo.graph import Graph
from zoo.host.text import shortened
from zoo.models import convnext, densenet, efficientnet, mobilenet, regnet, resnet, vit
from zoo.models.blocks import Size
from zoo.models.timm.config import THROUGH_ONNX, Config

_LOOK_UPS = (
    resnet.named,
    vit.named,
    mobilenet.variants().get,
    *(family.VARIANTS.get for family in (efficientnet, convnext, regnet, densenet)),
)
# These change only how a model trains, or which sizes timm lets it take.
_HARMLESS_ARGUMENTS = {"dynamic_img_size", "strict_img_size", "weight_init", "fix_init", "zero_init_last"}
# Each argument's values that we have, and what each changes in a design.
_CONVOLUTIONAL_ARGUMENTS: dict[str, dict[Any, dict]] = {"global_pool": {"avg": {}}, "output_stride": {32: {}}}
_VIT_ARGUMENTS: dict[str, dict[Any, dict]] = {
    "global_pool": {pool: {"pool": pool} for pool in ("token", "avg")},
    "fc_norm": {choice: {"norm_after_pool": choice} for choice in (True, False)},
    "act_layer": {name: {"activation": name} for name in ("gelu", "quick_gelu")},
}


class Design(Protocol):
    def graph(self, size: Size = ..., classes: int = ...) -> Graph: ...


def find(architecture: str) -> Design | None:
    return next(filter(None, (look_up(architecture) for look_up in _LOOK_UPS)), None)


def design_for(config: Config) -> Design:
    design: Any = find(config.architecture)
    if design is None:
        raise Error(
            f"{config.origin} is for the architecture {shortened(repr(config.architecture), 80)}, which zoo lacks. It "
            f"has most ResNets, MobileNets, EfficientNets, ConvNeXts, RegNets, DenseNets and ViTs. {THROUGH_ONNX}"
        )
    arguments = {key: value for key, value in config.arguments.items() if not _is_harmless(key, value)}
    if not isinstance(design, vit.ViT):
        return _changed(design, arguments, _CONVOLUTIONAL_ARGUMENTS, config)
    design = _changed(replace(design, trained_size=config.trained_size), arguments, _VIT_ARGUMENTS, config)
    if design.pool == "token" and not design.class_token:
        raise _lacking("global_pool", "token", config)
    return design


def _changed(design: Any, arguments: Mapping[str, Any], known: Mapping[str, Mapping], config: Config) -> Any:
    for key, value in arguments.items():
        changes = next((changes for choice, changes in known.get(key, {}).items() if choice == value), None)
        if changes is None:
            raise _lacking(key, value, config)
        design = replace(design, **changes)
    return design


def _is_harmless(key: str, value: Any) -> bool:
    is_dropout = "drop" in key and key.endswith("_rate")
    return value is None or (key, value) == ("in_chans", 3) or is_dropout or key in _HARMLESS_ARGUMENTS


def _lacking(key: str, value: Any, config: Config) -> Error:
    argument = shortened(f"{key!r}: {value!r}", 80)
    return Error(
        f"{config.origin} gives {config.architecture} the argument {argument}, which zoo lacks. {THROUGH_ONNX}"
    )
