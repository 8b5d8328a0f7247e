"""The kernel cache, as separate processes meet it."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

PROGRAM = """
import sys, numpy, zoo
from zoo import graph
x = graph.input((2,))
for function, expected in (graph.relu, [0, 3]), (graph.absolute, [2, 3]), (graph.square, [4, 9]):
    assert zoo.load(graph.Graph(x, function(x)))(numpy.float32([[-2, 3]])).tolist() == [expected]
print("compiled" if "numba" in sys.modules else "cached")
"""


def _run(home, **variables):
    command = [sys.executable, "-W", "always", "-c", PROGRAM]
    done = subprocess.run(command, env=os.environ | {"ZOO_HOME": str(home)} | variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    done.stdout, done.stderr = (text.decode().replace(os.linesep, "\n") for text in (done.stdout, done.stderr))
    assert "\r" not in done.stderr, "a progress bar was written to a log"
    return done


def _contents(home):
    return sorted(path.relative_to(home) for path in home.rglob("*"))


@pytest.fixture(scope="module")
def warm_home(tmp_path_factory):
    """Filled by two processes at once."""
    home = tmp_path_factory.mktemp("home")
    with ThreadPoolExecutor() as threads:
        assert "compiled\n" in [done.stdout for done in threads.map(_run, [home, home])]
    return home


def test_a_later_process_imports_no_numba_and_says_nothing(warm_home):
    done = _run(warm_home)
    assert (done.stdout, done.stderr) == ("cached\n", "")


def test_damaged_truncated_and_swapped_files_are_rebuilt(warm_home, tmp_path):
    home = shutil.copytree(warm_home, tmp_path / "home")
    files = sorted(filter(lambda path: path.is_file(), home.rglob("*")), key=lambda path: path.stat().st_size)
    damaged, truncated, swapped, *_ = files
    swapped.write_bytes(damaged.read_bytes())
    truncated.write_bytes(truncated.read_bytes()[:-100])
    damaged.write_bytes(damaged.read_bytes()[:200] + bytes(50) + b"\xff" * 50 + damaged.read_bytes()[300:])
    spoilt = {path: path.read_bytes() for path in (damaged, truncated, swapped)}

    assert _run(home).stdout == "compiled\n"
    assert all(path.read_bytes() != content for path, content in spoilt.items())
    assert _run(home).stdout == "cached\n"
    assert _contents(home) == _contents(warm_home)


def test_a_cache_that_cannot_be_written_warns_once_and_kernels_compile_with_numbas_jit_disabled(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    done = _run(tmp_path / "file" / "home", NUMBA_DISABLE_JIT="1")
    assert done.stderr.count("Set ZOO_HOME") == 1
