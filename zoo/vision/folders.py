"""Which files are photos or videos, and where a folder's photos are."""

import os
from collections.abc import Iterator
from pathlib import Path

from zoo.errors import Error

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif", ".jxl"),  # Pillow needs a plugin for these, and without one they are errors, not skipped
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv"),
    *(".3gp", ".ogv", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)


def find_photos(folder: str | os.PathLike[str]) -> Iterator[str]:
    """The paths of a folder's photos by name, then of its subfolders' in turn. Hidden names are left out.

    A broken link and a subfolder that cannot be listed count as photos, so that reading them reports the fault.
    """
    folder = os.fspath(folder)
    try:
        yield from _walk(folder)
    except OSError as error:
        raise Error(f"Cannot list the folder {folder!r}: {error.strerror}. Check the path.") from None


def require_photos(folder: str | os.PathLike[str]) -> None:
    if not any(find_photos(folder)):
        raise Error(f"There are no photos in {os.fspath(folder)!r}. Their names must end in {', '.join(SUFFIXES)}.")


def has_video_suffix(name: object) -> bool:
    return str(name).lower().endswith(VIDEO_SUFFIXES)


def has_photo_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _walk(root: str) -> Iterator[str]:
    """Each folder once, however many links lead to it. One that lies under `root` goes by its own name."""
    inside = os.path.join(os.path.realpath(root), "")  # noqa: PTH118 - a Path would drop the final separator
    waiting, seen = [root], set()
    while waiting:
        folder = waiting.pop()
        place = os.path.realpath(folder)
        if place in seen or (folder != root and _is_alias(folder, place, root, inside)):
            continue
        seen.add(place)
        try:
            photos, subfolders = _list(folder)
        except OSError:
            if folder == root:
                raise
            photos, subfolders = [folder], []
        yield from photos
        waiting += reversed(subfolders)


def _is_alias(folder: str, place: str, root: str, inside: str) -> bool:
    """Whether `folder` leads by a link to a `place` that the walk also reaches without one."""
    if not place.startswith(inside):
        return False
    own_name = Path(place).relative_to(inside)
    return own_name != Path(folder).relative_to(root) and not any(part.startswith(".") for part in own_name.parts)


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
