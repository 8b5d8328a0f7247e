"""Readers of model files. Each is imported only when a file of its kind is loaded."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from zoo.catalogue.network import Importer, Network
from zoo.catalogue.plugins import hookimpl
from zoo.models.blocks import Size


def _read_darknet(path: Path, size: Size | None = None) -> Network:
    from zoo.formats import darknet

    return darknet.read(path, size)


def _read_onnx(
    path: Path, shapes: Mapping[str, Sequence[int]] | None = None, outputs: Sequence[str] | None = None
) -> Network:
    from zoo.formats.onnx import importer

    return importer.read(path, shapes, outputs)


@hookimpl
def zoo_importers() -> list[Importer]:
    return [Importer(".cfg", _read_darknet), Importer(".onnx", _read_onnx, cacheable=True)]
