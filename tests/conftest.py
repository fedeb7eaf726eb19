from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from jaxgp.backend import array_ops
from jaxgp.backend.cuda import launcher
from jaxgp.backend.layouts import Layout, layout_context
from tests.backend import host

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# With the full GPU unroll factor, the CPU compiler takes minutes on the longer steps.
array_ops.GPU_UNROLL = 2

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Return the path of the published data in `../shared`, or skip the test if it is missing."""
    if not SHARED.is_dir():
        pytest.skip("needs the published data in ../shared")
    return SHARED


@pytest.fixture(params=[Layout.LOCKSTEP, Layout.THREADS], ids=["lockstep", "threads"])
def gpu_schedule(request, monkeypatch):
    """Return a context manager that selects a GPU layout, whose kernels run on the host."""
    if request.param is Layout.THREADS and not host.HAS_COMPILER:
        pytest.skip("needs g++")
    monkeypatch.setattr(launcher, "launch_kernel", host.launch_on_host)
    return partial(layout_context, request.param)
