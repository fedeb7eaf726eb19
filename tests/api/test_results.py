import shutil

import pytest

import jaxgp
from jaxgp import InputError, Stopped, stats
from jaxgp.storage.directory import lock_directory
from tests.engine import job


def make_cells(runs=job.RUNS):
    return [job.make_cell(runs=runs), job.make_cell(target="adder-1", runs=runs // 2)]


@pytest.fixture(scope="module")
def shard_root(tmp_path_factory):
    """Create shards 0 to 2 of an experiment, its unsharded run, and incompatible shards."""
    root = tmp_path_factory.mktemp("shards")
    for index in range(3):
        job.run_job(root / str(index), cells=make_cells(), shard=f"{index}/3")
    job.run_job(root / "unsharded", cells=make_cells())
    job.run_job(root / "seed", cells=make_cells(), shard="2/3", seed=9)
    job.run_job(root / "more", cells=make_cells(30), shard="2/3")
    job.run_job(root / "half", cells=make_cells(), shard="1/2")
    with pytest.raises(Stopped):
        job.run_job(root / "unfinished", cells=make_cells(), shard="2/3", max_time=0)
    lines = (shutil.copytree(root / "2", root / "truncated") / "runs.csv").read_text().splitlines()
    (root / "truncated" / "runs.csv").write_text("\n".join(lines[:-1]))
    return root


def test_merged_shards_equal_the_unsharded_experiment_and_can_be_extended(shard_root, tmp_path):
    before = job.read_files(shard_root)
    merged = jaxgp.merge([shard_root / name for name in "201"], tmp_path / "merged")
    assert job.read_tables(tmp_path / "merged") == job.read_tables(shard_root / "unsharded")
    assert [len(cell.runs) for cell in merged.cells] == [24, 12]
    assert (tmp_path / "merged" / "report.html").exists()
    assert job.read_files(shard_root) == before
    for name in ("merged", "fresh"):
        job.run_job(tmp_path / name, cells=make_cells(30))
    assert job.read_tables(tmp_path / "merged") == job.read_tables(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("", "name the directories"),
        ("0 2", "shard 1/3 is missing"),
        ("0 1 1 2", "both shard 1/3"),
        ("0 1 unfinished", "not finished"),
        ("0 1 seed", "seed is 1 there, and 9 now"),
        ("0 1 more", "different numbers of runs"),
        ("0 half", "one of 2 shards"),
        ("0 1 truncated", "are missing"),
        ("0 1 absent", "no experiment is stored here"),
    ],
)
def test_an_incomplete_or_inconsistent_set_of_shards_is_rejected(
    names, message, shard_root, tmp_path
):
    with pytest.raises(InputError, match=message):
        jaxgp.merge([shard_root / name for name in names.split()], tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


def test_a_merge_does_not_overwrite_a_shard(shard_root):
    before = job.read_files(shard_root)
    with pytest.raises(InputError, match="holds another experiment"):
        jaxgp.merge([shard_root / name for name in "012"], shard_root / "0")
    assert job.read_files(shard_root) == before


def test_a_report_is_regenerated_under_the_lock(tmp_path):
    runs = job.run_job(tmp_path).runs
    with lock_directory(tmp_path), pytest.raises(InputError, match="another process is writing"):
        jaxgp.write_report(tmp_path)
    assert not (tmp_path / "report.html").exists()
    assert jaxgp.write_report(tmp_path).runs == runs
    assert "rule-232" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="no experiment is stored here"):
        jaxgp.write_report(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


def test_only_cells_on_one_problem_are_paired_and_holm_corrected(shard_root):
    other = job.run_job(cells=make_cells(), seed=5)
    comparisons = jaxgp.compare(shard_root / "unsharded", other)
    first_cells = jaxgp.load(shard_root / "unsharded").cells
    assert [pair.first for pair in comparisons] == [
        f"{x.label} ({shard_root / 'unsharded'})" for x in first_cells
    ]
    assert [pair.second for pair in comparisons] == [f"{x.label} (result 2)" for x in first_cells]
    uncorrected = [
        stats.cost_ratio(a.data, b.data) for a, b in zip(first_cells, other.cells, strict=True)
    ]
    assert [pair.p_value for pair in comparisons] == stats.apply_holm_correction(
        [x.p_value for x in uncorrected]
    ).tolist()
    assert not any(pair.caveat for pair in comparisons)


def test_a_comparison_reports_differing_problems_and_budgets():
    base = job.run_job()
    (pair,) = jaxgp.compare(base, job.run_job(target=150))
    assert "different problems" in pair.sentence
    (pair,) = jaxgp.compare(base, job.run_job(budget=80))
    assert pair.caveat == "Their budgets differ: 60 and 80 evaluations a run."
    with pytest.raises(InputError, match="at least two"):
        jaxgp.compare(base)
