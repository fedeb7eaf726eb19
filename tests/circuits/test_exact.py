import csv
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest

from jaxgp.circuits import Logic, Netlist, exact_distribution, parse_gates, smallest_formulas

COLUMNS = (0xAA, 0xCC, 0xF0)


@cache
def count_trees_by_rule(gates, size):
    """Count the trees of `size` gates that compute each rule, by brute-force enumeration."""
    if size == 0:
        return Counter(COLUMNS)
    counts_by_rule = Counter()
    for gate in gates:
        for sizes in product(range(size), repeat=gate.arity):
            if sum(sizes) == size - 1:
                for arguments in product(*(count_trees_by_rule(gates, k).items() for k in sizes)):
                    rows = [
                        sum((x >> r & 1) << k for k, (x, _) in enumerate(arguments))
                        for r in range(8)
                    ]
                    rule = sum((gate.table >> row & 1) << r for r, row in enumerate(rows))
                    counts_by_rule[rule] += int(np.prod([count for _, count in arguments]))
    return counts_by_rule


@pytest.mark.parametrize("names", ["and,or,nand,nor", "not,imply,if", "not"])
def test_the_distribution_and_the_smallest_formulas_match_enumeration(names):
    logic = Logic(3, parse_gates(names))
    min_sizes = {}
    for size in range(4):
        counts = count_trees_by_rule(logic.gates, size)
        min_sizes = dict.fromkeys(counts, size) | min_sizes
    expected = [counts[rule] / counts.total() for rule in range(256)]
    assert exact_distribution(logic, 3) == pytest.approx(expected, abs=1e-14)
    assert {rule: n for rule, (n, _) in smallest_formulas(logic).items() if n < 4} == min_sizes


def test_every_rule_has_a_smallest_formula_that_computes_it():
    formulas = smallest_formulas(Logic())
    assert list(formulas) == list(range(256))
    for rule, (gates, text) in formulas.items():
        assert text.count("(") == gates
        assert Netlist.from_texts([text], Logic().gates, 3).simulate()[0, 0] & 255 == rule


def test_the_distribution_matches_the_reference(shared):
    exact = exact_distribution(Logic(), 20)
    with open(shared / "papers" / "lang_reference.csv") as file:
        rows = list(csv.DictReader(file))
    actual = [1 / exact[int(row["target"])] for row in rows]
    assert actual == pytest.approx([float(row["rgat_exact"]) for row in rows], abs=0.006)
