import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing

import pytest

import jaxgp
from jaxgp import InputError, Stopped
from jaxgp.engine.loop import StopMonitor
from jaxgp.storage import store
from tests.engine import job

pytestmark = pytest.mark.slow

requires_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX signals and limits"
)
TWO_OUTPUTS = {"target": "adder-1", "runs": 12}


def interrupt_experiment_when(monkeypatch, condition, out, **settings):
    """Interrupt the experiment at the first step after which `condition()` holds."""
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        job.commit_every_step(patch.setattr)
        patch.setattr(
            StopMonitor, "get_stop_reason", lambda _: Stopped("stop", 3) if condition() else None
        )
        job.run_job(out, **settings)


@requires_posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_signal_loses_no_runs_and_leaves_no_lock(
    name, status, finished_directory, tmp_path, start_process, completed_runs
):
    process = start_process(tmp_path, pause=5)
    job.wait_until_stored(process)
    before = job.read_files(tmp_path)
    with pytest.raises(InputError, match="another process is writing here"):
        job.run_job(tmp_path)
    assert job.read_files(tmp_path) == before

    process.send_signal(getattr(signal, name))
    exit_status, stderr = job.wait_for_exit(process)
    assert exit_status == status
    assert name == "SIGKILL" or "the same command resumes" in stderr
    with pytest.raises(InputError, match="not finished"):
        jaxgp.load(tmp_path)
    job.run_job(tmp_path)
    assert 0 < len(completed_runs) <= job.RUNS - 5
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)
    assert not (tmp_path / store.JOURNAL).exists()


@requires_posix
@pytest.mark.parametrize("max_file_bytes", [100, 5_000, 15_000])
def test_full_disk_loses_no_runs(max_file_bytes, finished_directory, tmp_path, monkeypatch):
    import resource

    job.commit_every_step(monkeypatch.setattr)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot store the work.*same command resumes"):
            job.run_job(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


@pytest.mark.parametrize("name", ["curves.csv", "runs.csv", "experiment.json"])
def test_extension_resumes_after_each_final_write_fails(
    name, finished_directory, tmp_path, monkeypatch, completed_runs
):
    earlier_runs = job.run_job(tmp_path, runs=10).runs
    replace = os.replace

    def replace_file_or_raise(source, target):
        if target.name == name:
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr("os.replace", replace_file_or_raise)
        job.run_job(tmp_path)
    assert jaxgp.load(tmp_path).runs == earlier_runs
    job.run_job(tmp_path)
    assert len(completed_runs) == job.RUNS
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


def test_timeout_loses_no_runs(finished_directory, tmp_path):
    for _ in range(2):
        with pytest.raises(Stopped, match="out of time") as stop:
            job.run_job(tmp_path, max_time=0)
        assert stop.value.status == 3
    job.run_job(tmp_path, max_time=1000)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


def test_resume_may_use_a_smaller_batch(finished_directory, tmp_path, monkeypatch):
    interrupt_experiment_when(monkeypatch, lambda: True, tmp_path)
    job.run_job(tmp_path, batch=1)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


def test_long_single_run_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    settings = {"target": 150, "runs": 1, "budget": 200}
    steps = job.run_job(tmp_path / "uninterrupted", **settings).runs[0]["steps"]
    check_counter = iter(range(1000))
    interrupt_experiment_when(
        monkeypatch, lambda: next(check_counter) >= 70, tmp_path / "resumed", **settings
    )
    job.commit_every_step(monkeypatch.setattr)
    monkeypatch.setattr(StopMonitor, "get_stop_reason", lambda _: next(check_counter) and None)
    job.run_job(tmp_path / "resumed", **settings)
    assert steps == 100
    assert next(check_counter) <= steps + 3
    assert job.read_tables(tmp_path / "resumed") == job.read_tables(tmp_path / "uninterrupted")


def test_checkpoint_with_another_layout_is_ignored(finished_directory, tmp_path, monkeypatch):
    interrupt_experiment_when(monkeypatch, lambda: True, tmp_path)
    with closing(sqlite3.connect(tmp_path / store.JOURNAL)) as database, database:
        assert database.execute("UPDATE checkpoints SET layout = 'old', state = x'00'").rowcount
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


@pytest.mark.parametrize("settings", [{"runs": 24}, TWO_OUTPUTS, {"runs": 110, "history": True}])
def test_extension_executes_only_the_new_runs(settings, tmp_path, monkeypatch, completed_runs):
    job.run_job(tmp_path / "uninterrupted", **settings)
    expected_runs = sorted(completed_runs)
    completed_runs.clear()
    job.run_job(tmp_path / "extended", **settings | {"runs": 4})
    initial_count = len(completed_runs)
    interrupt_experiment_when(
        monkeypatch, lambda: len(completed_runs) > initial_count, tmp_path / "extended", **settings
    )
    assert len(jaxgp.load(tmp_path / "extended").runs) == 4
    job.run_job(tmp_path / "extended", **settings)
    assert sorted(completed_runs) == expected_runs
    assert job.read_tables(tmp_path / "extended") == job.read_tables(tmp_path / "uninterrupted")


def test_unfinished_experiment_can_be_truncated_and_keeps_its_extra_runs(
    finished_directory, tmp_path, monkeypatch, completed_runs
):
    interrupt_experiment_when(monkeypatch, lambda: len(completed_runs) > 12, tmp_path, runs=1000)
    assert job.run_job(tmp_path, runs=5).runs == jaxgp.load(finished_directory).runs[:5]
    job.run_job(tmp_path)
    assert len(completed_runs) == job.RUNS
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


def test_finished_experiment_is_not_modified(finished_directory, tmp_path, completed_runs):
    copy = shutil.copytree(finished_directory, tmp_path / "copy")
    assert job.run_job(copy).runs == jaxgp.load(finished_directory).runs
    assert not completed_runs
    assert job.read_files(copy) == job.read_files(finished_directory)


def test_deleted_rows_are_detected_and_recomputed(finished_directory, tmp_path, completed_runs):
    copy = shutil.copytree(finished_directory, tmp_path / "copy")
    lines = (copy / "runs.csv").read_bytes().splitlines(keepends=True)
    (copy / "runs.csv").write_bytes(b"".join(lines[:3] + lines[5:]))
    with pytest.raises(InputError, match="are missing"):
        jaxgp.load(copy)
    job.run_job(copy)
    assert sorted(completed_runs) == [(2, 0), (3, 0)]
    assert job.read_tables(copy) == job.read_tables(finished_directory)


def test_corrupt_journal_is_reported_by_name(tmp_path, monkeypatch, completed_runs):
    interrupt_experiment_when(monkeypatch, lambda: completed_runs, tmp_path)
    (tmp_path / store.JOURNAL).write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"journal\.sqlite is corrupt; delete it"):
        job.run_job(tmp_path)
