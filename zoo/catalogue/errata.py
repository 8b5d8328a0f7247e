"""Published checkpoints that were trained with another graph than their cfg describes, known wherever they turn up."""

from dataclasses import replace
from pathlib import Path

from zoo.catalogue import plugins
from zoo.catalogue.network import Network, Published
from zoo.host.files import file_hash
from zoo.weights.folder import MANIFEST, read_manifest


def checkpoint_with_erratum(path: Path) -> Published | None:
    """The one that `path` holds: the file itself, a fetched folder, or what `zoo.quantize` made from either."""
    manifest = read_manifest(path) if (path / MANIFEST).is_file() else {}
    for name, [(_, spec), *_] in plugins.registry().models.offers.items():
        published = spec.published
        if not published or not published.erratum:
            continue
        if manifest.get("model") == name or manifest.get("checkpoint_sha256") == published.sha256:
            return published
        if path.is_file() and path.stat().st_size == published.size and file_hash(path) == published.sha256:
            return published
    return None


def corrected(network: Network, published: Published | None) -> Network:
    """`network` as `published` was trained, at every size."""
    if not published or not published.erratum:
        return network
    resized = network.resized
    return replace(
        network,
        graph=published.erratum(network.graph),
        corrected_for=published.sha256,
        resized=resized and (lambda shapes: corrected(resized(shapes), published)),
    )
