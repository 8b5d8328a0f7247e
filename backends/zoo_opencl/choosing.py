"""Lists the machine's OpenCL devices, and picks the one that was asked for."""

import os
import platform
from contextlib import suppress
from functools import cache

import pyopencl as cl

from zoo import Error
from zoo_opencl.device import Device, refuse_after_fork


def choose_device(wanted: object) -> Device:
    """`wanted` is an index, part of a name, a pyopencl queue, or None for the first of `all_devices`."""
    refuse_after_fork(_first_user())
    if isinstance(wanted, cl.CommandQueue):
        if wanted.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise Error("The queue given as device runs commands out of order. Give one that keeps their order.")
        return Device.behind(wanted)
    if isinstance(wanted, bool) or not isinstance(wanted, int | str | None):
        raise Error(f"device must be an index, part of a name or a pyopencl.CommandQueue, not {wanted!r}.")
    devices = all_devices()
    text = "0" if wanted is None else str(wanted).strip().lower()
    by_index = [handle for index, handle in enumerate(devices) if text == str(index)]
    by_name = [handle for handle in devices if text in f"{handle.name} {handle.platform.name}".lower()]
    if len(text) <= 2 and text.lstrip("-").isdecimal():  # a longer number may be part of a name, as in "4090"
        by_name = []
    if matches := by_index or by_name:
        return _start(matches[0])
    listed = "; ".join(f"{index}: {handle.name.strip()}" for index, handle in enumerate(devices))
    raise Error(f"There is no OpenCL device {wanted!r}. Choose by index or by part of a name: {listed}.")


def all_devices() -> list[cl.Device]:
    """GPUs come first, those with memory of their own ahead, and otherwise the drivers' order stays."""
    found: list[cl.Device] = []
    with suppress(cl.Error):  # how the loader says that there is no driver
        for driver in cl.get_platforms():
            with suppress(cl.Error):  # a driver whose hardware is absent
                found += [handle for handle in driver.get_devices() if handle.available and handle.compiler_available]
    if not found:
        raise Error(f"There is no OpenCL device. {how_to_get_a_device()}")
    return sorted(found, key=lambda handle: (not handle.type & cl.device_type.GPU, bool(handle.host_unified_memory)))


def how_to_get_a_device() -> str:
    if platform.system() == "Darwin":
        return "macOS has one on real hardware. In a virtual machine, install conda-forge's pyopencl and pocl."
    if platform.system() == "Windows":
        return "Install the graphics driver from your GPU's maker, or Intel's CPU Runtime for OpenCL Applications."
    has_wheel = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    pocl = "pip install 'cnn-zoo[pocl]'" if has_wheel else "install your system's PoCL, such as pocl-opencl-icd."
    return (
        "Install your GPU's OpenCL driver (NVIDIA's driver, intel-opencl-icd, rocm-opencl-runtime, mesa-opencl-icd "
        f"or your board's libmali), or use the CPU as one: {pocl}"
    )


def describe_devices(chosen: Device) -> list[str]:
    return [
        f"device {index}{' (chosen)' if handle == chosen.handle else ''}: {handle.name.strip()}, "
        f"{handle.platform.name}, driver {handle.driver_version}, {handle.max_compute_units} compute units, "
        f"{handle.global_mem_size >> 20:,} MiB"
        for index, handle in enumerate(all_devices())
    ]


@cache
def _first_user() -> int:
    """The process in which the drivers were started."""
    return os.getpid()


@cache
def _start(handle: cl.Device) -> Device:
    """Models on one device share its context, and so its built programs."""
    try:
        context = cl.Context([handle])  # must live until the device holds it
        return Device.behind(cl.CommandQueue(context))
    except cl.Error as error:
        raise Error(f"{handle.name.strip()} would not start ({error}). Free it, or choose another device.") from None
