"""The environment variables that the package reads."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder that holds weights and caches. It need not exist yet."""
    return Path(os.environ.get("ZOO_HOME") or platformdirs.user_cache_path("zoo")).expanduser()


def offline() -> bool:
    return os.environ.get("ZOO_OFFLINE", "").lower() not in ("", "0", "false", "no")


def mirror() -> str | None:
    return os.environ.get("ZOO_MIRROR") or None
