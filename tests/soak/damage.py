"""Downloads that are killed, and stored files that are damaged."""

import os
import random
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import zoo
from tests.loopback import Server, publish
from tests.soak import killing
from tests.soak.trial import Figure, Trial, in_new_process, load_tiny, noise_for
from zoo.catalogue import store


def spoil(path: Path, chance: random.Random) -> None:
    """Cuts the file short, empties it, zeroes a stretch of it or flips one bit."""
    data = bytearray(path.read_bytes())
    at = chance.randrange(len(data))
    flipped = data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]
    zeroed = data[:at] + bytes(len(data[at : at + 512])) + data[at + 512 :]
    path.write_bytes(chance.choice([data[:at], b"", zeroed, flipped]))


def download(trial: Trial) -> Iterator[Figure]:
    kills = trial.size(50, 3)
    with patch.dict(os.environ):
        outcomes = killing.soak(kills, seed=0)
    yield from (Figure(f"killed in: {outcome}", times) for outcome, times in sorted(outcomes.items()))
    yield Figure("kills after which the next run completed", outcomes.total(), least=kills)


def weights(trial: Trial) -> Iterator[Figure]:
    chance, rounds, refused = random.Random(0), trial.size(500, 20), 0
    environment = {"ZOO_HOME": str(trial.scratch), "ZOO_OFFLINE": "0", "ZOO_MIRROR": "", "no_proxy": "127.0.0.1"}
    with patch.dict(os.environ, environment), Server() as server:
        spec = publish(server)
        paths = sorted(store.fetch(spec).glob("*.npy"))
        for path in chance.choices(paths, k=rounds):
            sound = path.read_bytes()
            while path.read_bytes() == sound:
                spoil(path, chance)
            refused += not killing.loads(spec)
            path.write_bytes(sound)
    yield Figure(f"of {rounds} damaged weights files, those refused", refused, least=rounds)


def kernels(trial: Trial) -> Iterator[Figure]:
    chance, rounds, wrong = random.Random(0), trial.size(8, 1), 0
    with patch.dict(os.environ, ZOO_HOME=str(trial.scratch)):
        expected = in_new_process(_tiny_result)
        for _ in range(rounds):
            for path in _files(trial.scratch):
                spoil(path, chance)
            wrong += in_new_process(_tiny_result) != expected
        repaired = _files(trial.scratch)
        wrong += in_new_process(_tiny_result) != expected
    yield Figure("files in the kernel cache", len(repaired), least=1)
    yield Figure(f"wrong results after damaging them all {rounds} times", wrong, most=0)
    yield Figure(
        "files written again by the start after the repair",
        len(_files(trial.scratch).items() - repaired.items()),
        most=0,
    )


def tuner(trial: Trial) -> Iterator[Figure]:
    chance, path = random.Random(0), trial.scratch / "tuner.json"
    options = {"target": "opencl", "tuner_file": path}
    load_tiny(**options, enable_tuner=True, tuner_mode="rapid")
    rounds, rebuilt = trial.size(20, 1), 0
    for _ in range(rounds):
        spoil(path, chance)
        with warnings.catch_warnings(action="ignore", category=zoo.Notice):
            load_tiny(**options, enable_tuner=True, tuner_mode="rapid")
        with warnings.catch_warnings(record=True, action="always") as notices:
            model = load_tiny(**options)
        x = noise_for(model)
        rebuilt += not notices and abs(model(x) - load_tiny(target="reference")(x)).max() < 1e-4
    yield Figure(f"of {rounds} damaged tuner files, those rebuilt with right results", rebuilt, least=rounds)


def _tiny_result() -> bytes:
    with warnings.catch_warnings(action="ignore", category=zoo.Notice):
        model = load_tiny(target="neon")
    return model(noise_for(model)).tobytes()


def _files(folder: Path) -> dict[Path, int]:
    """Each file that has contents, and when it was written."""
    found = ((path, path.stat()) for path in sorted(folder.rglob("*")) if path.is_file())
    return {path: status.st_mtime_ns for path, status in found if status.st_size}
