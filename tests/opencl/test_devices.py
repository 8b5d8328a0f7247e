import ctypes
import os
import platform
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import zoo
from tests.test_hosting import in_fork
from tests.tiny import classifier
from zoo.backend import Settings
from zoo_opencl import OpenCL, choosing, commands, loader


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
    with pytest.raises(zoo.Error, match=r"no OpenCL device.*driver"):
        classifier("opencl")
    assert list(classifier("reference").plan.backends) == ["reference"]


@pytest.mark.parametrize(
    ("system", "machine", "advice"),
    [
        ("Linux", "x86_64", "cnn-zoo[pocl]"),
        ("Linux", "aarch64", "pocl-opencl-icd"),
        ("Darwin", "arm64", "conda-forge"),
        ("Windows", "AMD64", "Intel's CPU Runtime"),
    ],
)
def test_the_advice_suits_the_platform(monkeypatch, system, machine, advice):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert advice in choosing.how_to_get_a_device()
    assert ("[pocl]" in choosing.how_to_get_a_device()) == (machine == "x86_64")


def test_a_new_context_is_not_dropped_before_the_device_holds_it(monkeypatch):
    """Intel's runtime frees a context that only a queue refers to."""
    handle, holders = choosing.all_devices()[0], []

    class Watched(cl.Context):
        def __del__(self):
            holders.append(self.reference_count)

    monkeypatch.setattr(cl, "Context", Watched)
    choosing._start.__wrapped__(handle)
    context = Watched([handle])
    queue = cl.CommandQueue(context)
    del context, queue
    with_device, with_queue_alone = holders
    assert with_device == with_queue_alone + 1


def test_pyopencls_own_loader_is_found():
    """If this fails, pyopencl is built in some new way, and launches are slower until loader.py follows."""
    count = ctypes.c_uint()
    assert loader.find_function("clGetPlatformIDs")(0, None, ctypes.byref(count)) == 0
    assert count.value == len(cl.get_platforms())
    assert loader.ENQUEUE_WITHOUT_EVENT


def test_on_windows_the_loader_is_the_wheels_own(tmp_path):
    extension = tmp_path / "pyopencl" / "_cl.pyd"
    assert loader.loader_path(extension, "win32") == "OpenCL.dll"
    bundled = tmp_path / "pyopencl.libs" / "opencl-9c0d8560.dll"
    bundled.parent.mkdir()
    bundled.touch()
    assert loader.loader_path(extension, "win32") == str(bundled)


def test_models_run_where_the_loader_cannot_be_opened(monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "loader_path", lambda *_: str(tmp_path / "missing"))
    monkeypatch.setattr(commands, "ENQUEUE_WITHOUT_EVENT", loader.find_function("clEnqueueNDRangeKernel"))
    x = np.random.default_rng(0).standard_normal((1, 16, 16, 3), np.float32)
    np.testing.assert_allclose(classifier("opencl")(x), classifier("reference")(x), atol=1e-5)


def test_slow_compiling_is_announced_at_the_first_call_alone(monkeypatch, capsys, pretend):
    pretend(is_gpu=False)
    model, x = classifier("opencl"), np.zeros((1, 16, 16, 3), np.float32)
    monkeypatch.setattr("zoo.host.progress._PATIENCE", -1)
    capsys.readouterr()
    model(x), model(x)
    assert [line.startswith("Compiling kernels for") for line in capsys.readouterr().err.splitlines()] == [True]


def test_a_gpu_comes_before_a_cpu_and_a_card_before_an_integrated_one(monkeypatch):
    kinds = {
        "cpu": (cl.device_type.CPU, 1),
        "integrated": (cl.device_type.GPU, 1),
        "card 4090": (cl.device_type.GPU, 0),
    }
    driver = SimpleNamespace(name="Vendor")
    usable = {"available": 1, "compiler_available": 1, "platform": driver}
    devices = [SimpleNamespace(name=name, type=k, host_unified_memory=u, **usable) for name, (k, u) in kinds.items()]
    driver.get_devices = lambda: devices
    monkeypatch.setattr(cl, "get_platforms", lambda: [driver])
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
