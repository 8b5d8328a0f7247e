"""Lets `zoo.load` take `.tflite` files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import zoo


def read(
    path: Path, shapes: Mapping[str, Sequence[int]] | None = None, outputs: Sequence[str] | None = None
) -> zoo.Network:
    from zoo_tflite import importer  # registering must stay cheap

    return importer.read(path, shapes or {}, outputs)


@zoo.hookimpl
def zoo_importers() -> list[zoo.Importer]:
    return [zoo.Importer(".tflite", read, cacheable=True)]
