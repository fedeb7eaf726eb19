import json
from collections import Counter
from functools import cache
from itertools import product

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp import InputError, Stopped, trees
from jaxgp.circuits import Logic, Netlist
from jaxgp.circuits.gates import parse_gates
from jaxgp.sampling.counter import COUNTS_FILE, derive_sample_key
from jaxgp.trees.enumeration import unrank_trees
from jaxgp.trees.generation import UniformSampler

LOGIC = Logic(3, parse_gates("not,and,xor,if"))
LANGUAGE = LOGIC.language


@cache
def enumerate_trees(size, count_leaves=False):
    """Return every tree of `size` in postfix form, sorted."""
    results = []
    for symbol, arity in list(enumerate(LANGUAGE.arities))[1:]:
        remaining = size - (arity > 0 or count_leaves)
        for sizes in product(range(remaining + 1), repeat=arity) if remaining >= 0 else ():
            if sum(sizes) == remaining:
                arguments = product(*(enumerate_trees(k, count_leaves) for k in sizes))
                results += [(*sum(parts, ()), symbol) for parts in arguments]
    return sorted(results)


def compute_rank(tree, gates):
    """Return the lexicographic index of `tree` among the trees with `gates` gates."""

    @cache
    def count_completions(remaining, height):
        if remaining < 0 or height > 2 * remaining + 1:
            return 0
        return ((remaining, height) == (0, 1)) + sum(
            count_after_symbol(remaining, height, k) for k in arities[1:]
        )

    def count_after_symbol(remaining, height, arity):
        return (
            count_completions(remaining - (arity > 0), height + 1 - arity) if arity <= height else 0
        )

    arities, rank, height = LANGUAGE.arities, 0, 0
    for symbol in filter(None, tree.tolist()):
        rank += sum(count_after_symbol(gates, height, k) for k in arities[1:symbol])
        gates, height = gates - (arities[symbol] > 0), height + 1 - arities[symbol]
    assert (gates, height) == (0, 1)
    return rank


def unrank_to_array(sampler, size, ranks):
    return np.asarray(unrank_trees(sampler, derive_sample_key(None, size, ranks), size))


def count_correct_rows(tree):
    text = trees.to_text(LANGUAGE, np.array(tree, np.uint8))
    rule = int(Netlist.from_texts([text], LOGIC.gates, 3).simulate()[0, 0] & 255)
    return 8 - (rule ^ 150).bit_count()


@pytest.mark.parametrize(("size", "count_leaves"), [(3, False), (7, True)])
def test_unranking_yields_every_tree_once_in_order(size, count_leaves):
    expected = enumerate_trees(size, count_leaves)
    actual = unrank_to_array(
        UniformSampler(LANGUAGE, size + 1, count_leaves), size, np.arange(len(expected) + 1)
    )
    assert [tuple(filter(None, x)) for x in actual.tolist()] == [*expected, expected[-1]]


def test_ranks_above_32_bits_are_unranked_on_every_schedule(gpu_schedule):
    sampler = UniformSampler(LANGUAGE, 8)
    total = sampler.count_trees(8)
    ranks = [0, 2**32 - 1, 2**32, total - 1, *np.random.default_rng(0).integers(total, size=60)]
    with gpu_schedule():
        actual = jax.jit(lambda keys: unrank_trees(sampler, keys, 8))(
            derive_sample_key(None, 8, ranks)
        )
    assert [compute_rank(tree, 8) for tree in np.asarray(actual)] == ranks
    assert np.array_equal(actual, unrank_to_array(sampler, 8, ranks))


@pytest.mark.slow
def test_circuits_are_counted_exactly_and_resume(tmp_path):
    settings = {"gate_set": "not,and,xor,if", "exhaustive": True, "out": tmp_path}
    with pytest.raises(Stopped):
        jaxgp.sample_sizes(150, "0-2", max_time=0, **settings)
    assert [x["samples"] for x in json.loads((tmp_path / COUNTS_FILE).read_text())] == [3, 0, 0]
    result = jaxgp.sample_sizes(150, "0-2", **settings)
    for size in result.sizes:
        expected = Counter(map(count_correct_rows, enumerate_trees(size["size"])))
        assert size["counts"] == {
            str(correct_rows): count for correct_rows, count in expected.items()
        }
        assert size["samples"] == expected.total()
        assert count_correct_rows(trees.from_text(LANGUAGE, size["example"], 7)) == max(expected)
    assert set(size["candidates_per_solution"].values()) == {size["samples"] / expected[8]}
    assert "95%" not in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="another experiment"):
        jaxgp.sample_sizes(150, "0-2", **settings | {"exhaustive": False})


@pytest.mark.slow
def test_enumeration_above_32_bit_indices_ends_at_the_last_circuit(tmp_path):
    settings = {"gate_set": "not,and,xor,if", "exhaustive": True, "out": tmp_path}
    with pytest.raises(Stopped):
        jaxgp.sample_sizes(150, 7, max_time=0, **settings)
    sampler = UniformSampler(LANGUAGE, 7)
    start = sampler.count_trees(7) - 300
    assert start > 2**32
    stored = [{"size": 7, "samples": start, "counts": {"4": start}, "first": {"4": 0}}]
    (tmp_path / COUNTS_FILE).write_text(json.dumps(stored))
    [actual] = jaxgp.sample_sizes(150, 7, **settings).found
    last = unrank_to_array(sampler, 7, np.arange(start, start + 300))
    assert actual.counts == Counter(map(count_correct_rows, last)) + Counter({4: start})


@pytest.mark.slow
def test_santa_fe_counts_match_langdon_and_poli(shared, monkeypatch):
    """Compare with the program counts in Langdon and Poli's *Why Ants are Hard*, 1998."""
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    *small, eleven = jaxgp.sample_ants("santa-fe", "1-11", exhaustive=True).sizes
    assert [sum(x[name] for x in small) for name in ("samples", "solutions")] == [636_843, 0]
    assert (eleven["samples"], eleven["solutions"]) == (2_554_416, 12)
    assert sum(jaxgp.replay(eleven["example"], trail="santa-fe").food) == 89
    assert (small[1]["samples"], small[1]["example"]) == (0, None)


@pytest.mark.parametrize(
    ("sizes", "settings", "cause"),
    [
        (41, {}, r"at most 1e\+15 of a size"),
        (2, {}, "has 2 nodes"),
        (3, {"samples": 10}, "samples has no effect"),
        (3, {"seed": 1}, "seed has no effect"),
        (3, {"representation": "linear"}, "for tree ants"),
    ],
)
def test_invalid_exhaustive_settings_are_rejected(sizes, settings, cause):
    with pytest.raises(InputError, match=cause):
        jaxgp.sample_ants(None, sizes, exhaustive=True, **settings)
