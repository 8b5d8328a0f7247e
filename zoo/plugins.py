"""Finds backends, models and importers through the `zoo` entry-point group. A broken plugin breaks only itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import pluggy

from zoo.compiler.interface import API_VERSION, Backend
from zoo.errors import Error

if TYPE_CHECKING:
    from zoo.network import Importer, ModelSpec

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
        offers = [
            *((self.backends, kind.name, kind) for found in manager.hook.zoo_backends() for kind in found),
            *((self.models, spec.name, spec) for found in manager.hook.zoo_models() for spec in found),
            *((self.importers, reader.suffix, reader) for found in manager.hook.zoo_importers() for reader in found),
        ]
        for catalogue, name, offer in offers:
            catalogue.add(name, package, offer)


@cache
def registry() -> Registry:
    found = Registry()
    for entry in entry_points(group="zoo"):
        package = entry.dist.name if entry.dist else entry.module
        try:
            found.register(entry.load(), package)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            found.failures[entry.name] = f"The plugin {entry.name!r} of {package} failed to load ({cause})."
        else:
            found.packages.append((entry.name, package))
    return found


def backend(name: str) -> type[Backend]:
    catalogue = registry().backends
    aliases = {alias: key for key, offers in catalogue.offers.items() for _, kind in offers for alias in kind.aliases}
    return catalogue[name if name in catalogue.offers else aliases.get(name.lower(), name.lower())]


def list_backends() -> dict[str, str | None]:
    """Each backend and each plugin that failed to load, with the reason if it cannot be selected."""
    catalogue = registry().backends
    return {name: catalogue.problem(name) for name in sorted({*catalogue.offers, *catalogue.failures})}
