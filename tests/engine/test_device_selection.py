"""`--device auto` on a machine with a GPU, which a CPU device simulates."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding

import jaxgp
from jaxgp.engine import device_selection, devices, pool, scheduler
from jaxgp.engine.device_selection import DeviceGroup, choose_device_group
from jaxgp.engine.devices import SHARDED, use_devices
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.planning import Group, plan_groups
from tests.engine import job

DEVICE = jax.local_devices(backend="cpu")[0]
CPU = DeviceGroup([DEVICE] * 4, "CPU x 4")
GPU = DeviceGroup([DEVICE], "Fake GPU x 1")


def choose_devices_for_cell(cell):
    return choose_device_group(
        plan_groups([cell], 0)[0], cell.runs, cell.split_budget(1), [CPU, GPU], ExecutionOptions()
    )


@pytest.mark.parametrize(
    ("make_cell", "expected"),
    [
        (lambda: jaxgp.circuit_cell(150, "gp", runs=100), CPU),
        (lambda: jaxgp.circuit_cell(150, "gp", runs=10**6), GPU),
        (lambda: jaxgp.circuit_cell(150, "hill-climb", runs=4, budget=10**9), CPU),
        (lambda: jaxgp.circuit_cell(150, "goal-split", runs=10**7), CPU),
        (lambda: jaxgp.ant_cell(method="linear", runs=20), CPU),
        (lambda: jaxgp.ant_cell(method="linear", runs=10**4), GPU),
    ],
)
def test_gpu_is_selected_only_above_the_batch_and_budget_thresholds(make_cell, expected):
    assert choose_devices_for_cell(make_cell()) is expected


def test_runs_that_do_not_fit_the_gpu_use_the_cpu(monkeypatch):
    def count_slots(group, run_count, devices, execution):
        if len(devices) == 1:
            raise jaxgp.InputError("too large")
        return 1

    monkeypatch.setattr(Group, "count_slots", count_slots)
    assert choose_devices_for_cell(jaxgp.circuit_cell(150, "gp", runs=10**6)) is CPU


@pytest.mark.parametrize(("device", "count"), [("auto", 2), ("cpu", 1)])
def test_only_auto_lists_two_device_groups(device, count, monkeypatch):
    monkeypatch.setattr(device_selection, "is_cpu", lambda _: False)
    assert len(device_selection.list_device_groups(ExecutionOptions(device=device))) == count


def test_each_group_chooses_its_devices_and_only_used_ones_are_recorded(monkeypatch):
    monkeypatch.setattr(
        scheduler, "list_device_groups", lambda _: [DeviceGroup([DEVICE], "CPU x 1"), GPU]
    )
    assert job.run_job().device == "CPU x 1"
    monkeypatch.setattr(device_selection, "prefers_gpu", lambda *_: True)
    assert job.run_job().device == "Fake GPU x 1"
    cells = [job.make_cell(), jaxgp.circuit_cell(232, "goal-split", runs=1)]
    assert job.run_job(cells=cells).device == "Fake GPU x 1 + CPU x 1"


@pytest.mark.parametrize(("capability", "core_count"), [("8.6", 28), ("8.9", 60), ("7.0", 80)])
def test_12_gb_gpu_reserves_memory_for_local_arrays(capability, core_count):
    card = SimpleNamespace(
        compute_capability=capability,
        core_count=core_count,
        memory_stats=lambda: {"bytes_limit": 9 << 30, "bytes_in_use": 0},
    )
    reserved_bytes = core_count * (2048 if capability == "7.0" else 1536) * (48 << 10)
    assert 3 << 30 <= devices.get_free_bytes([card]) <= (11.5 * 2**30) - reserved_bytes


@pytest.fixture
def transfer_sizes(monkeypatch):
    """Make pools fetch rows in batches as from a GPU, and collect the size of each transfer."""
    sizes = []
    device_get = jax.device_get
    monkeypatch.setattr(pool, "is_cpu_layout", lambda: False)
    monkeypatch.setattr(pool, "FETCH_BYTES", 240)
    monkeypatch.setattr(
        jax, "device_get", lambda x: sizes.append(pool.count_bytes(x)) or device_get(x)
    )
    return sizes


def test_gpu_fetch_has_bounded_transfer_overhead(transfer_sizes):
    devices = jax.local_devices(backend="cpu")
    arrays = np.arange(9000 * len(devices), dtype=np.int32).reshape(-1, 9)
    tree = (arrays, arrays[:, 0])
    rows = np.arange(3, len(arrays), 77)
    with use_devices(devices) as mesh:
        fetched = pool.fetch_rows(jax.device_put(tree, NamedSharding(mesh, SHARDED)), rows, mesh)
    assert [x.tolist() for x in fetched] == [x[rows].tolist() for x in tree]
    assert 0 < sum(transfer_sizes) < 2 * pool.count_bytes(fetched)


def test_gpu_fetch_produces_the_same_runs_and_checkpoints(
    transfer_sizes, finished_directory, tmp_path, monkeypatch
):
    job.commit_every_step(monkeypatch.setattr)
    with pytest.raises(jaxgp.Stopped):
        job.run_job(tmp_path, max_time=0)
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)
