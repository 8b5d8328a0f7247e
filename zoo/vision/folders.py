"""Which of a folder's files are photos."""

import os
from collections.abc import Iterator
from pathlib import Path

from zoo.errors import Error

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif", ".jxl"),  # Pillow needs a plugin for these, and without one they are errors, not skipped
)


def find_photos(folder: str | os.PathLike[str]) -> Iterator[str]:
    """The paths of a folder's photos by name, then of its subfolders' in turn. Hidden names are left out.

    A broken link and a subfolder that cannot be listed count as photos, so that reading them reports the fault.
    """
    folder = os.fspath(folder)
    try:
        yield from _walk(folder, frozenset())
    except OSError as error:
        raise Error(f"Cannot list the folder {folder!r}: {error.strerror}. Check the path.") from None


def require_photos(folder: str | os.PathLike[str]) -> None:
    if not any(find_photos(folder)):
        raise Error(f"There are no photos in {os.fspath(folder)!r}. Their names must end in {', '.join(SUFFIXES)}.")


def has_photo_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _walk(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    place = os.path.realpath(folder)
    if place in ancestors:  # a link back up the tree
        return
    photos, subfolders = _list(folder)
    yield from photos
    for subfolder in subfolders:
        try:
            yield from _walk(subfolder, ancestors | {place})
        except OSError:
            yield subfolder


def _list(folder: str) -> tuple[list[str], list[str]]:
    photos, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            try:
                is_folder = entry.is_dir()
                is_special = not entry.is_file() and Path(entry).exists()  # reading a pipe could wait for ever
            except OSError:  # a link that cannot be followed
                is_folder = is_special = False
            if is_folder:
                subfolders.append(entry.path)
            elif has_photo_suffix(entry.name) and not is_special:
                photos.append(entry.path)
    return sorted(photos), sorted(subfolders)
