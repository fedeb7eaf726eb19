"""Tests that a results directory stores (target, prediction) pairs and no input rows."""

import json

import numpy as np
import pytest

import jaxgp
from jaxgp.regression import load_data

SETTINGS = {"population": 60, "generations": 3, "runs": 6}
INPUTS = np.random.RandomState(0).uniform(1, 2, (400, 2))
DATA = (INPUTS, np.sin(5 * INPUTS[:, 0]) / INPUTS[:, 1])


def read_problem(directory):
    return json.loads((directory / "experiment.json").read_text())["cells"][0]["problem"]


@pytest.mark.slow
def test_only_target_and_prediction_pairs_are_stored(tmp_path):
    result = jaxgp.regress(DATA, out=tmp_path, **SETTINGS)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(repr(value)[:12].encode() in stored for value in INPUTS.ravel().tolist())
    predictions = dict(zip(DATA[1], jaxgp.best_formula(result)(*INPUTS.T), strict=True))
    points = read_problem(tmp_path)["fit_points"]
    assert (len(points["training"]), len(points["test"])) == (200, 100)
    for target, prediction in points["training"] + points["test"]:
        assert prediction == pytest.approx(predictions[target])


@pytest.mark.slow
def test_points_match_the_best_run_after_extension_and_merging(tmp_path):
    best_run = jaxgp.regress(DATA, out=tmp_path / "complete", **SETTINGS).best["run"]
    expected = read_problem(tmp_path / "complete")["fit_points"]
    assert expected["run"] == best_run
    jaxgp.regress(DATA, out=tmp_path / "extended", **SETTINGS | {"runs": 1})
    jaxgp.regress(DATA, out=tmp_path / "extended", **SETTINGS)
    assert read_problem(tmp_path / "extended")["fit_points"] == expected
    shards = [tmp_path / f"shard-{index}" for index in range(2)]
    for index, directory in enumerate(shards):
        jaxgp.regress(DATA, out=directory, shard=f"{index}/2", **SETTINGS)
    for name, directories in (("forward", shards), ("reversed", shards[::-1])):
        jaxgp.merge(directories, tmp_path / name)
        assert read_problem(tmp_path / name)["fit_points"] == expected


@pytest.mark.slow
def test_directory_with_stored_rows_opens_and_resumes(tmp_path):
    jaxgp.regress(DATA, out=tmp_path, **SETTINGS | {"runs": 2})
    manifest = json.loads((tmp_path / "experiment.json").read_text())
    problem, data = manifest["cells"][0]["problem"], load_data(DATA)
    del problem["fit_points"]
    tables = (np.vstack(rows).T[:7] for rows in (data.train, data.test))
    problem["shown_rows"] = [" ".join(map(repr, table.ravel().tolist())) for table in tables]
    (tmp_path / "experiment.json").write_text(json.dumps(manifest))
    jaxgp.write_report(tmp_path)
    assert "7 of 300 training rows" in (tmp_path / "report.html").read_text()
    assert len(jaxgp.regress(DATA, out=tmp_path, **SETTINGS).runs) == 6
    assert "shown_rows" not in read_problem(tmp_path)


def test_stored_false_positive_is_reported(tmp_path):
    jaxgp.regress(DATA, out=tmp_path, **SETTINGS)
    warning = "Runs marked solved although their error exceeds the tolerance"
    assert warning not in (tmp_path / "report.html").read_text()
    table = tmp_path / "runs.csv"
    table.write_text(table.read_text().replace(",False,", ",True,", 1))
    jaxgp.write_report(tmp_path)
    assert f"{warning}: 1." in (tmp_path / "report.html").read_text()
