import json
import math
import re

import numpy as np
import pandas as pd
import pytest

import jaxgp
from jaxgp.ants.analyses import Credit
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.papers import koza_ants
from jaxgp.papers.study import Request
from jaxgp.papers.verdicts import FAILS, HOLDS, UNDECIDED
from jaxgp.papers.wilson_heywood import claims, published
from jaxgp.papers.wilson_heywood.experiment import (
    ALL_CONFIGURATIONS,
    VARIANTS,
    AntConfiguration,
    Sample,
)
from jaxgp.stats import Runs
from tests.papers.synthetic_runs import get_outcomes, simulate_runs

EASY_TRAIL = ".......\n...#...\n...###.\n.....#.\n.......\n.....#.\n..##.#.\n"


@pytest.fixture
def easy_trail(tmp_path):
    path = tmp_path / "easy.txt"
    path.write_text(EASY_TRAIL)
    return str(path)


def test_the_published_statistics_match_the_paper(shared):
    text = (shared / "papers" / "wilson_heywood.txt").read_text(encoding="utf-8")
    rows = re.findall(r"^(?:Min|Mean)\.?((?:\t\d+){4})\s*$", text, re.MULTILINE)
    tables = np.array([row.split() for row in rows], int).reshape(8, 2, 4)
    tournaments, efforts = tables[[0, 1, 4, 5]], 1000 * tables[[2, 3, 6, 7]]
    expected = np.concatenate([tournaments, efforts], axis=1).transpose(0, 2, 1).reshape(16, 4)
    assert [
        list(published.STATISTICS[configuration]) for configuration in ALL_CONFIGURATIONS
    ] == expected.tolist()


@pytest.mark.slow
def test_solving_tournaments_agree_with_the_reference(shared, monkeypatch):
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    reference = {
        AntConfiguration("thoughtful", 4, 16): 7168,
        AntConfiguration("thoughtful", 8, 16): 6876,
    }
    request = Request(40, 0, jaxgp.load_trail("san-mateo"), False, 0, ExecutionOptions())
    cells = [configuration.make_cell(request) for configuration in reference]
    for cell, expected_mean in zip(jaxgp.run_cells(cells).cells, reference.values(), strict=True):
        solving_tournaments = cell.column("steps")[cell.column("solved")]
        error = solving_tournaments.std() * math.sqrt(1 / len(solving_tournaments) + 1 / 100)
        assert len(solving_tournaments) >= 35
        assert abs(solving_tournaments.mean() - expected_mean) < 3 * error


def simulate_sample(cost, count, random):
    runs = simulate_runs(cost, count, random, budget=100_000)
    return Sample(runs, runs.evaluations // 2)


def evaluate_synthetic_samples(costs, amounts, count=200, is_san_mateo=True):
    random, costs_by_variant = np.random.default_rng(0), dict(zip(VARIANTS, costs, strict=True))
    samples = {
        configuration: simulate_sample(costs_by_variant[configuration.variant], count, random)
        for configuration in ALL_CONFIGURATIONS
    }
    credits = [Credit(*random.poisson(amounts, (3, 4))) for _ in range(4 * count)]
    return get_outcomes(claims.evaluate_claims(samples, credits, is_san_mateo))


@pytest.mark.parametrize(
    ("costs", "amounts", "count", "expected"),
    [
        ((20_000, 10_000, 13_000, 13_000), [9, 5, 2, 1], 200, HOLDS),
        ((90_000, 600_000, 90_000, 90_000), [1, 2, 5, 9], 200, FAILS),
        ((20_000, 10_000, 13_000, 13_000), [9, 5, 2, 1], 4, UNDECIDED),
    ],
)
def test_linear_ant_verdicts_match_expected_outcomes_on_synthetic_runs(
    costs, amounts, count, expected
):
    actual = evaluate_synthetic_samples(costs, amounts, count)
    assert (len(actual), set(actual.values())) == (9, {expected}), actual


def test_wide_intervals_leave_all_claims_undecided():
    actual = evaluate_synthetic_samples([10_000] * 4, [5, 5, 5, 5], count=6, is_san_mateo=False)
    assert (len(actual), set(actual.values())) == (5, {UNDECIDED})


def test_percentiles_among_resampled_studies_match_theory():
    tournaments = np.arange(1, 1001)
    sample = Sample(Runs(125 + 2 * tournaments, np.ones(1000, bool)), tournaments)
    # The minimum of 20 is below t with probability 1 - (1 - t / 1000) ** 20.
    assert sample.compute_percentile("min_tournament", 50) == pytest.approx(64, abs=5)
    assert sample.summarise_resampled_statistic("min_tournament").value == pytest.approx(34, abs=5)
    assert sample.summarise_resampled_statistic("mean_tournament") == pytest.approx(
        (500, 374, 627), abs=15
    )
    unsolved = Sample(Runs(tournaments, np.zeros(1000, bool)), tournaments)
    assert unsolved.compute_percentile("mean_e", 1e9) == 0


@pytest.mark.parametrize(
    ("efforts", "count", "expected"),
    [
        ((272_000, 136_000), 1000, HOLDS),
        ((60_000, 600_000), 1000, FAILS),
        ((272_000, 136_000), 3, UNDECIDED),
        ((1e12, 1e12), 20, None),
    ],
)
def test_tree_ant_verdicts_match_expected_outcomes_on_synthetic_runs(efforts, count, expected):
    random = np.random.default_rng(0)
    runs = {
        method: simulate_runs(effort / math.log(100), count, random, budget=204_000)
        for method, effort in zip(koza_ants.KOZA_METHODS, efforts, strict=True)
    }
    actual = list(get_outcomes(koza_ants.evaluate_claims(runs, 4000, True)).values())
    assert actual == ([expected] * 3 if expected else [UNDECIDED, FAILS, FAILS])


@pytest.mark.slow
def test_linear_ants_on_another_trail_are_not_compared_with_the_paper(easy_trail, tmp_path):
    out = tmp_path / "study"
    study = jaxgp.reproduce("wilson-heywood", runs=3, trail=easy_trail, out=out)
    actual = json.loads(json.dumps(study.as_dict(), allow_nan=False))["papers"]["wilson-heywood"]
    assert "easy.txt: not San Mateo" in actual["title"]
    assert not any("Koza" in verdict["claim"] for verdict in actual["verdicts"])
    for name in ("table", *(f"table_{number}" for number in range(1, 7))):
        assert not any("paper" in column for column in pd.read_csv(out / f"{name}.csv"))

    runs = pd.read_csv(out / "data" / "cells" / "runs.csv")
    means = runs[runs["solved"]].groupby("cell")["tournaments"].mean()
    assert pd.read_csv(out / "table.csv")["mean tournament"].tolist() == pytest.approx(list(means))
    followed = runs[runs["label"] == "thoughtful, 4 registers, 16 pages"].set_index("run")
    run = followed.loc[actual["followed_run"]]
    assert run["evaluations"] == followed["evaluations"].median()
    credit = pd.read_csv(out / "instructions.csv").groupby("last tournament")["food"].sum()
    assert credit.is_monotonic_increasing
    assert (credit.index[-1], credit.iloc[-1]) == (run["tournaments"], run["food"])
    assert (out / "figures" / "non-repeating-path.svg").is_file()


@pytest.mark.slow
def test_tree_ants_report_their_efforts_and_limits(easy_trail, tmp_path):
    out = tmp_path / "study"
    jaxgp.reproduce("koza-ants", runs=1, trail=easy_trail, out=out)
    table, runs = pd.read_csv(out / "table.csv"), pd.read_csv(out / "data" / "cells" / "runs.csv")
    assert table["method"].tolist() == ["tree", "tree-adf"] and "published" not in table
    assert table["Koza minimum"].tolist() == (4000 * (runs["generations"] + 1)).tolist()
    assert pd.read_csv(out / "rejected.csv")["too large"].tolist() == runs["too_large"].tolist()
    assert "not checked" in (out / "report.html").read_text(encoding="utf-8")
