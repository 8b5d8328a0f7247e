"""Lets `zoo.load` take `.tflite` files."""

from pathlib import Path

import zoo


def read(path: Path) -> zoo.Network:
    from zoo_tflite import importer  # registering must stay cheap

    return importer.read(path)


@zoo.hookimpl
def zoo_importers() -> list[zoo.Importer]:
    return [zoo.Importer(".tflite", read)]
