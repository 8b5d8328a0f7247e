#!/usr/bin/env python3
"""Checks our graphs and name mappings against timm, on random checkpoints. Needs torch and timm, and no network."""

import tempfile
from pathlib import Path

import click
import numpy as np
import timm
import torch
from safetensors.torch import save_file

import zoo

# timm's name, ours, and our options. The class count is never given: it comes from the checkpoint.
PAIRS = [
    ("mobilenetv1_100", "mobilenet_v1", {}),
    ("mobilenetv1_125", "mobilenet_v1", {"width": 1.25}),
    ("mobilenetv2_100", "mobilenet_v2", {}),
    ("mobilenetv2_050", "mobilenet_v2", {"width": 0.5}),
    ("mobilenetv2_140", "mobilenet_v2", {"width": 1.4}),
    ("resnet50", "resnet50", {}),
    ("resnext50_32x4d", "resnext50", {}),
]
TOLERANCE = 1e-3  # of the logits' range


def random_model(name: str) -> torch.nn.Module:
    """Its batch norms hold the statistics of a real batch, with gains that reach ReLU6's ceiling."""
    model = timm.create_model(name, num_classes=37)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.5, 2.0)
            layer.bias.uniform_(-0.5, 1.5)
    model.train()(torch.randn(4, 3, 224, 224))
    return model.eval()


@click.command(help=__doc__)
@click.option("--target", default="reference", show_default=True)
@torch.no_grad()
def main(target: str) -> None:
    torch.manual_seed(0)
    worst = 0.0
    for theirs, ours, options in PAIRS:
        model, x = random_model(theirs), torch.randn(2, 3, 224, 224)
        expected = model(x).numpy()
        with tempfile.TemporaryDirectory() as scratch:
            save_file(model.state_dict(), path := Path(scratch) / "model.safetensors")
            found = zoo.load(ours, target, weights=path, layout="nchw", **options)(x.numpy())
        error, apart = (np.abs(gap).max() / np.ptp(expected) for gap in (found - expected, expected[0] - expected[1]))
        click.echo(f"{theirs:16} error {error:.1e} of the range; two inputs differ by {apart:.1e}")
        worst = np.maximum(worst, error)
    raise SystemExit(not worst < TOLERANCE)


if __name__ == "__main__":
    main()
