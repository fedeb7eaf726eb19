import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from jaxgp import stats
from jaxgp.base.errors import InputError
from jaxgp.stats import Estimate, Runs, summarise

ROOT = Path(__file__).resolve().parents[2]


def test_summary_contains_the_main_statistics():
    runs = [10, 60, 100, 100], [True, True, True, False]
    assert json.loads(json.dumps(summarise(*runs, step=50))) == {
        "runs": 4,
        "solved": 3,
        "success_rate": stats.success_rate(3, 4).as_dict(),
        "candidates_per_solution": stats.candidates_per_solution(*runs).as_dict(),
        "effort": stats.effort(*runs, step=50).as_dict(),
        "koza_minimum": 400,
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("runs", [1, 20])
@pytest.mark.parametrize("solved", [False, True])
def test_summary_of_extreme_runs_is_strict_json(runs, solved):
    summary = json.loads(json.dumps(summarise([7] * runs, [solved] * runs), allow_nan=False))
    assert summary["koza_minimum"] == (7 if solved else None)
    for name in ("candidates_per_solution", "effort"):
        assert summary[name]["value"] == (7 if solved else None)
        assert summary[name]["low"] > 0


def test_summary_loads_no_slow_module():
    code = "import sys, jaxgp.stats; jaxgp.stats.summarise([1, 2], [1, 0]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert {"jax", "scipy.stats", "scipy.optimize"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        ((12345.6, 9000.2, 20000), "12,346 (9,000 to 20,000)"),
        ((0.35, 0.18119, 0.56715), "0.35 (0.181 to 0.567)"),
        ((0.9999, 0.9994, 0.99998), "0.9999 (0.9994 to 1)"),
        ((1000.1, 1000.0, 1000.2), "1,000.1 (1,000 to 1,000.2)"),
        ((math.inf, 2710.4, math.inf), "> 2,710"),
        ((5, 2, math.inf), "5 (> 2)"),
    ],
)
def test_estimate_is_formatted_with_its_interval(estimate, text):
    assert str(Estimate(*estimate)) == text


SINGLE_RUN = Runs([1], [True])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: summarise([], []), "at least one run"),
        (lambda: summarise([1, 2], [1]), "1 entries for 2 runs"),
        (lambda: summarise([[1]], [[1]]), "one entry per run"),
        (lambda: summarise([0], [1]), "must be positive"),
        (lambda: summarise([math.nan], [1]), "must be finite"),
        (lambda: summarise([1], ["yes"]), "solved must be numbers"),
        (lambda: summarise([1], [2]), "true and false"),
        (lambda: summarise([1], [1], step=0), "at least 1, not 0"),
        (lambda: stats.success_rate(3, 2), "from 0 to the number of trials"),
        (lambda: stats.success_rate(0.5, 2), "must be integers"),
        (lambda: stats.success_rate(0, 0), "must be positive"),
        (lambda: stats.success_rate([1], 2), "use success_rates"),
        (lambda: stats.success_rate(1, 2, confidence=95), "between 0 and 1"),
        (lambda: stats.success_rates([1, 1], [2, 2, 2]), "shape"),
        (lambda: stats.candidates_per_hit(9, [1, 2]), "one count"),
        (lambda: stats.success_curve([1], [1], points=1), "at least 2 points"),
        (lambda: stats.e_measure([-1], [1]), "not be negative"),
        (lambda: stats.geometric_mean([]), "at least one ratio"),
        (lambda: stats.geometric_mean([2.0]), "must be an Estimate"),
        (lambda: stats.mean_of_ratios([Estimate(1, -1, 2)]), "not be negative"),
        (lambda: stats.vargha_delaney([], [1]), "at least one run in each"),
        (lambda: stats.apply_holm_correction([1.5]), "between 0 and 1"),
        (lambda: stats.resample_studies(max, [1], [1], runs=0), "must be positive"),
        (lambda: stats.compare({"a": SINGLE_RUN}), "at least two groups"),
        (
            lambda: stats.compare({"a": SINGLE_RUN, "b": Runs([1], [1], [1, 2])}),
            "^b: fitness has 2",
        ),
    ],
)
def test_invalid_input_raises_a_one_line_error(call, message):
    with pytest.raises(InputError, match=message) as error:
        call()
    assert "\n" not in str(error.value)
