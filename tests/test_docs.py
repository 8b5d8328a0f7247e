"""Runs each page's `python` blocks in order, in a process of its own and a folder that holds cat.jpg."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import zoo
from tests.conftest import unavailable
from tests.loopback import Server
from zoo.catalogue import store
from zoo.resolving import find_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def program(page):
    """The page with its prose blanked, so that a traceback has the page's line numbers."""
    text, code = page.read_text(), ""
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


# tests/vision/test_task_page.py runs that page, which needs trained files.
WITH_EXAMPLES = [page for page in PAGES if program(page) and page.name != "detection.md"]


def fetch(name, request):
    if name != "yolo_fastest":
        return store.fetch(find_model(name))
    spec, weights = find_model(name), request.getfixturevalue("data") / "darknet" / "yolo-fastest-1.1-xl.weights"
    with Server() as server:  # the published bytes are at hand
        server.files["/weights"] = weights.read_bytes()
        return store.fetch(replace(spec, published=replace(spec.published, url=f"{server.url}/weights")))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, request):
    code = program(page)
    for name in ("resnext50", "resnet50", "mobilenet_v2", "yolo_fastest"):
        try:
            if name in code:
                fetch(name, request)
        except zoo.Error as error:
            unavailable(f"needs the published weights: {error}")
    shutil.copy(ROOT / "examples" / "cat.jpg", tmp_path)
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(code)
    environment = os.environ | {"ZOO_OFFLINE": "1"}
    result = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    assert [target for target in targets if not (page.parent / target).exists()] == []
