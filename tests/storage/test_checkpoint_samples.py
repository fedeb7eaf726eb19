"""Every method resumes from the checkpoints of an earlier release, and does not restart.

A failure means that users' checkpoints would be discarded or rejected. After a rename, keep the
stored name with `serialised_names`. After any other change of a state, add a migration.
"""

import json
import shutil
import sys
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import jaxgp
from jaxgp.storage.journal import MERGED_PART, Journal
from jaxgp.storage.migrations import SUBCLASS_PREFIX
from tests.engine import job
from tests.storage.checkpoint_samples import MARKER, SAMPLES, run_sample

ARCHIVE = Path(__file__).with_name("checkpoints-2.zip")
SUBCLASS = "user-method-subclass"


@pytest.fixture
def unpack_sample(tmp_path):
    """Return a function that returns a sample's interrupted and finished directories."""

    def unpack_archive(name):
        shutil.unpack_archive(ARCHIVE, tmp_path)
        return tmp_path / name / "interrupted", tmp_path / name / "finished"

    return unpack_archive


def skip_if_bytecode_differs(directory):
    stored_version = json.loads((directory / "experiment.json").read_text())["versions"]["python"]
    if not stored_version.startswith("{}.{}.".format(*sys.version_info)):
        pytest.skip(f"the digest of primitives holds the bytecode of Python {stored_version}")


def assert_resumed(result, finished_directory):
    actual, expected = result.only_cell, jaxgp.load(finished_directory).only_cell
    assert (actual.column("too_deep") - expected.column("too_deep") == MARKER).all()
    # Floats may round differently on another processor, which changes the search trajectory.
    if expected.settings["problem"]["domain"] != "regression":
        assert [
            run | {"too_deep": run["too_deep"] - MARKER} for run in actual.runs
        ] == expected.runs
        np.testing.assert_array_equal(
            *(np.concatenate([*x.iter_events()]) for x in (actual, expected))
        )


def set_method_digest(directory, digest):
    manifest = json.loads((directory / "experiment.json").read_text())
    manifest["cells"][0]["method"]["digest"] = digest
    (directory / "experiment.json").write_text(json.dumps(manifest))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {"circuits-minimise", SUBCLASS}))
def test_checkpoint_is_loaded(name, unpack_sample):
    interrupted, finished = unpack_sample(name)
    if name.startswith("user-primitives"):
        skip_if_bytecode_differs(interrupted)
    assert_resumed(run_sample(name, interrupted), finished)


@pytest.mark.slow
def test_minimiser_state_is_loaded(unpack_sample):
    interrupted, finished = unpack_sample("circuits-minimise")
    run_sample("circuits-minimise", interrupted)
    assert job.read_tables(interrupted) == job.read_tables(finished)
    with closing(Journal(interrupted / "journal.sqlite")) as journal:
        [(_, state)] = journal.read_checkpoints(0, MERGED_PART, "polish 1")
    assert json.loads(zlib.decompress(state))["seconds"] >= MARKER


def read_method_digest(directory):
    return json.loads((directory / "experiment.json").read_text())["cells"][0]["method"]["digest"]


@pytest.mark.slow
def test_subclass_resumes_with_one_warning_and_stores_the_current_digest(unpack_sample, caplog):
    interrupted, finished = unpack_sample(SUBCLASS)
    assert not read_method_digest(interrupted).startswith(SUBCLASS_PREFIX)
    assert_resumed(run_sample(SUBCLASS, interrupted), finished)
    assert read_method_digest(interrupted).startswith(SUBCLASS_PREFIX)
    run_sample(SUBCLASS, interrupted)
    assert caplog.text.count("digest of Reseeded could not be verified") == 1


def test_finished_subclass_stores_the_current_digest(unpack_sample):
    _, finished = unpack_sample(SUBCLASS)
    tables = job.read_tables(finished)
    run_sample(SUBCLASS, finished)
    assert read_method_digest(finished).startswith(SUBCLASS_PREFIX)
    assert job.read_tables(finished) == tables


def test_changed_subclass_is_rejected_once_it_has_a_current_digest(unpack_sample):
    interrupted, _ = unpack_sample(SUBCLASS)
    set_method_digest(interrupted, SUBCLASS_PREFIX + "0" * 16)
    files_before = job.read_files(interrupted)
    with pytest.raises(jaxgp.InputError, match="the code of the method has changed"):
        run_sample(SUBCLASS, interrupted)
    assert job.read_files(interrupted) == files_before


def test_subclass_with_other_settings_is_rejected_and_keeps_its_digest(unpack_sample, caplog):
    interrupted, _ = unpack_sample(SUBCLASS)
    sample = SAMPLES[SUBCLASS]
    cell = sample.make_cell(sample.problem, sample.method, runs=2, elites=2, **sample.settings)
    files_before = job.read_files(interrupted)
    with pytest.raises(jaxgp.InputError, match="holds another experiment"):
        job.run_job(interrupted, cells=[cell])
    assert job.read_files(interrupted) == files_before
    assert "could not be verified" not in caplog.text
