"""Distributed experiments with real processes, on the loopback address only."""

import ipaddress
import os
import signal
import socket
import sys

import jax
import psutil
import pytest

from jaxgp import InputError
from jaxgp.engine import distributed
from tests.engine import job

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def start_process_group(start_process):
    def start_processes(out, *process_settings):
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = f"127.0.0.1:{server.getsockname()[1]}"
        group_settings = {
            "distributed": True,
            "coordinator": address,
            "processes": len(process_settings),
        }
        environment = {
            key: x for key, x in os.environ.items() if not key.lower().endswith("_proxy")
        }
        environment["JAX_PLATFORMS"] = "cpu"
        return [
            start_process(out, environment, **group_settings, process_id=index, **settings)
            for index, settings in enumerate(process_settings)
        ]

    return start_processes


def list_listening_addresses(process):
    connections = psutil.Process(process.pid).net_connections()
    addresses = [ipaddress.ip_address(x.laddr.ip) for x in connections if x.status == "LISTEN"]
    return [str(getattr(address, "ipv4_mapped", None) or address) for address in addresses]


@pytest.mark.slow
def test_two_processes_produce_the_same_files_as_one(
    finished_directory, tmp_path, start_process_group
):
    job.run_job(tmp_path, runs=4)
    for process in start_process_group(tmp_path, {}, {}):
        stdout, stderr = process.communicate(timeout=100)
        assert (process.returncode, stdout) == (0, f"{job.RUNS}\n"), stderr
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)
    assert job.read_files(tmp_path).keys() == job.read_files(finished_directory).keys()


@pytest.mark.slow
def test_signal_stops_both_processes_and_only_loopback_listens(
    finished_directory, tmp_path, start_process_group
):
    first, second = start_process_group(tmp_path, {}, {"pause": 5})
    job.wait_until_stored(second)
    assert (list_listening_addresses(first), list_listening_addresses(second)) == (
        ["127.0.0.1"],
        [],
    )
    second.send_signal(signal.SIGTERM)
    assert job.wait_for_exit(second)[0] == 143
    status, stderr = job.wait_for_exit(first)
    assert status == 143
    assert "process 1 stopped: interrupted" in stderr
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


@pytest.mark.slow
@pytest.mark.parametrize("killed_index", [1, 0])
def test_peer_failure_aborts_the_process_and_a_single_process_resumes(
    killed_index, finished_directory, tmp_path, start_process_group, completed_runs
):
    processes = start_process_group(tmp_path, *[{"pause": 3, "max_missed_heartbeats": 10}] * 2)
    for process in processes:
        job.wait_until_stored(process)
    processes[killed_index].kill()
    status, stderr = job.wait_for_exit(processes[1 - killed_index])
    assert status == distributed.EXIT_PROCESS_LOST
    assert f"process {killed_index} has died" in stderr
    job.run_job(tmp_path)
    assert len(completed_runs) <= job.RUNS - 6
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


@pytest.mark.slow
def test_processes_with_different_settings_are_rejected(tmp_path, start_process_group):
    for process in start_process_group(tmp_path / "out", {}, {"runs": 25}):
        status, stderr = job.wait_for_exit(process)
        assert status == 2
        assert "different settings" in stderr
    assert not (tmp_path / "out").exists()


@pytest.fixture
def initialize_calls(monkeypatch):
    """Replace `jax.distributed.initialize` with a stub that records its keywords."""
    calls = []

    def record_call(*_, **keywords):
        calls.append(keywords)
        raise RuntimeError("no cluster")

    monkeypatch.setattr(jax.distributed, "initialize", record_call)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.delenv("SLURM_PROCID", raising=False)
    return calls


def test_slurm_is_the_only_detected_cluster(initialize_calls, monkeypatch):
    with pytest.raises(InputError, match="needs SLURM's srun, or else coordinator"):
        distributed.join_process_group(None, None, None)
    assert not initialize_calls
    for name in ("JOB_ID", "STEP_NODELIST", "NTASKS", "PROCID", "LOCALID"):
        monkeypatch.setenv(f"SLURM_{name}", "0")
    with pytest.raises(InputError, match="cannot join the processes: no cluster"):
        distributed.join_process_group(None, None, None)
    assert [call["cluster_detection_method"] for call in initialize_calls] == ["slurm"]


def test_port_in_use_is_rejected(initialize_calls):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(InputError, match="process 0 cannot listen"):
            distributed.join_process_group(address, 2, 0)
    assert not initialize_calls
