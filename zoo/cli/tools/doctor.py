"""What this machine and this installation can do, and for what they cannot, why."""

import platform
import re
import shutil
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from zoo.backend.interface import Settings
from zoo.catalogue import plugins
from zoo.errors import Error
from zoo.host import cache, environment
from zoo.host.cores import usable_cores

EXTRAS = {"coco": "pycocotools", "draw": "graphviz", "ray": "ray", "video": "av"}


@dataclass(frozen=True)
class Finding:
    name: str
    available: bool
    details: list[str]


def examine() -> dict[str, list[Finding]]:
    """Starts each backend, but compiles and downloads nothing."""
    registry = plugins.registry()
    return {
        "system": system(),
        "backends": [_backend(name) for name in registry.backends.offers],
        "plugins": [
            *(Finding(name, True, [package]) for name, package in registry.packages),
            *(Finding(name, False, [cause]) for name, cause in registry.failures.items()),
        ],
        "extras": [_extra(name, module) for name, module in EXTRAS.items()],
        "caches": _caches(),
    }


def system() -> list[Finding]:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("cnn-zoo", "numpy", "numba", "pillow"))
    return [
        Finding("python", True, [f"Python {platform.python_version()} on {platform.system()}, with {libraries}"]),
        Finding("cpu", True, [f"{processor()} ({platform.machine()}), {usable_cores()} usable cores"]),
    ]


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE)
    return named[1] if named else platform.processor() or platform.machine()


def _backend(name: str) -> Finding:
    try:
        return Finding(name, True, [line for line in plugins.backend(name)(Settings()).diagnose() if line])
    except Error as error:
        return Finding(name, False, [str(error)])
    except Exception as error:  # someone else's code, and finding its faults is this command's job
        return Finding(name, False, [f"{type(error).__name__}: {error}"])


def _extra(name: str, module: str) -> Finding:
    if not find_spec(module):
        return Finding(name, False, [f"pip install 'cnn-zoo[{name}]'"])
    if name == "draw" and not shutil.which("dot"):
        return Finding(name, False, ["Install Graphviz, which has the dot program."])
    return Finding(name, True, [f"{module} {version(module)}"])


def _caches() -> list[Finding]:
    home = environment.home()
    folders = sorted(path for path in home.glob("*") if path.is_dir() and path != cache.folder())
    packed = f"{_megabytes(cache.folder()):,.1f} MB of at most {environment.cache_limit() // 10**6:,} (ZOO_CACHE_MB)"
    return [
        Finding("ZOO_HOME", True, [str(home)]),
        *(Finding(folder.name, True, [f"{_megabytes(folder):,.1f} MB"]) for folder in folders),
        Finding("packed weights", environment.cache_limit() > 0, [packed]),
        Finding("downloads", not environment.offline(), [_downloads()]),
    ]


def _downloads() -> str:
    if environment.offline():
        return "forbidden by ZOO_OFFLINE"
    return "by way of ZOO_MIRROR" if environment.mirror() else "from the publishers"


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
