import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pyopencl as cl
import pytest

import zoo
from tests.test_hosting import in_fork
from tests.tiny import classifier
from zoo.backend import Settings
from zoo_opencl import OpenCL, choosing


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, env=os.environ | environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_listing_backends_and_models_does_not_import_pyopencl():
    code = "import sys, zoo; zoo.list_models(); print(zoo.list_backends()['opencl'], 'pyopencl' in sys.modules)"
    assert python(code).split() == ["None", "False"]


def test_without_pyopencl(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(zoo.Error, match="pip install pyopencl"):
        classifier("opencl")
    assert list(classifier("reference").plan.backends) == ["reference"]


@pytest.mark.parametrize("failing", ["loader", "driver"])
def test_without_a_device(monkeypatch, failing):
    def fail():
        raise cl.LogicError("PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(
        cl, "get_platforms", fail if failing == "loader" else lambda: [SimpleNamespace(get_devices=fail)]
    )
    with pytest.raises(zoo.Error, match=r"no OpenCL device.*driver.*cnn-zoo\[pocl\]"):
        classifier("opencl")
    assert list(classifier("reference").plan.backends) == ["reference"]


def test_a_gpu_comes_before_a_cpu_and_a_card_before_an_integrated_one(monkeypatch):
    kinds = {
        "cpu": (cl.device_type.CPU, 1),
        "integrated": (cl.device_type.GPU, 1),
        "card 4090": (cl.device_type.GPU, 0),
    }
    platform = SimpleNamespace(name="Vendor")
    usable = {"available": 1, "compiler_available": 1, "platform": platform}
    devices = [SimpleNamespace(name=name, type=k, host_unified_memory=u, **usable) for name, (k, u) in kinds.items()]
    platform.get_devices = lambda: devices
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform])
    monkeypatch.setattr(choosing, "_start", lambda handle: handle.name)
    chosen = [choosing.choose_device(wanted) for wanted in (None, 1, "2", "INTEG", 4090, "vendor")]
    assert chosen == ["card 4090", "integrated", "cpu", "integrated", "card 4090", "card 4090"]
    with pytest.raises(zoo.Error, match="0: card 4090; 1: integrated; 2: cpu"):
        choosing.choose_device(4)


def test_two_real_devices_are_listed_and_chosen_without_a_prompt():
    code = """
        from zoo.backend import Settings
        from zoo_opencl import OpenCL, choosing

        for name in ("basic", "pthread"):
            backend = OpenCL(Settings(options={"device": name}))
            index = choosing.all_devices().index(backend.device.handle)
            assert OpenCL(Settings(options={"device": index})).device is backend.device
            print(*(line for line in backend.diagnose() if "(chosen)" in line))
    """
    first, second = python(code, POCL_DEVICES="basic pthread", PYOPENCL_CTX="").splitlines()
    assert ("basic" in first, "pthread" in second) == (True, True)


def test_a_drivers_own_work_group_limit_is_respected():
    code = """
        import zoo.testing
        print(zoo.testing.check_backend("opencl", "softmax-5x37-f32").ok)
    """
    assert python(code, POCL_MAX_WORK_GROUP_SIZE="8").strip() == "True"


@pytest.mark.parametrize("wanted", [99, -1, "no such thing", 1.5, True])
def test_a_device_that_is_not_there(wanted):
    with pytest.raises(zoo.Error, match="index"):
        classifier("cl", device=wanted)


def test_diagnose_names_the_driver_and_the_tuner_file():
    backend = OpenCL(Settings())
    *devices, tuner = backend.diagnose()
    assert f"driver {backend.device.handle.driver_version}" in devices[0]
    assert str(backend.tuner.file.path) in tuner


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_loading_in_a_forked_child_is_a_prompt_error():
    classifier("opencl")
    assert "forked" in str(in_fork(lambda: classifier("opencl")))
