"""Files that hold all of a model's weights: safetensors, and Darknet's `.weights`."""

import json
import math
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from zoo.errors import Error
from zoo.graph import DType, Graph, Tensor, TensorType, decode, ops
from zoo.host.files import reading
from zoo.weights.stored import Misfit, Stored, count_values, gather, read_span

_SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1", "I8": "i1", "I32": "<i4"}
_WRAPPERS = ("module.", "_orig_mod.", "model.")
_DARKNET_ORDER = ("biases", "bn_beta", "bn_gamma", "bn_moving_mean", "bn_moving_variance", "weights")


def read_safetensors(path: Path, graph: Graph, rename: Callable[[str], str] = str) -> dict[str, Stored]:
    """Looks for each parameter under its own name, and then under the one that `rename` gives."""
    start, entries = _safetensors_header(path)
    entries.pop("__metadata__", None)
    if not entries.keys() & graph.parameters.keys():
        entries = _unwrapped(entries)
    unused = {key for key in entries if not key.endswith("num_batches_tracked")}

    def find(parameter: Tensor) -> Stored:
        key = parameter.name if parameter.name in entries else rename(parameter.name)
        if key not in entries:
            raise Error(f"{key!r} is missing")
        unused.discard(key)
        kind, shape, offset = entries[key]["dtype"], tuple(entries[key]["shape"]), entries[key]["data_offsets"][0]
        if kind not in _SAFETENSORS_TYPES:
            raise Error(f"{key!r} holds {kind}, where {parameter.dtype} is declared")
        dtype = np.dtype(_SAFETENSORS_TYPES[kind])
        read = partial(read_span, path, start + offset, dtype, math.prod(shape))
        if kind == "BF16":
            return Stored(shape, np.dtype(np.float32), lambda: decode(read(), TensorType(shape, DType.BF16)), repr(key))
        return Stored(shape, dtype, read, repr(key))

    remedy = "Check that the checkpoint is for this architecture and these options."
    found = gather(graph, find, repr(str(path)), remedy)
    if unused:  # ResNet101's has all that ResNet50 needs, and would give nonsense
        raise Error(f"{str(path)!r} has {len(unused)} tensors that the model lacks, such as {min(unused)!r}. {remedy}")
    return found


def _unwrapped(entries: dict[str, dict]) -> dict[str, dict]:
    """DataParallel, torch.compile and Lightning put the same prefix on every name."""
    while wrapper := next((w for w in _WRAPPERS if entries and all(key.startswith(w) for key in entries)), None):
        entries = {key.removeprefix(wrapper): entry for key, entry in entries.items()}
    return entries


def _safetensors_header(path: Path) -> tuple[int, dict]:
    """The library validates the file. We read the values ourselves, since its NumPy reader has no bfloat16."""
    import safetensors

    try:
        with reading(), path.open("rb") as file, safetensors.safe_open(path, "np"):
            length = int.from_bytes(file.read(8), "little")
            return 8 + length, json.loads(file.read(length))
    except safetensors.SafetensorError as error:
        raise Error(
            f"{str(path)!r} is truncated, or is no safetensors file ({error}). Download it again or, since pickles "
            "such as .pth are never loaded, save it with safetensors.torch.save_file."
        ) from None


def read_darknet(path: Path, graph: Graph) -> dict[str, Stored]:
    """The file has no names or shapes: it holds the convolutions' parameters in the order of `graph.nodes`."""
    with reading("Give weights= the model's .weights file."), path.open("rb") as file:
        size = path.stat().st_size
        major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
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
            read = partial(read_span, path, offset, dtype, parameter.type.size)
            found[name] = Stored(parameter.shape, dtype, read, f"{name!r} in {path.name!r}")
            offset += parameter.type.nbytes
    return found
