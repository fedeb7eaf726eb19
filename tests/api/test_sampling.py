import json
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import jaxgp
from jaxgp import InputError, Stopped, trees
from jaxgp.circuits import Logic, Netlist
from jaxgp.sampling.counter import COUNTS_FILE, derive_sample_key
from jaxgp.storage.directory import MANIFEST


def compute_rule(text, gates=None):
    return int(Netlist.from_texts([text], gates or Logic().gates, 3).simulate()[0, 0] & 255)


def draw_rules(logic, gates, indices):
    drawn = np.asarray(trees.draw(logic.language, derive_sample_key(3, gates, indices), gates))
    return [compute_rule(trees.to_text(logic.language, tree), logic.gates) for tree in drawn]


@pytest.mark.parametrize(("gates", "names"), [(20, "and,or,nand,nor"), (60, "not,xor,and,if")])
def test_counts_match_individually_sampled_circuits(gates, names):
    result = jaxgp.sample_circuits(501, gates, seed=3, gate_set=names)
    expected = Counter(draw_rules(result.logic, gates, np.arange(501)))
    assert result.counts == [expected[rule] for rule in range(256)]
    assert all(compute_rule(result.example(rule), result.logic.gates) == rule for rule in expected)


def test_the_counts_follow_the_exact_distribution():
    result = jaxgp.sample_circuits(2e6)
    counts, expected = np.array(result.counts), np.array(result.exact) * 2e6
    common = expected > 10
    pooled = [np.append(x[common], x[~common].sum()) for x in (counts, expected)]
    assert chisquare(*pooled).pvalue > 0.001


@pytest.mark.slow
def test_sample_indices_above_32_bits_generate_new_circuits(tmp_path):
    jaxgp.sample_circuits(1, seed=3, out=tmp_path)
    start = 2**32 - 100
    stored = [{"size": 20, "samples": start, "counts": {"0": start}, "first": {"0": 0}}]
    (tmp_path / COUNTS_FILE).write_text(json.dumps(stored))
    result = jaxgp.sample_circuits(start + 300, seed=3, out=tmp_path)
    added = draw_rules(Logic(), 20, np.arange(start, start + 300))
    assert Counter(dict(enumerate(result.counts))) == Counter(added) + Counter({0: start})
    assert added[100:] != draw_rules(Logic(), 20, np.arange(200))


@pytest.mark.slow
def test_resumed_and_extended_stream_equals_an_uninterrupted_stream(tmp_path):
    uninterrupted, interrupted = tmp_path / "uninterrupted", tmp_path / "interrupted"
    jaxgp.sample_circuits(100_000, out=uninterrupted)
    with pytest.raises(Stopped):
        jaxgp.sample_circuits(60_000, out=interrupted, max_time=0)
    assert 0 < json.loads((interrupted / COUNTS_FILE).read_text())[0]["samples"] < 60_000
    jaxgp.sample_circuits(100_000, out=interrupted)
    for name in (COUNTS_FILE, MANIFEST, "counts.csv"):
        assert (interrupted / name).read_bytes() == (uninterrupted / name).read_bytes()
    with pytest.raises(InputError, match="as many or more"):
        jaxgp.sample_circuits(10, out=interrupted)


def test_circuits_by_size_follow_the_exact_distribution(tmp_path):
    result = jaxgp.sample_sizes(232, "2,5", 50_000, out=tmp_path)
    correct_rows = [8 - (rule ^ 232).bit_count() for rule in range(256)]
    for size in result.sizes:
        exact = np.bincount(correct_rows, jaxgp.circuits.exact_distribution(Logic(), size["size"]))
        counts = [size["counts"].get(str(row_count), 0) for row_count in np.flatnonzero(exact)]
        assert chisquare(counts, 50_000 * exact[exact > 0]).pvalue > 0.001
        assert correct_rows[compute_rule(size["example"])] == size["best_fitness"]
    assert result.sizes[1]["solutions"] > 0
    assert (tmp_path / "figures" / "counts.svg").exists()


@pytest.mark.parametrize("representation", ["linear", "tree"])
def test_sampled_ants_match_their_recorded_size_and_fitness(representation):
    result = jaxgp.sample_ants(None, [5, 13], 2000, representation=representation)
    for size in result.sizes:
        assert sum(size["counts"].values()) == 2000
        assert len(size["example"].split()) == size["size"]
        assert sum(jaxgp.replay(size["example"]).food) == size["best_fitness"] > 0


def test_infeasible_tree_size_is_rejected():
    with pytest.raises(InputError, match="has 4 nodes"):
        jaxgp.sample_ants(None, 4, representation="tree")


def test_a_descending_size_range_is_rejected():
    with pytest.raises(jaxgp.InputError, match="not '9-1'"):
        jaxgp.sample_sizes("even-parity-3", sizes="5,9-1", samples=10)


def test_a_corrupt_counts_file_is_reported(tmp_path):
    jaxgp.sample_circuits(100, out=tmp_path)
    valid_text = (tmp_path / "counts.json").read_text()
    for text in (valid_text[:50], "[]", "[1]", valid_text.replace('"first"', '"other"')):
        (tmp_path / "counts.json").write_text(text)
        with pytest.raises(jaxgp.InputError, match=r"counts\.json is corrupt"):
            jaxgp.sample_circuits(200, out=tmp_path)
