import csv
import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxgp
from jaxgp.papers.lang import claims
from jaxgp.papers.lang.experiment import Evidence, compute_permutation_class, list_targets
from jaxgp.papers.lang.published import COSTS, FACTOR_ON_HARDEST, HARDEST
from jaxgp.papers.verdicts import FAILS, HOLDS, UNDECIDED, UNTESTED
from tests.papers.synthetic_runs import get_outcomes, simulate_runs

BATCH = 32


def read_rows_by_target(path):
    with open(path, newline="") as file:
        return {int(row["target"]): row for row in csv.DictReader(file)}


def test_targets_contain_one_rule_per_permutation_class():
    assert compute_permutation_class(0xAA) == {0xAA, 0xCC, 0xF0}
    assert list_targets() == sorted(COSTS)
    members = [rule for target in list_targets() for rule in compute_permutation_class(target)]
    assert (len(list_targets()), sorted(members)) == (80, list(range(256)))


def test_the_published_costs_match_the_paper(shared):
    table = read_rows_by_target(shared / "papers" / "lang_table.csv")
    columns = ("rgat", "gp", "hc")
    assert {
        rule: tuple(float(row[x]) if row[x] else None for x in columns)
        for rule, row in table.items()
    } == COSTS
    factor = np.mean([COSTS[rule][1] / COSTS[rule][2] for rule in HARDEST])
    assert round(factor) == FACTOR_ON_HARDEST


@pytest.mark.slow
@pytest.mark.parametrize(("method", "column"), [("gp", "gp"), ("hill-climb", "hc")])
def test_costs_agree_with_the_reference(shared, method, column):
    reference, rules = (
        read_rows_by_target(shared / "papers" / "lang_reference.csv"),
        (0, 17, 81, 23),
    )
    cells = [jaxgp.circuit_cell(rule, method, runs=800) for rule in rules]
    for rule, cell in zip(rules, jaxgp.run_cells(cells, batch=BATCH).cells, strict=True):
        evaluations, solved = cell.data[:2]
        actual_cost = evaluations.sum() / solved.sum()
        expected_cost = int(reference[rule][f"{column}_candidates"]) / int(
            reference[rule][f"{column}_solutions"]
        )
        deviation = np.std(evaluations - actual_cost * solved) / solved.mean()
        error = deviation * math.sqrt(1 / 800 + 1 / int(reference[rule]["trials"]))
        assert abs(actual_cost - expected_cost) < 3.5 * error, rule


def simulate_evidence(gp_power, climbing_power, large_gp, ramped, trials=2000):
    """Simulate evidence in which each method's cost is a power of RGAT's."""
    random = np.random.default_rng(0)
    order = [*(rule for rule in COSTS if rule not in HARDEST), *HARDEST]
    rgat = dict(zip(order, np.geomspace(20, 10_000, 80), strict=True))
    gp, climbing = (
        {rule: simulate_runs(cost**power, trials, random) for rule, cost in rgat.items()}
        for power in (gp_power, climbing_power)
    )
    populations = {50: gp[150], 1000: simulate_runs(large_gp, trials, random, 25_000)}
    probabilities = {rule: 1 / cost for rule, cost in rgat.items()}
    hardest = {rule: gp[rule] for rule in HARDEST}
    return Evidence(
        probabilities,
        gp,
        climbing,
        hardest,
        populations,
        {1000: simulate_runs(ramped, trials, random)},
    )


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ((0.9, 0.5, 1000, 20_000), {HOLDS}),
        ((1.05, 1.2, 25_000, 2000), {FAILS}),
        ((0.9, 0.5, 1000, 20_000, 5), {UNDECIDED}),
    ],
)
def test_verdicts_match_expected_outcomes_on_synthetic_evidence(evidence, expected):
    actual = get_outcomes(claims.evaluate_claims(simulate_evidence(*evidence)))
    assert actual.pop("gene-pool") == UNTESTED
    assert (len(actual), set(actual.values())) == (9, expected), actual


def test_equivalent_methods_have_no_significant_advantage():
    actual = get_outcomes(claims.evaluate_claims(simulate_evidence(1, 1, 8500, 8500)))
    assert actual["gp-beats-rgat"] == actual["climbing-beats-gp"] == UNDECIDED
    assert actual["factor-on-hardest"] == FAILS


@pytest.mark.slow
def test_a_study_is_stored_resumed_extended_and_never_overwritten(shared, tmp_path):
    def reproduce_lang(directory="lang", **changes):
        settings = {"runs": 1, "samples": 1e5, "batch": BATCH} | changes
        return jaxgp.reproduce("lang", out=tmp_path / directory, **settings)

    with pytest.raises(jaxgp.Stopped):
        reproduce_lang(max_time=0)
    reproduce_lang()
    study = reproduce_lang(runs=2, quick=True)
    reproduce_lang("at once", runs=2)
    out = tmp_path / "lang"
    assert (out / "table.csv").read_bytes() == (tmp_path / "at once" / "table.csv").read_bytes()

    table = pd.read_csv(out / "table.csv", index_col="target")
    for rule, row in read_rows_by_target(shared / "papers" / "lang_reference.csv").items():
        assert table["RGAT exact"][rule] == pytest.approx(float(row["rgat_exact"]), abs=0.006)
    assert table["fewest gates"][[240, 192, 128]].tolist() == [0, 1, 2]
    assert math.isnan(table["GP"][150]) and table["GP low"][150] > 100
    starts = pd.read_csv(out / "populations.csv", index_col="population")
    (ramped,) = jaxgp.load(out / "data" / "ramped").cells
    assert ramped.settings["problem"]["space"]["initialisation"] == "ramped"
    assert starts["ramped solved"][1000] == ramped.summary["solved"]
    assert "The ramped reading is fitted" in (out / "README.md").read_text()
    runs = pd.read_csv(out / "data" / "targets" / "runs.csv").groupby("label").sum()
    counts = pd.read_csv(out / "counts.csv")
    in_table = runs.filter(like="rule-", axis=0)
    assert in_table["evaluations"].sum() == counts.filter(like="candidates").sum().sum()

    actual = json.loads(json.dumps(study.as_dict(), allow_nan=False))["papers"]["lang"]
    assert {verdict["outcome"] for verdict in actual["verdicts"]} == {UNDECIDED, UNTESTED}
    assert "quick run" in study.documents[0].title
    assert (
        "jaxgp reproduce lang --quick --runs 2 --samples 100000" in (out / "README.md").read_text()
    )
    assert (out / "report.html").is_file() and (out / "figures" / "against-gp.pdf").is_file()

    shutil.rmtree(out / "data")
    with pytest.raises(jaxgp.InputError, match="a study of 2 runs"):
        reproduce_lang()
    with pytest.raises(jaxgp.InputError, match="another experiment"):
        reproduce_lang(runs=2, seed=1)
