"""Files that hold all of a model's weights: safetensors, and Darknet's `.weights`."""

import json
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from zoo.errors import Error
from zoo.graph import DType, Graph, Shape, Tensor, TensorType, decode, ops
from zoo.host.files import reading
from zoo.host.pinning import PinnedFile
from zoo.weights.stored import Misfit, Stored, count_values, gather, refuse_unused

_SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1", "I8": "i1", "I32": "<i4"}
_WRAPPERS = ("module.", "_orig_mod.", "model.")
_DARKNET_ORDER = ("biases", "bn_beta", "bn_gamma", "bn_moving_mean", "bn_moving_variance", "weights")


def read_safetensors(path: Path, graph: Graph, rename: Callable[[str], str] = str) -> dict[str, Stored]:
    """Looks for each parameter under its own name, and then under the one that `rename` gives."""
    file = PinnedFile(path)
    start, entries = _safetensors_header(file)
    entries.pop("__metadata__", None)
    if not entries.keys() & graph.parameters.keys():
        entries = _unwrapped(entries)
    unused = set(entries)

    def find(parameter: Tensor) -> Stored:
        key = parameter.name if parameter.name in entries else rename(parameter.name)
        if key not in entries:
            raise Error(f"{key!r} is missing")
        unused.discard(key)
        kind, shape, offset = entries[key]["dtype"], tuple(entries[key]["shape"]), entries[key]["data_offsets"][0]
        if kind not in _SAFETENSORS_TYPES:
            raise Error(f"{key!r} holds {kind}, where {parameter.dtype} is declared")
        dtype = np.dtype(_SAFETENSORS_TYPES[kind])
        stored = _span(file, start + offset, dtype, shape, repr(key))
        if kind == "BF16":
            return replace(stored, dtype=np.dtype(np.float32), read=partial(_from_bfloat16, stored))
        return stored

    remedy = "Check that the checkpoint is for this architecture and these options."
    found = gather(graph, find, repr(str(path)), remedy)
    refuse_unused(unused, repr(str(path)), remedy)
    return found


def _span(file: PinnedFile, offset: int, dtype: np.dtype, shape: Shape, label: str) -> Stored:
    return Stored(shape, dtype, partial(file.array, offset, dtype, shape), label, file.digest, offset)


def _from_bfloat16(bits: Stored) -> np.ndarray:
    return decode(bits.read(), TensorType(bits.shape, DType.BF16))


def _unwrapped(entries: dict[str, dict]) -> dict[str, dict]:
    """DataParallel, torch.compile and Lightning put the same prefix on every name."""
    while wrapper := next((w for w in _WRAPPERS if entries and all(key.startswith(w) for key in entries)), None):
        entries = {key.removeprefix(wrapper): entry for key, entry in entries.items()}
    return entries


def _safetensors_header(file: PinnedFile) -> tuple[int, dict]:
    """The library validates the file. We read the values ourselves, since its NumPy reader has no bfloat16."""
    import safetensors

    try:
        with reading(), safetensors.safe_open(file.path, "np"):
            length = int.from_bytes(file.read(0, 8), "little")
            return 8 + length, json.loads(file.read(8, length))
    except safetensors.SafetensorError as error:
        raise Error(
            f"{str(file.path)!r} is truncated, or is no safetensors file ({error}). Download it again or, since "
            "pickles such as .pth are never loaded, save it with safetensors.torch.save_file."
        ) from None


def read_darknet(path: Path, graph: Graph) -> dict[str, Stored]:
    """The file has no names or shapes: it holds the convolutions' parameters in the order of `graph.nodes`."""
    file = PinnedFile(path, "Give weights= the model's .weights file.")
    size = file.size
    major, minor = struct.unpack("<2i", file.read(0, min(size, 8)).ljust(8, b"\0"))
    if not (0 <= major < 1000 and 0 <= minor < 1000):
        raise Error(f"{str(path)!r} is no Darknet .weights file: it is a web page, or of another format. Check it.")
    offset = 20 if major * 10 + minor >= 2 else 16  # version 0.2 widened the count of images seen
    if size != (expected := offset + 4 * count_values(graph)):
        raise Misfit(
            f"{str(path)!r} has {size:,} bytes, where this network needs {expected:,}. "
            "Check that the file is whole, and that it is for this network.",
            (size - offset) // 4,
            by_name=False,
        )
    found = {}
    dtype = np.dtype("<f4")
    layers = (node.name.replace("/", "_") for node in graph.nodes if isinstance(node.op, ops.Conv))
    for name in (f"{layer}_{part}" for layer in layers for part in _DARKNET_ORDER):
        if parameter := graph.parameters.get(name):
            found[name] = _span(file, offset, dtype, parameter.shape, f"{name!r} in {path.name!r}")
            offset += parameter.type.nbytes
    return found
