"""Keeps the tuner's choices as JSON. They are only labels of candidates, so no file can make a kernel misbehave."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path

from zoo import Error, Notice
from zoo.backend import home, write_whole

FORMAT = 1
MAX_BYTES = 2**24


class TunerFile:
    """`identity` names the device, its driver and the kernels' version. Choices made for another are ignored."""

    def __init__(self, path: Path | None, identity: Mapping[str, str]) -> None:
        self.path = path or home() / "tuner" / f"{digest(identity)}.json"
        if self.path.is_dir():
            raise Error(f"The tuner file {str(self.path)!r} is a folder. Name a file in it.")
        self.identity = dict(identity)
        self.choices, problem = self._read()
        if problem:
            advice = "It is ignored, and enable_tuner=True (--enable-tuner) rebuilds it."
            warnings.warn(f"The tuner file {str(self.path)!r} {problem}. {advice}", Notice, stacklevel=2)

    def describe(self) -> str:
        return f"tuner: {len(self.choices)} choices in {self.path}"

    def save(self) -> None:
        """Adds to what other processes have saved meanwhile. A reader sees the old file or the new, never a part."""
        from filelock import FileLock

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.path}.lock"):
                saved, problem = self._read()
                if problem and self.path.is_file():  # it may be some other file, named by mistake
                    self.path.replace(self.path.with_name(f"{self.path.name}.old"))
                self.choices = saved | self.choices
                content = {"zoo_tuner": FORMAT, "made_for": self.identity, "choices": self.choices}
                with write_whole(self.path, "Choose another tuner file.") as draft:
                    draft.write_text(json.dumps(content, indent=1), encoding="utf-8")
        except OSError as error:
            raise Error(f"Cannot write the tuner file {str(self.path)!r} ({error}). Choose another.") from None

    def _read(self) -> tuple[dict[str, str], str | None]:
        """The choices, or none and the reason."""
        try:
            with self.path.open("rb") as file:
                content = json.loads(file.read(MAX_BYTES))
        except FileNotFoundError:
            return {}, None
        except OSError as error:
            return {}, f"cannot be read ({error.strerror})"
        except (ValueError, RecursionError):
            return {}, "is damaged"
        match content:
            case {"zoo_tuner": int(version)} if version > FORMAT:
                return {}, f"has format {version}, from a newer release"
            case {"zoo_tuner": 1, "made_for": made_for, "choices": dict(choices)}:
                if made_for != self.identity:
                    return {}, "was made for another device, driver or release"
                if all(isinstance(label, str) for label in choices.values()):
                    return choices, None
        return {}, "is damaged"


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
