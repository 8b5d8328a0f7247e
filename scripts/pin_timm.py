#!/usr/bin/env python3
"""Adds timm checkpoints to the catalogue, or pins them afresh. Each is downloaded and read whole."""

import json
from pathlib import Path

import click
from huggingface_hub import ModelCard, hf_hub_download

from zoo.catalogue import store
from zoo.host.files import file_hash, write_whole
from zoo.models.timm import pinned
from zoo.models.timm.config import imagenet_labels

# What `parse_config` reads.
TOP = ("architecture", "num_classes", "global_pool", "model_args", "label_names")
PRETRAINED = ("tag", "input_size", "fixed_input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
SPDX = {"apache-2.0": "Apache-2.0", "mit": "MIT", "bsd-3-clause": "BSD-3-Clause", "cc-by-nc-4.0": "CC-BY-NC-4.0"}


def row_for(name: str) -> dict:
    config_file = Path(hf_hub_download(f"timm/{name}", "config.json"))
    revision = config_file.parent.name
    weights, card = (
        Path(hf_hub_download(f"timm/{name}", file, revision=revision)) for file in ("model.safetensors", "README.md")
    )
    whole = json.loads(config_file.read_text())
    config = {key: whole[key] for key in TOP if key in whole}
    config["pretrained_cfg"] = {key: value for key, value in whole["pretrained_cfg"].items() if key in PRETRAINED}
    licence = ModelCard.load(card).data.license
    pins = {"revision": revision, "size": weights.stat().st_size, "sha256": file_hash(weights)}
    row = {"name": name, "summary": "", "pins": pins, "config": config}

    network = pinned.spec_of(row).network()
    pins["digest"] = store.digest(network.graph, network.checkpoint(weights, network.graph))
    pins["licence"] = SPDX.get(licence, licence)
    if network.recipe.output == "features":
        row["summary"] = "Embeddings"
    else:
        row["summary"] = "ImageNet classifier" if network.recipe.labels == imagenet_labels() else "Classifier"
    return row


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True)
def main(names: tuple[str, ...]) -> None:
    rows = {row["name"]: row for row in map(json.loads, pinned.ROWS.read_text().splitlines())}
    rows |= {name: row_for(name) for name in names}  # an architecture's first tag stays its default
    with write_whole(pinned.ROWS) as path:
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows.values()))


if __name__ == "__main__":
    main()
