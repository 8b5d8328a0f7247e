"""What a file says about itself: the TFLITE_METADATA table, and the zip archive that follows the flatbuffer."""

import ast
import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from flatbuffers import number_types
from flatbuffers.table import Table

import zoo
from zoo_tflite.model import Slot

_TEXT_BYTES = 2**22  # of all the archive's text that we read

# Field numbers and codes of TFLite Support's `metadata_schema.fbs`.
_MODEL_TEXTS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _FILES = 3, 2, 3, 4, 6
_UNIT_KIND, _UNIT_OPTIONS, _NORMALIZATION, _MEAN, _STD = 0, 1, 1, 0, 1
_FILE_NAME, _FILE_KIND, _LABEL_KINDS = 0, 2, (2, 3)


def read_metadata(file: zoo.PinnedFile, description: bytes, inputs: Sequence[Slot]) -> dict[str, str]:
    """Values that are not text become JSON. LiteRT runs a model whose metadata is damaged, and so do we."""
    metadata: dict[str, str] = {}
    texts = _packed_texts(file)
    if description:
        with suppress(*zoo.Refusals.MALFORMED):
            metadata.update(_described(_Fields.root(description), texts, inputs[0]))
    for text in texts.values():
        for key, value in _dictionary(text).items():
            metadata[str(key)] = value if isinstance(value, str) else json.dumps(value, default=str)
    return metadata


def _packed_texts(file: zoo.PinnedFile) -> dict[str, str]:
    texts, room = {}, _TEXT_BYTES
    with (
        suppress(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, *zoo.Refusals.MALFORMED),
        zipfile.ZipFile(file.path) as archive,
    ):
        for member in archive.infolist():
            if member.file_size <= room:
                room -= member.file_size
                with archive.open(member) as packed:
                    texts[member.filename] = packed.read(member.file_size).decode("utf-8-sig", errors="replace")
    file.require_untouched()
    return texts


def _dictionary(text: str) -> dict[object, object]:
    """Ultralytics packs one, as JSON or, in older releases, as Python prints it."""
    if text.startswith("{"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(SyntaxError, MemoryError, RecursionError, TypeError, ValueError):
                return dict(parse(text))
    return {}


def _described(model: "_Fields", texts: dict[str, str], image: Slot) -> Iterator[tuple[str, str]]:
    for key, field in _MODEL_TEXTS.items():
        if text := model.text(field):
            yield key, text
    subgraph = next(model.tables(_SUBGRAPHS), None)
    if subgraph is None:
        return
    files = (file for output in subgraph.tables(_OUTPUTS) for file in output.tables(_FILES))
    lists = (texts.get(file.text(_FILE_NAME), "") for file in files if file.byte(_FILE_KIND) in _LABEL_KINDS)
    if (labels := next(lists, "")) and not _dictionary(labels):  # any others are translations
        yield "labels", labels
    first = next(subgraph.tables(_INPUTS), None)
    for unit in first.tables(_PROCESS_UNITS) if first else ():
        if unit.byte(_UNIT_KIND) == _NORMALIZATION:
            options = unit.table(_UNIT_OPTIONS)
            mean, std = options.floats(_MEAN), options.floats(_STD)
            if image.type == "uint8":  # it holds the pixels as they are
                steps = image.quantization
                mean, std = ([float(steps.offset)], [1 / float(image.scales[0])]) if steps else ([0.0], [1.0])
            yield "mean", json.dumps(mean)
            yield "std", json.dumps(std)


class _Fields:
    """A flatbuffer table, read by its fields' numbers. No package has this schema's classes without TensorFlow."""

    def __init__(self, content: bytes, position: int) -> None:
        self._table = Table(content, position)

    @classmethod
    def root(cls, content: bytes) -> "_Fields":
        return cls(content, int.from_bytes(content[:4], "little"))

    def text(self, field: int) -> str:
        offset = self._offset(field)
        return self._table.String(self._table.Pos + offset).decode(errors="replace") if offset else ""

    def byte(self, field: int) -> int:
        offset = self._offset(field)
        return self._table.Bytes[self._table.Pos + offset] if offset else 0

    def floats(self, field: int) -> list[float]:
        offset = self._offset(field)
        return self._table.GetVectorAsNumpy(number_types.Float32Flags, offset).tolist() if offset else []

    def table(self, field: int) -> "_Fields":
        return self._follow(self._table.Pos + self._offset(field))

    def tables(self, field: int) -> Iterator["_Fields"]:
        if offset := self._offset(field):
            for index in range(self._table.VectorLen(offset)):
                yield self._follow(self._table.Vector(offset) + 4 * index)

    def _offset(self, field: int) -> int:
        return self._table.Offset(4 + 2 * field)

    def _follow(self, position: int) -> "_Fields":
        return _Fields(self._table.Bytes, self._table.Indirect(position))
