from dataclasses import replace

import pytest

from zoo_opencl import choosing


@pytest.fixture
def pretend(monkeypatch):
    """Makes the device claim other properties, so that a CPU runs the kernels that a GPU would be given."""

    def pretend(**properties):
        device = replace(choosing.choose_device(None), **properties)
        monkeypatch.setattr(choosing, "_start", lambda handle: device)
        return device

    return pretend
