"""Tests that a winner is named only on a significant difference, and with its measure."""

import json

import numpy as np
import pytest

import jaxgp
from jaxgp.base.errors import InputError
from jaxgp.report.experiment_page import summary_document
from jaxgp.report.full_page import build_full_document
from jaxgp.report.terminal import markdown
from tests.cli.test_commands import jaxgp as command  # noqa: F401

INDICES = np.arange(10)
INPUTS = np.linspace(0, 1, 20)[:, None]


def make_circuit_cell(label, method="hill-climb", runs=10):
    return jaxgp.circuit_cell(150, method, runs=runs, label=label)


def make_regression_cell(label, **settings):
    return jaxgp.regress_cell((INPUTS, INPUTS[:, 0] ** 2), "gp", runs=10, label=label, **settings)


def render_reports(result):
    return [
        markdown(make_document(result)) for make_document in (summary_document, build_full_document)
    ]


@pytest.fixture(scope="module")
def overfitted_result(column_result_factory):
    overfitted = {"solved": 1, "errors": INDICES / 1000, "test_errors": 5.0 + INDICES}
    general = {"errors": 0.5 + INDICES / 100, "test_errors": 0.6 + INDICES / 100, "size": 9}
    return column_result_factory(
        (make_regression_cell("overfitted"), overfitted), (make_regression_cell("general"), general)
    )


@pytest.mark.parametrize(("run_count", "offset"), [(10, 5), (3, 10**6)], ids=["close", "few"])
def test_no_winner_is_reported_without_a_significant_difference(
    column_result_factory, run_count, offset
):
    evaluations = 100 * np.arange(1, run_count + 1)
    result = column_result_factory(
        (make_circuit_cell("a", runs=run_count), {"errors": 0, "evaluations": evaluations}),
        (
            make_circuit_cell("b", runs=run_count),
            {"errors": 0, "evaluations": evaluations + offset},
        ),
    )
    (pair,) = jaxgp.compare(result)
    assert pair.ratio.value < 1 and pair.winners == {} and "better" not in pair.sentence
    assert [(row.tied, row.winner) for row in jaxgp.rank(result)] == [(True, False)] * 2
    for text in render_reports(result):
        assert "The ranking by cost is inconclusive" in text
        assert not any(words in text for words in ("did better", " wins", "| best |"))


def test_a_significant_winner_is_reported_with_its_metric(column_result_factory):
    result = column_result_factory(
        (make_circuit_cell("slow"), {"errors": 0, "evaluations": 9000 + INDICES}),
        (make_circuit_cell("fast"), {"errors": 0, "evaluations": 10 + INDICES, "size": 50}),
    )
    assert jaxgp.compare(result)[0].winners == {"cost": "fast", "size": "slow"}
    assert [(row.label, row.winner) for row in jaxgp.rank(result)] == [
        ("fast", True),
        ("slow", False),
    ]
    for text in render_reports(result):
        assert "fast wins: every other cell is significantly worse in cost." in text


def test_default_ranking_metric_is_test_error(overfitted_result):
    first, second = jaxgp.rank(overfitted_result)
    assert (first.label, first.winner, second.metric) == ("general", True, "test_errors")
    assert second.p_value == pytest.approx(2 / 184_756)
    (pair,) = jaxgp.compare(overfitted_result)
    assert pair.sentence.startswith("general did better in test errors.")
    assert pair.winners["training_errors"] == "overfitted"
    summary = markdown(summary_document(overfitted_result))
    assert "general wins: every other cell is significantly worse in test errors." in summary
    assert "median test errors" in summary


@pytest.mark.parametrize(
    ("metric", "higher_is_better", "expected"),
    [
        ("errors", False, "overfitted"),
        ("size", False, "overfitted"),
        ("size", True, "general"),
        ("solved", False, "overfitted"),
        ("work", False, None),
    ],
)
def test_any_column_can_be_the_metric(overfitted_result, metric, higher_is_better, expected):
    options = {"metric": metric, "higher_is_better": higher_is_better}
    first, _ = jaxgp.rank(overfitted_result, **options)
    assert (first.label if first.winner else None) == expected
    (pair,) = jaxgp.compare(overfitted_result, **options)
    assert pair.winners.get(metric) == expected
    assert pair.sentence.count(f" in {metric}") == 1


def test_cells_in_different_units_are_ranked_by_errors_but_not_by_size(column_result_factory):
    result = column_result_factory(
        (make_circuit_cell("climb"), {"errors": 2}),
        (make_circuit_cell("split", "goal-split"), {"errors": 0}),
    )
    assert [row.label for row in jaxgp.rank(result, metric="errors")] == ["split", "climb"]
    assert jaxgp.rank(result, metric="size") == []
    assert "not on one scale" in jaxgp.compare(result, metric="size")[0].caveat


def test_errors_on_different_test_rows_are_not_compared(column_result_factory):
    cells = [make_regression_cell(str(x), test=(INPUTS + x, INPUTS[:, 0])) for x in (1, 2)]
    result = column_result_factory(
        (cells[0], {"test_errors": 1.0}), (cells[1], {"test_errors": 9.0})
    )
    assert [(row.ranked_by, row.winner) for row in jaxgp.rank(result)] == [(None, False)] * 2
    (pair,) = jaxgp.compare(result)
    assert pair.metric is None and "test_errors values are not on one scale" in pair.caveat


@pytest.mark.parametrize("function", [jaxgp.compare, jaxgp.rank])
def test_a_metric_without_values_is_rejected(column_result_factory, function):
    columns = {"test_errors": np.nan}
    result = column_result_factory(
        *((make_regression_cell(x, test_share=0), columns) for x in "ab")
    )
    assert function(result)[0].metric != "test_errors"
    with pytest.raises(InputError, match="a has no test rows"):
        function(result, metric="test_errors")
    with pytest.raises(InputError, match=r"metric must be one of .*size.*, not 'best'"):
        function(result, metric="best")
    with pytest.raises(InputError, match="needs a metric"):
        function(result, higher_is_better=True)


def test_the_command_accepts_a_metric_option(command, monkeypatch, overfitted_result):  # noqa: F811
    monkeypatch.setattr("jaxgp.api.results.load", lambda directory: overfitted_result)
    assert "general wins" in command("compare out")[1]
    assert "size, where lower is better" in command("compare out --metric size")[1]
    output = json.loads(command("compare out --metric size --higher-is-better --json")[1])
    assert output["ranking"][0]["label"] == output["comparisons"][0]["winners"]["size"] == "general"
    status, _, message = command("compare out --metric sise")
    assert status == 2 and message.count("\n") == 1 and "'sise'" in message
