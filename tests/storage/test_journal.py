"""Tests of the journal's formats, corruption checks, paging, and use without file locks."""

import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from filelock import SoftFileLease

import jaxgp
from jaxgp import InputError
from jaxgp.engine import scheduler
from jaxgp.storage import directory, journal, result, store
from jaxgp.storage.journal import MERGED_PART, Journal, Rows
from jaxgp.storage.migrations import open_journal
from jaxgp.storage.run_parts import merge_run_parts
from tests.engine import job

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX locks and limits")
SAMPLES = Path(__file__).with_name("format-1")
each_format = pytest.mark.parametrize("is_upgraded", [False, True], ids=["format-1", "current"])


def copy_sample(name, destination, is_upgraded=True):
    """Copy sample `name` to `destination`, upgraded if `is_upgraded`. Return its journal path."""
    path = shutil.copytree(SAMPLES / name, destination) / store.JOURNAL
    if is_upgraded:
        open_journal(path).close()
    return path


@pytest.mark.slow
@each_format
@pytest.mark.parametrize(
    ("name", "settings", "search_count"),
    [("unfinished", {"runs": 8}, 8), ("extending", {"target": "adder-1", "runs": 12}, 16)],
)
def test_sample_resumes_from_its_runs_and_checkpoints(
    is_upgraded, name, settings, search_count, tmp_path, completed_runs, monkeypatch
):
    loaded = []
    load = scheduler.load_checkpoints
    monkeypatch.setattr(
        scheduler, "load_checkpoints", lambda *x: loaded.append(load(*x)) or loaded[-1]
    )
    job.run_job(copy_sample(name, tmp_path / "resumed", is_upgraded).parent, **settings)
    assert 0 < len(completed_runs) < search_count
    assert loaded[0].status.steps.max() > 0
    job.run_job(tmp_path / "fresh", **settings)
    assert job.read_tables(tmp_path / "resumed") == job.read_tables(tmp_path / "fresh")


@each_format
@pytest.mark.parametrize("removed_bytes", [1, 16, 4096, 5000])
def test_truncated_journal_is_reported_and_not_modified(is_upgraded, removed_bytes, tmp_path):
    path = copy_sample("unfinished", tmp_path / "out", is_upgraded)
    path.write_bytes(truncated := path.read_bytes()[:-removed_bytes])
    with pytest.raises(InputError, match=r"journal\.sqlite is corrupt; delete it"):
        job.run_job(path.parent, runs=8)
    assert path.read_bytes() == truncated
    path.unlink()
    job.run_job(path.parent, runs=8)
    assert job.read_tables(path.parent) == job.read_tables(SAMPLES / "finished")


@pytest.mark.parametrize("column", ["numbers", "events", "best", "state"])
def test_single_bit_flip_is_detected(column, tmp_path):
    path = copy_sample("unfinished", tmp_path / "out")
    table = "checkpoints" if column == "state" else "pieces"
    with closing(sqlite3.connect(path)) as database, database:
        row, blob = database.execute(f"SELECT rowid, {column} FROM {table}").fetchone()
        changed = blob[:9] + bytes([blob[9] ^ 1]) + blob[10:]
        database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (changed, row))
    with pytest.raises(InputError, match=r"journal\.sqlite is corrupt"):
        job.run_job(path.parent, runs=8)


def test_copying_between_journals_duplicates_no_runs(tmp_path):
    common = copy_sample("extending", tmp_path / "common")
    with closing(Journal(tmp_path / "shard")) as shard, closing(Journal(common)) as common_journal:
        before = common_journal.list_stored_runs(0, 0).tolist()
        shard.merge_journal_file(common, (1, 2))
        assert sorted(shard.list_stored_runs(0, 0)) == sorted(run for run in before if run % 2)
        common_journal.merge_journal_file(tmp_path / "shard")
        assert common_journal.list_stored_runs(0, 0).tolist() == before


def test_parts_are_summed_and_their_histories_concatenated():
    def make_rows(run, evaluations, history, text):
        counts = [run, evaluations, *history[-1][1:], 1, 0, 0, 2]
        return Rows.from_arrays(counts, [(run, *event) for event in history], [text])

    database = Journal()
    database.add_rows(0, 1, make_rows(7, 30, [(1, 5, 9), (30, 0, 3)], b"second"))
    database.add_rows(0, 0, make_rows(7, 20, [(1, 4, 7), (6, 1, 5)], b"first"))
    database.add_rows(0, 0, make_rows(3, 99, [(1, 9, 9)], b"superseded"))
    database.add_rows(0, MERGED_PART, make_rows(3, 10, [(2, 2, 2)], b"a | b"))
    numbers, events, best = merge_run_parts(
        database.read_chunks(0, 0), 0, 10, None, journal.Schema.from_cell({})
    )
    assert numbers.tolist() == [[3, 10, 2, 2, 1, 0, 0, 2], [7, 50, 1, 8, 2, 0, 0, 4]]
    assert best.tolist() == [b"a | b", b"first | second"]
    assert events.tolist() == [
        *([3, 2, 2, 2], [7, 1, 9, 16], [7, 6, 6, 14], [7, 21, 6, 14], [7, 50, 1, 8])
    ]


def test_results_are_independent_of_the_page_size(tmp_path, monkeypatch):
    settings = {"target": "adder-1", "runs": 30, "history": True}
    expected = job.run_job(tmp_path / "one", **settings)
    runs, best = expected.runs, expected.best
    for module in (journal, result):
        monkeypatch.setattr(module, "PAGE_SIZE", 7)
    job.run_job(tmp_path / "many", **settings | {"runs": 10})
    job.run_job(tmp_path / "many", **settings)
    assert job.read_tables(tmp_path / "many") == job.read_tables(tmp_path / "one")
    for cell in (jaxgp.load(tmp_path / "many").only_cell, job.run_job(**settings).only_cell):
        assert (cell.runs, cell.best, list(cell.iter_runs(6, 15))) == (runs, best, runs[6:15])
        assert [run for run, _ in cell.histories(16)] == list(range(16))


@requires_posix
def test_full_temporary_directory_is_reported():
    import resource

    rows = Rows.from_arrays(np.zeros((1, 8)), best=[bytes(1 << 23)])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
    try:
        with pytest.raises(InputError, match=r"temporary directory cannot hold the runs.*TMPDIR"):
            Journal().add_rows(0, MERGED_PART, rows)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(params=["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def unsupported_locks(request, monkeypatch):
    def raise_lock_error(*_):
        error_code = getattr(errno, request.param)
        raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr("fcntl.flock", raise_lock_error)
    monkeypatch.setattr(directory, "LEASE_SECONDS", 1.0)


@requires_posix
def test_lease_excludes_a_second_writer_without_file_locks(
    unsupported_locks, finished_directory, tmp_path
):
    with (
        directory.lock_directory(tmp_path),
        pytest.raises(InputError, match="another process is writing"),
    ):
        job.run_job(tmp_path)
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


NO_RECORD_LOCKS = """
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
int reject_locks(int file, int command, long argument) {
    if (command != F_SETLK && command != F_SETLKW && command != F_GETLK)
        return syscall(SYS_fcntl, file, command, argument);
    errno = ENOSYS;
    return -1;
}
int fcntl(int, int, ...) __attribute__((alias("reject_locks")));
int fcntl64(int, int, ...) __attribute__((alias("reject_locks")));
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_journal_without_file_locks_recovers_from_a_killed_writer(tmp_path):
    (tmp_path / "live").mkdir()
    with closing(Journal(tmp_path / "live" / store.JOURNAL)) as live:
        live.add_rows(0, MERGED_PART, Rows.from_arrays(np.full(8, 1), best=[b"committed"]))
        live.commit()
        live.add_rows(0, MERGED_PART, Rows.from_arrays(np.full(8, 2), best=[bytes(1 << 23)]))
        killed = shutil.copytree(tmp_path / "live", tmp_path / "odd name?#%20")
    assert len(os.listdir(killed)) == 2
    library = tmp_path / "no_locks.so"
    build = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(build, input=NO_RECORD_LOCKS, text=True, check=True)
    script = (
        "import sys, pathlib; from jaxgp.storage.journal import Journal; "
        "print(Journal(pathlib.Path(sys.argv[1])).list_stored_runs(0, 0))"
    )
    command = [sys.executable, "-c", script, killed / store.JOURNAL]
    environment = os.environ | {"LD_PRELOAD": str(library)}
    assert subprocess.check_output(command, cwd=job.ROOT, env=environment, text=True) == "[1]\n"


def test_expired_lease_from_another_host_does_not_block(finished_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "LEASE_SECONDS", 1.0)
    lease = tmp_path / ".jaxgp.lease"
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another-host")
        with SoftFileLease(lease, lease_duration=1.0):
            marker_text = lease.read_text()
    assert "another-host" in marker_text
    lease.write_text(marker_text)
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


def test_every_device_that_computed_runs_is_recorded(tmp_path):
    path = tmp_path / directory.MANIFEST
    first = job.run_job(tmp_path, runs=4).device
    path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "Abacus x 1"}))
    assert job.run_job(tmp_path).device == jaxgp.load(tmp_path).device == f"Abacus x 1 + {first}"
