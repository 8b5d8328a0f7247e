"""The one place that relies on how pyopencl is built: its extension module, and the OpenCL loader behind that."""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path

import pyopencl


def loader_path(extension: Path, platform: str) -> str:
    """A library through which the functions that pyopencl calls can be found. Another loader has other drivers."""
    if platform != "win32":
        return str(extension)  # a search of a library takes in those that it links to
    bundled = next((extension.parents[1] / "pyopencl.libs").glob("opencl*.dll"), None)  # as in the wheels
    return str(bundled or "OpenCL.dll")


def find_function(name: str) -> Callable[..., int] | None:
    try:
        return getattr(ctypes.CDLL(loader_path(Path(pyopencl._cl.__file__), sys.platform)), name)
    except (AttributeError, OSError):
        return None


# pyopencl asks for an event with every launch, which makes a small network a third slower.
ENQUEUE_WITHOUT_EVENT = find_function("clEnqueueNDRangeKernel")
