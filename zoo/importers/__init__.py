"""Readers of model files. Each is imported only when a file of its kind is loaded."""

from pathlib import Path

from zoo.models.blocks import Size
from zoo.network import Importer, Network
from zoo.plugins import hookimpl


def _read_darknet(path: Path, size: Size | None = None) -> Network:
    from zoo.importers import darknet

    return darknet.read(path, size)


@hookimpl
def zoo_importers() -> list[Importer]:
    return [Importer(".cfg", _read_darknet)]
