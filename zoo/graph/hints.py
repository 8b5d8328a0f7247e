"""Wishes about where and how layers run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import Any

from zoo.errors import Error

METHODS = {"method": ("gemm", "direct", "winograd"), "depthwise_method": ("gemv", "optimized3x3")}


@dataclass(frozen=True)
class Hints:
    target: str | None = None
    method: str | None = None
    depthwise_method: str | None = None
    fast_math: bool | None = None
    dummy: bool = False  # set by the dummy layer: the values mean nothing


_current = ContextVar("hints", default=Hints())  # noqa: B039 - it is frozen


def current_hints() -> Hints:
    return _current.get()


@contextmanager
def hints(**wishes: Any) -> Iterator[None]:
    """Applies to the layers made inside the block. A method of "default" clears an outer block's."""
    known = [field.name for field in fields(Hints)]
    if unknown := sorted(wishes.keys() - set(known)):
        raise Error(f"There is no hint {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if not isinstance(wishes.get("target"), str | None):
        raise Error(f"A target hint is one backend's name, not {wishes['target']!r}. Give several to zoo.load.")
    for key, choices in METHODS.items():
        if wishes.get(key) is not None:
            wish = str(wishes[key]).lower()
            if wish not in ("default", *choices):
                raise Error(f"There is no {key} {wishes[key]!r}. Choose from: default, {', '.join(choices)}.")
            wishes[key] = None if wish == "default" else wish
    token = _current.set(replace(_current.get(), **wishes))
    try:
        yield
    finally:
        _current.reset(token)
