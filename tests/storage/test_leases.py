"""Tests that a writer stops once another process has acquired its lease."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from jaxgp.storage import directory, store
from jaxgp.storage.journal import MERGED_PART, Journal, Rows
from jaxgp.storage.leases import LeaseLostError
from tests.engine import job

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="an open marker cannot be taken")
MARKER = ".jaxgp.lease"


@pytest.fixture
def take_lease(tmp_path_factory):
    """Return a function that replaces a directory's marker with another holder's."""
    other_directory = tmp_path_factory.mktemp("other")

    def replace_marker(path):
        with directory.lock_directory(other_directory):
            (path / MARKER).unlink()
            shutil.copy(other_directory / MARKER, path / MARKER)

    return replace_marker


@pytest.mark.parametrize(
    ("owner", "name"),
    [(Journal, "commit"), (store, "write_tables"), (Journal, "create_temporary_copy")],
)
def test_experiment_stops_writing_after_losing_its_lease(
    owner, name, take_lease, finished_directory, tmp_path, monkeypatch
):
    original, snapshots = getattr(owner, name), []

    def call_then_lose_lease(*arguments):
        result = original(*arguments)
        if not snapshots:
            take_lease(tmp_path)
            snapshots.append(job.read_files(tmp_path))
        return result

    monkeypatch.setattr(owner, name, call_then_lose_lease)
    with pytest.raises(LeaseLostError, match="lost its lease"):
        job.run_job(tmp_path)
    assert job.read_files(tmp_path) == snapshots[0]
    (tmp_path / MARKER).unlink()
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


def test_partial_file_does_not_overwrite_the_new_lease_owners_file(take_lease, tmp_path):
    path = tmp_path / "runs.csv"
    with (
        pytest.raises(LeaseLostError),
        directory.lock_directory(tmp_path),
        directory.open_atomic(path) as file,
    ):
        take_lease(tmp_path)
        (tmp_path / "runs.csv.jaxgp-partial").rename(tmp_path / "orphan")
        (tmp_path / "runs.csv.jaxgp-partial").write_text("the new owner's")
        file.write("stale")
    assert not path.exists()
    assert (tmp_path / "runs.csv.jaxgp-partial").read_text() == "the new owner's"


def test_deleted_marker_file_invalidates_the_lease(tmp_path):
    with pytest.raises(LeaseLostError), directory.lock_directory(tmp_path):
        (tmp_path / MARKER).unlink()
        directory.write_json(tmp_path / "counts.json", [])
    assert not (tmp_path / "counts.json").exists()


# The large row spills to the database file, so a rollback would rewrite and truncate that file.
SUSPENDED_WRITER = """
import os, signal, sys
from contextlib import closing
from pathlib import Path
import numpy as np
from jaxgp.storage import directory
from jaxgp.storage.journal import MERGED_PART, Journal, Rows

directory.LEASE_SECONDS = 1.0
path = Path(sys.argv[1])
with directory.lock_directory(path), closing(Journal(path / "journal.sqlite")) as journal:
    journal.add_rows(0, MERGED_PART, Rows.from_arrays(np.full(8, 1), best=[b"committed"]))
    journal.commit()
    journal.add_rows(0, MERGED_PART, Rows.from_arrays(np.full(8, 2), best=[bytes(1 << 23)]))
    os.kill(os.getpid(), signal.SIGSTOP)
    journal.commit()
"""


def test_suspended_writer_changes_nothing_after_it_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "LEASE_SECONDS", 1.0)
    command = [sys.executable, "-c", SUSPENDED_WRITER, tmp_path]
    with subprocess.Popen(command, cwd=job.ROOT, stderr=subprocess.PIPE, text=True) as writer:
        try:
            assert os.WIFSTOPPED(os.waitpid(writer.pid, os.WUNTRACED)[1])
            # Without its file, the OS lock is ineffective, as on a file system without locks.
            (tmp_path / ".jaxgp.lock").unlink()
            with (
                directory.lock_directory(tmp_path),
                closing(Journal(tmp_path / store.JOURNAL)) as journal,
            ):
                journal.add_rows(
                    0, MERGED_PART, Rows.from_arrays(np.full(8, 3), best=[bytes(1 << 16)])
                )
                journal.commit()
                journal.add_rows(
                    0, MERGED_PART, Rows.from_arrays(np.full(8, 4), best=[b"uncommitted"])
                )
                files_before = job.read_files(tmp_path)
                writer.send_signal(signal.SIGCONT)
                assert "lost its lease" in writer.communicate(timeout=100)[1]
                assert job.read_files(tmp_path) == files_before
                journal.commit()
                assert journal.list_stored_runs(0, MERGED_PART).tolist() == [1, 3, 4]
        finally:
            writer.kill()
