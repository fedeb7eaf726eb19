from dataclasses import replace

import pytest

import jaxgp
from jaxgp.report.full_page import build_full_document
from jaxgp.report.terminal import markdown


def make_cell(target=150, method="hill-climb", **settings):
    return jaxgp.circuit_cell(target, method, runs=10, **settings)


def test_costs_in_different_units_have_no_ratio(result_factory):
    result = result_factory([make_cell(method="goal-split"), make_cell(), make_cell(method="gp")])
    different_units, _, same_unit = jaxgp.compare(result)
    assert different_units[2:5] == (None, None, None)
    assert different_units.as_dict()["ratio"] is None
    assert different_units.sentence.startswith(
        "rule-150 goal-split counts signal comparisons and rule-150 hill-climb counts whole"
    )
    assert same_unit.units == ("whole circuits", "whole circuits")
    assert same_unit.p_value == jaxgp.stats.cost_ratio(*(x.data for x in result.cells[1:])).p_value
    document = build_full_document(result)
    assert markdown(document).count("significantly in cost") == 1
    figures = [x.draw() for x in document.blocks if "curves" in str(getattr(x, "name", ""))]
    assert [figure.axes[0].get_xlabel() for figure in figures] == [
        "candidates made (signal comparisons)",
        "candidates made (whole circuits)",
    ]


def test_the_caveat_names_different_gate_sets_and_ignores_gate_order(result_factory):
    sets = ("nand,nor", "nor,nand", "nand,xor")
    result = result_factory([make_cell(gate_set=gates, label=gates) for gates in sets])
    same, other, _ = jaxgp.compare(result)
    assert not same.caveat
    assert "gate sets differ (nand,nor against nand,xor)" in other.caveat
    assert other.caveat in markdown(build_full_document(result))


def test_a_cell_with_a_custom_fitness_is_compared_only_by_cost(result_factory):
    custom_cell = make_cell(fitness=lambda problem, genome: 0, label="own")
    default_pair, *custom_pairs = jaxgp.compare(
        result_factory([make_cell(), make_cell(method="gp"), custom_cell])
    )
    assert default_pair.effect and not default_pair.caveat
    assert [(pair.second, pair.effect) for pair in custom_pairs] == [("own", None)] * 2
    assert all(pair.ratio and "fitness functions differ" in pair.caveat for pair in custom_pairs)


def test_a_warning_names_a_cell_without_a_comparable_cell(result_factory):
    result = result_factory([make_cell(), make_cell(30), make_cell(method="gp")])
    with pytest.warns(UserWarning, match="Not compared, .*: rule-30 hill-climb"):
        (pair,) = jaxgp.compare(result)
    assert pair[:2] == ("rule-150 hill-climb", "rule-150 gp")
    assert "same problem: rule-30 hill-climb." in markdown(build_full_document(result))


@pytest.mark.slow
def test_many_distinct_problems_are_each_compared_with_the_first(result_factory):
    cells = [replace(make_cell(rule), label=str(rule)) for rule in range(60)]
    assert len(jaxgp.compare(result_factory(cells[:4]))) == 6
    with pytest.warns(UserWarning, match="compared with the first"):
        pairs = jaxgp.compare(result_factory(cells))
    assert [pair[:2] for pair in pairs] == [("0", str(rule)) for rule in range(1, 60)]
