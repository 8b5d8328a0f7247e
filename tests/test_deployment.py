"""The recipes of docs/serving.md, in Linux namespaces that have no network."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import zoo
from tests.conftest import unavailable
from zoo.catalogue import store
from zoo.resolving import find_model

ROOT = Path(__file__).parents[1]
RUN = [sys.executable, "-m", "zoo", "run", "mobilenet_v2", ROOT / "examples" / "cat.jpg", "--json"]


pytestmark = pytest.mark.usefixtures("namespaces")


def sealed(command, read_only, **environment):
    """Runs with no network and no HOME, and with the `read_only` folders mounted so."""
    mounts = 'while [ "$1" != -- ]; do mount --rbind "$1" "$1" && mount -o remount,bind,ro "$1" || exit; shift; done'
    kept = {
        name: value for name, value in os.environ.items() if name != "HOME" and not name.startswith(("ZOO_", "XDG_"))
    }
    command = ["unshare", "-rnm", "sh", "-c", f'{mounts}; shift; exec "$@"', "sh", *read_only, "--", *command]
    run = subprocess.run(command, env=kept | environment, cwd="/", capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run


def everywhere():
    """Each place that the package, or Python for it, might try to write to."""
    return [
        folder for folder in (Path.home(), sys.prefix, ROOT, tempfile.gettempdir(), "/var/tmp") if Path(folder).exists()
    ]


def test_a_copied_home_runs_offline_and_then_read_only(tmp_path):
    try:
        weights = store.fetch(find_model("mobilenet_v2"))
    except zoo.Error as error:
        unavailable(f"needs the published weights: {error}")
    home, image = tmp_path / "zoo-home", tmp_path / "image"
    shutil.copytree(weights, home / "weights" / weights.name)
    first = sealed(RUN, [], ZOO_HOME=str(home), ZOO_OFFLINE="1")
    assert "cat" in first.stdout.replace("cat.jpg", "")

    shutil.copytree(home, image, copy_function=shutil.copyfile)  # an image's layers need not keep times
    second = sealed(RUN, everywhere(), ZOO_HOME=str(image), ZOO_OFFLINE="1")
    assert json.loads(second.stdout) == json.loads(first.stdout)
    assert second.stderr == "", "compiling would warn that there is nowhere to keep the kernels"


def test_a_read_only_install_with_no_cache_runs_and_warns_once():
    script = (
        "import warnings, numpy, zoo; from zoo import graph as g; warnings.simplefilter('always'); x = g.input((4,))\n"
        "for y in (g.relu(x), x + 1): print(zoo.load(g.Graph(x, y), strict=True)(numpy.ones((1, 4))).sum())"
    )
    run = sealed([sys.executable, "-c", script], everywhere(), ZOO_HOME=str(ROOT / "no-such-folder"))
    assert run.stdout.split() == ["4.0", "8.0"]
    assert run.stderr.count("Notice") == 1
    assert "ZOO_HOME" in run.stderr
