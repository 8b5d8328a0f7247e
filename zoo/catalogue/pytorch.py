"""Reads a PyTorch state dict that was saved as safetensors, such as a timm checkpoint."""

import re
from collections.abc import Mapping
from functools import partial

from zoo.weights.checkpoints import read_safetensors
from zoo.weights.stored import FileReader

_PARTS = {
    "weights": "weight",
    "biases": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_PARAMETER = re.compile(rf"(.+)_({'|'.join(_PARTS)})")


def pytorch_reader(modules: Mapping[str, str] | None = None) -> FileReader:
    """For `ModelSpec(checkpoint=...)`. `modules` gives PyTorch's name for each layer that has another in the graph."""
    return partial(read_safetensors, rename=partial(pytorch_name, modules=modules or {}))


def pytorch_name(parameter: str, modules: Mapping[str, str]) -> str:
    """The state dict's key for a parameter: "layer1.0.bn1_gamma" is "layer1.0.bn1.weight"."""
    layer, part = split_parameter(parameter)
    module = next((module for name, module in modules.items() if name.replace("/", "_") == layer), layer)
    return f"{module}.{_PARTS[part]}" if part else module


def split_parameter(name: str) -> tuple[str, str]:
    """Its layer and its part, such as "weights". One that belongs to no layer has no part."""
    match = _PARAMETER.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")
