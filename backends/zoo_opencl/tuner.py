"""Times the candidates for each layer on the device, and remembers the fastest that gives the right answer."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from zoo import Error, Notice
from zoo.backend import announced, progress_bar
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import FusedLayer, Method
from zoo_opencl.launch import Launch, Launcher
from zoo_opencl.trial import Trial
from zoo_opencl.tuner_file import TunerFile, digest

Item = TypeVar("Item")

# Tuner files hold labels of candidates, keyed by kernels' traits. Change this if a label comes to mean something else.
CANDIDATES_VERSION = "6b6b86695087be382d46"
MODES = {"rapid": 4, "normal": 16, "exhaustive": None}  # how many candidates to try for each launch
# To replace the default, a candidate must take less than this share of its time. Otherwise noise would choose.
WORTHWHILE_LAUNCH = 0.98
WORTHWHILE_METHOD = 0.8  # it binds batch sizes that were not timed, and may keep two layers from being joined


class Tuner:
    """Earlier choices are always used. New ones are made only when it is enabled."""

    def __init__(
        self, device: Device, enable_tuner: object = False, tuner_mode: object = None, tuner_file: object = None
    ) -> None:
        mode = str(tuner_mode or "normal").lower()
        if mode not in MODES:
            raise Error(f"There is no tuner mode {tuner_mode!r}. Choose from: {', '.join(MODES)}.")
        if not isinstance(tuner_file, str | os.PathLike | None):
            raise Error(f"tuner_file must be a path, not {tuner_file!r}.")
        self.device, self.enabled, self.mode = device, bool(enable_tuner), mode
        identity = {"device": str(device), "driver": device.handle.driver_version, "kernels": CANDIDATES_VERSION}
        self.file = TunerFile(Path(tuner_file).expanduser().absolute() if tuner_file else None, identity)
        if tuner_file and not self.enabled and not self.file.path.exists():
            advice = "enable_tuner=True (--enable-tuner) makes it."
            warnings.warn(f"There is no tuner file {str(self.file.path)!r}. {advice}", Notice, stacklevel=2)

    @contextmanager
    def progress(self, items: Sequence[Item], what: str) -> Iterator[Iterable[Item]]:
        """Gives `items`, and shows progress if they take long. Tuning is then saved, even if it was interrupted."""
        if not self.enabled:
            yield announced(items, f"Building kernels for {self.device}")
            return
        try:
            yield progress_bar(items, f"Tuning {what}", unit="layer", leave=False)
        finally:
            self.file.save()

    def choose_method(self, fused: FusedLayer, methods: Sequence[Method]) -> Method:
        """Methods round differently, so one serves every batch size. It is timed on one image."""
        if len(methods) == 1:
            return methods[0]
        nodes = [(node.op, node.dtype, [(x.shape, x.dtype) for x in node.inputs]) for node in fused.group.nodes]
        key = digest((nodes, fused.x.stored, fused.y.stored))
        if self._needs_tuning(key):
            trial = Trial(self.device, 1, fused.y)
            times = {m.name: trial.time([self.rank(launcher, 1) for launcher in m.launchers()]) for m in methods}
            self._remember(key, times, WORTHWHILE_METHOD)
        return next((method for method in methods if method.name == self._recall(key)), methods[0])

    def rank(self, launcher: Launcher, batch: int) -> Iterable[Launch]:
        """The launcher's candidates, with the tuned choice ahead of the others."""
        if not self.enabled and not self.file.choices:
            return launcher(batch)
        default = next(iter(launcher(batch)))
        if not default.label:
            return launcher(batch)
        # Where a tensor lies has little to do with which candidate is quickest.
        traits = {name: value for name, value in default.values.traits.items() if not name.endswith("_nested")}
        key = digest((default.kernel, default.items, default.values.fixed, traits))
        if self._needs_tuning(key):
            trial = Trial(self.device, batch)
            launches = islice(launcher(batch), MODES[self.mode])
            self._remember(key, {launch.label: trial.time([[launch]]) for launch in launches}, WORTHWHILE_LAUNCH)
        label = self._recall(key)
        return chain((launch for launch in launcher(batch) if launch.label == label), launcher(batch))

    def _needs_tuning(self, key: str) -> bool:
        """A more thorough mode does a quicker one's work again."""
        earlier = self.file.choices.get(key, "").partition(": ")[0]
        modes = list(MODES)
        return self.enabled and (earlier not in modes or modes.index(earlier) < modes.index(self.mode))

    def _recall(self, key: str) -> str:
        return self.file.choices.get(key, "").partition(": ")[2]

    def _remember(self, key: str, times: dict[str, float], worthwhile: float) -> None:
        default, fastest = next(iter(times)), min(times, key=times.__getitem__)
        self.file.choices[key] = f"{self.mode}: {fastest if times[fastest] < worthwhile * times[default] else default}"
