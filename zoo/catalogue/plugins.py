"""Finds backends, models and importers through the `zoo` entry-point group. A broken plugin breaks only itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from inspect import isabstract
from typing import Any, TypeVar

import pluggy

from zoo.backend.interface import API_VERSION, Backend, Settings
from zoo.catalogue.network import Importer, ModelSpec
from zoo.compiler.claiming import Backends
from zoo.errors import Error

DISTRIBUTION = "cnn-zoo"

Offer = TypeVar("Offer")

hookspec = pluggy.HookspecMarker("zoo")
hookimpl = pluggy.HookimplMarker("zoo")


class Hooks:
    @hookspec
    def zoo_backends(self) -> Iterable[type[Backend]]:
        """Backend classes. Import what is slow or may be missing when one starts, not here."""
        return ()

    @hookspec
    def zoo_models(self) -> Iterable[ModelSpec]:
        """Models, with the default tag of each architecture first."""
        return ()

    @hookspec
    def zoo_importers(self) -> Iterable[Importer]:
        """Readers of model files."""
        return ()


@dataclass
class Catalogue:
    """What the plugins offer of one kind, by name."""

    kind: str
    failures: dict[str, str]
    offers: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)  # name: (package, offer)

    def add(self, name: str, package: str, offer: Any) -> None:
        self.offers.setdefault(name, []).append((package, offer))

    def problem(self, name: str) -> str | None:
        """Why `name` cannot be used, if it cannot."""
        offers = self.offers.get(name, [])
        if len(offers) > 1:
            packages = " and ".join(package for package, _ in offers)
            return f"The {self.kind} {name!r} is claimed by {packages}. Uninstall all but one."
        if offers:
            package, offer = offers[0]
            version = getattr(offer, "api_version", None) if self.kind == "backend" else API_VERSION
            if version == API_VERSION:
                return None
            return f"{package} was built for backend API {version}, and this zoo has {API_VERSION}. Upgrade the older."
        if name in self.failures:
            return self.failures[name]
        choices = f"There is no {self.kind} {name!r}. Choose from: {', '.join(sorted(self.offers))}."
        return " ".join([choices, *self.failures.values()])

    def find(self, name: str) -> Any:
        return self[self.full_name(name) or name]

    def full_name(self, name: str) -> str | None:
        """Of the first offer with this name or else, ignoring case, this alias or this part before the dot."""
        if name in self.offers:
            return name
        for full_name, [(_, offer), *_] in self.offers.items():
            if name.lower() in map(str.lower, (full_name, full_name.partition(".")[0], *offer.aliases)):
                return full_name
        return None

    def __getitem__(self, name: str) -> Any:
        if problem := self.problem(name):
            raise Error(problem)
        return self.offers[name][0][1]


class Registry:
    def __init__(self) -> None:
        self.packages: list[tuple[str, str]] = []  # each entry point that loaded, and its package
        self.failures: dict[str, str] = {}  # each that did not, and why
        self.backends = Catalogue("backend", self.failures)
        self.models = Catalogue("model", self.failures)
        self.importers = Catalogue("file type", self.failures)

    def register(self, plugin: object, package: str) -> None:
        """Takes all that `plugin` offers or, if it raises, nothing."""
        manager = pluggy.PluginManager("zoo")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise TypeError("it has no function marked @zoo.hookimpl")
        offers = [
            *((self.backends, _backend_name(kind), kind) for kind in _offered(manager.hook.zoo_backends, type)),
            *((self.models, spec.name, spec) for spec in _offered(manager.hook.zoo_models, ModelSpec)),
            *((self.importers, _suffix(reader), reader) for reader in _offered(manager.hook.zoo_importers, Importer)),
        ]
        for catalogue, name, offer in offers:
            catalogue.add(name, package, offer)


def _offered(hook: pluggy.HookCaller, kind: type[Offer]) -> list[Offer]:
    """Checked now, since a wrong one would otherwise break the look-up of every other plugin's names."""
    offers = [offer for found in hook() for offer in found]
    for offer in offers:
        if not isinstance(offer, kind):
            raise TypeError(f"{hook.name} must give a list of {kind.__name__}, and gave a {type(offer).__name__}")
    return offers


def _backend_name(kind: type) -> str:
    if not issubclass(kind, Backend):
        raise TypeError(f"{kind.__name__} must derive from zoo.backend.Backend")
    if isabstract(kind):
        raise TypeError(f"{kind.__name__} must define {' and '.join(sorted(kind.__abstractmethods__))}")
    return kind.name


def _suffix(importer: Importer) -> str:
    return f".{importer.suffix.lower().removeprefix('.')}"


@cache
def registry() -> Registry:
    """Our own come first, so that installing a plugin never changes what a short name or an alias means."""
    found = Registry()
    entries = [(entry.dist.name if entry.dist else entry.module, entry) for entry in entry_points(group="zoo")]
    for package, entry in sorted(entries, key=lambda pair: (pair[0] != DISTRIBUTION, pair[0])):
        try:
            found.register(entry.load(), package)
        except (Exception, SystemExit) as error:
            failure = f"The plugin {entry.name!r} of {package} failed to load ({type(error).__name__}: {error})."
            found.failures[entry.name] = f"{found.failures.get(entry.name, '')} {failure}".lstrip()
        else:
            found.packages.append((entry.name, package))
    return found


def backend(name: str) -> type[Backend]:
    return registry().backends.find(name)


def backends(settings: Settings) -> Backends:
    """A new set for one model, which can start any installed backend."""
    return Backends(settings, backend)


def reference() -> Backend:
    return backend("reference")(Settings(threads=1))


def list_backends() -> dict[str, str | None]:
    """Each backend and each plugin that failed to load, with the reason if it cannot be selected."""
    catalogue = registry().backends
    return {name: catalogue.problem(name) for name in sorted({*catalogue.offers, *catalogue.failures})}
