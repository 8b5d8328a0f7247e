"""Runs each page's `python` blocks in order, in a process of its own and a folder that holds cat.jpg and photos/."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import onnx
import pytest

import zoo
from tests.conftest import unavailable
from tests.formats.onnx.building import build
from tests.loopback import Server
from zoo.catalogue import store
from zoo.graph import ops
from zoo.resolving import find_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "tests" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def program(page):
    """The page with its prose blanked, so that a traceback has the page's line numbers."""
    text, code = page.read_text(), ""
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


def commands(page):
    """The arguments of each line that starts with `zoo` in a `sh` block."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [line.split()[1:] for line in "".join(blocks).splitlines() if line.startswith("zoo ")]


# tests/vision/test_task_page.py runs that page, which needs trained files.
WITH_EXAMPLES = [page for page in PAGES if program(page) and page.name != "detection.md"]


def fetch(name, request):
    if name != "yolo_fastest":
        return store.fetch(find_model(name))
    spec, weights = find_model(name), request.getfixturevalue("data") / "darknet" / "yolo-fastest-1.1-xl.weights"
    with Server() as server:  # the published bytes are at hand
        server.files["/weights"] = weights.read_bytes()
        return store.fetch(replace(spec, published=replace(spec.published, url=f"{server.url}/weights")))


def prepare(folder, text, request):
    """Puts in place the photos and the weights that `text` needs."""
    for name in ("resnext50", "resnet50", "mobilenet_v2", "yolo_fastest"):
        try:
            if name in text:
                fetch(name, request)
        except zoo.Error as error:
            unavailable(f"needs the published weights: {error}")
    for place in folder, folder / "photos":
        place.mkdir(exist_ok=True)
        shutil.copy(ROOT / "examples" / "cat.jpg", place)
    if "classifier.onnx" in text:  # the reader's own file
        body = "c = Conv<strides=[4, 4]>(x, w) y = ReduceMax<axes=[2, 3], keepdims=0>(c)"
        onnx.save(build(body, shape=(1, 3, 224, 224), w=(10, 3, 4, 4)), folder / "classifier.onnx")


def run_python(arguments, folder):
    environment = os.environ | {"ZOO_OFFLINE": "1"}
    result = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, request):
    code, script = program(page), tmp_path / f"page_{page.stem}.py"
    prepare(tmp_path, code, request)
    script.write_text(code)
    run_python([script], tmp_path)


@pytest.mark.parametrize(
    ("name", "printed"),
    [("embeddings.md", "embeddings.npz"), pytest.param("smaller.md", " cat", marks=pytest.mark.slow)],
)
def test_commands_run(name, printed, tmp_path, request):
    lines = commands(ROOT / "docs" / name)
    prepare(tmp_path, str(lines), request)
    assert printed in "".join(run_python(["-m", "zoo", *arguments], tmp_path) for arguments in lines)


def test_each_operator_is_listed_with_its_fields():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", (ROOT / "docs" / "plugins.md").read_text(), re.MULTILINE))
    classes = {value for value in vars(ops).values() if isinstance(value, type) and issubclass(value, ops.Op)}
    for operator in classes - {ops.Op, ops.Filter, ops.Input, ops.Parameter, ops.Constant, ops.Host}:
        listed = set(re.findall(r"`(\w+)`", rows[operator.__name__]))
        assert listed == {field.name for field in fields(operator)}, operator


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
