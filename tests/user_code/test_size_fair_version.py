"""Runs of two versions of size-fair crossover are never stored in one directory."""

import json

import pytest

import jaxgp
from jaxgp.user_code import jaxpr_digest
from tests.engine import job

SETTINGS = {"method": "gp", "population": 6, "budget": 12}


def cross_size_fair(key, space, parents):
    return space.crossover_size_fair(key, parents)


@pytest.mark.slow
def test_a_directory_of_the_first_version_loads_but_is_not_extended(tmp_path):
    expected_runs = job.run_job(tmp_path, runs=2, crossover="size-fair", **SETTINGS).runs
    path = tmp_path / "experiment.json"
    manifest = json.loads(path.read_text())
    del manifest["cells"][0]["method"]["size_fair_version"]
    path.write_text(json.dumps(manifest))
    files = job.read_files(tmp_path)
    with pytest.raises(jaxgp.InputError, match="another version of size-fair crossover"):
        job.run_job(tmp_path, runs=4, crossover="size-fair", **SETTINGS)
    assert job.read_files(tmp_path) == files
    assert jaxgp.load(tmp_path).runs == expected_runs


def test_other_crossovers_store_no_version():
    assert "size_fair_version" not in job.make_cell(**SETTINGS).describe()["method"]


def test_the_version_changes_the_digest_of_a_user_operator(monkeypatch):
    def compute_digest():
        method = job.make_cell(crossover=cross_size_fair, **SETTINGS).describe()["method"]
        return method["crossover"]["digest"]

    current_digest = compute_digest()
    monkeypatch.setattr(jaxpr_digest, "_VERSIONED_NAMES", {})
    assert compute_digest() != current_digest
