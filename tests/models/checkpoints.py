"""Seeded timm checkpoints. `scripts/compare_timm.py store` gives timm the same values, and stores its answers."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from zoo.catalogue.pytorch import pytorch_name
from zoo.resolving import resolve

ANSWERS = Path(__file__).with_name("timm_answers.json")
CLASSES = 5
SIZE = (44, 60)  # maps of odd sizes, and for a transformer another grid than it was trained on

# Each case's architecture and model_args.
CASES = {
    **{
        name: (name, {})
        for name in [
            "resnet10t",
            "seresnext26d_32x4d",
            "mobilenetv2_035",
            "mobilenetv3_small_050",
            "mobilenetv4_conv_small_035",
            "tf_efficientnet_lite0",
            "efficientnet_b0",
            "tf_efficientnetv2_b0",
            "convnext_atto",
            "convnextv2_atto",
            "regnety_002",
            "densenetblur121d",
            "deit_tiny_distilled_patch16_224",
            "vit_wee_patch16_reg1_gap_256",
        ]
    },
    "vit, averaged": ("vit_tiny_patch16_224", {"global_pool": "avg", "img_size": 32}),
    "clip, quick gelu": ("vit_xsmall_patch16_clip_224", {"act_layer": "quick_gelu"}),
    "dinov2": ("vit_small_patch14_reg4_dinov2", {"img_size": 70}),
}


def seeded(key, shape):
    """The values depend on timm's name for the tensor, so a wrong name gives a wrong answer."""
    values = np.random.default_rng(zlib.crc32(key.encode())).random(tuple(shape), np.float32)
    if key.endswith("weight") and len(shape) > 1:
        return (values - 0.5) * math.sqrt(12 / math.prod(shape[1:]))
    if key.endswith(("weight", "running_var", "gamma")):
        return values + 0.5
    return (values - 0.5) / 2


def inputs():
    return np.random.default_rng(0).standard_normal((2, 3, *SIZE), np.float32)


def config(architecture, classes=CLASSES, side=32, pretrained=None, **fields):
    """As timm writes it for a model that was fine-tuned from ImageNet's weights."""
    pretrained_cfg = {
        "tag": "a1_in1k",
        "input_size": [3, side, side],
        "interpolation": "bicubic",
        "crop_pct": 0.9,
        "crop_mode": "center",
        "mean": [0.5, 0.4, 0.3],
        "std": [0.2, 0.3, 0.4],
        "num_classes": 1000,
    }
    pretrained_cfg |= pretrained or {}
    return {"architecture": architecture, "num_classes": classes, "pretrained_cfg": pretrained_cfg} | fields


def write(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {pytorch_name(name, {}): x.shape for name, x in resolve(folder)[0].graph.parameters.items()}
    save_file({key: seeded(key, shape) for key, shape in shapes.items()}, folder / "model.safetensors")
    return folder
