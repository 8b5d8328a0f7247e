"""The catalogue's timm checkpoints. Each is a row of `pinned.jsonl`, which `scripts/pin_timm.py` writes."""

import json
from pathlib import Path

from zoo.catalogue.network import ModelSpec, Published
from zoo.models.timm.config import parse_config
from zoo.models.timm.sources import WEIGHTS, from_config

RANGES = Path(__file__).parents[1] / "ranges"  # scripts/measure_ranges.py writes them
ROWS = Path(__file__).with_name("pinned.jsonl")


def published(
    name: str, revision: str, size: int, sha256: str, digest: str | None = None, licence: str = "Apache-2.0"
) -> Published:
    return Published(f"https://huggingface.co/timm/{name}/resolve/{revision}/{WEIGHTS}", size, sha256, licence, digest)


def pinned_models() -> list[ModelSpec]:
    return [spec_of(json.loads(line)) for line in ROWS.read_text(encoding="utf-8").splitlines()]


def spec_of(row: dict) -> ModelSpec:
    name = row["name"]
    config = parse_config(row["config"], name)
    ranges = RANGES / f"{name}.json"
    fields = {"summary": row["summary"], "ranges": ranges if ranges.exists() else None}
    return from_config(name, config, published=published(name, **row["pins"]), **fields)
