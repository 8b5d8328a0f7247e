"""The environment variables that the package reads."""

import os
from pathlib import Path

import platformdirs

from zoo.errors import Error


def home() -> Path:
    """The folder that holds weights and caches. It need not exist yet."""
    return Path(os.environ.get("ZOO_HOME") or platformdirs.user_cache_path("zoo")).expanduser()


def offline() -> bool:
    return os.environ.get("ZOO_OFFLINE", "").lower() not in ("", "0", "false", "no")


def mirror() -> str | None:
    return os.environ.get("ZOO_MIRROR") or None


def hub_endpoint() -> str | None:
    return os.environ.get("HF_ENDPOINT") or None


def cache_limit() -> int:
    """The most bytes that the cache of packed weights may hold."""
    megabytes = os.environ.get("ZOO_CACHE_MB") or "4000"
    if not megabytes.isdecimal():
        raise Error(f"ZOO_CACHE_MB must be a whole number of megabytes, or 0 for no cache, not {megabytes!r}.")
    return int(megabytes) * 10**6
