"""The short form of each soak. That of the downloader is among the store's tests."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the runs read /proc")


def soak(*runs):
    command = [sys.executable, "-m", "tests.soak", "--short", *runs]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert [line for line in run.stdout.splitlines() if not line.startswith(" ")] == list(runs)


def test_in_one_process():
    soak("threads", "loads", "idle", "interrupt", "denormals")


def test_damaged_files():
    soak("weights", "kernels")


def test_damaged_opencl_tuner_files():
    soak("tuner")


def test_folder_jobs():
    soak("folder", "resume")


@pytest.mark.ray
def test_ray(namespaces):
    soak("ray")
