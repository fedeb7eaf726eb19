"""Random numbers: their arithmetic compared with Python integers, and their statistics."""

from random import Random

import jax
import numpy as np
import pytest

from jaxgp import InputError, rng
from tests.reference_checks import assert_distribution, assert_rate, assert_same_bits

COUNT = 1 << 16
INDICES = np.arange(COUNT, dtype=np.uint32)
KEY = rng.key(0)


def convert_keys_to_integers(keys):
    return (np.asarray(keys.high).astype(np.uint64) << 32 | np.asarray(keys.low)).tolist()


def test_scaling_is_the_upper_half_of_the_exact_product():
    random = Random(0)
    words = [0, 2**32 - 1, 2**32 - 1, *(random.getrandbits(32) for _ in range(2000))]
    bounds = [1, 2**31 - 1, 1, *(random.getrandbits(random.randint(1, 31)) for _ in range(2000))]
    for bound in (np.int32(bounds), np.int32(bounds).astype(np.uint16), 65_535, 65_536):
        pairs = zip(words, np.broadcast_to(bound, len(words)).tolist(), strict=True)
        scaled = jax.jit(lambda words, bound=bound: rng.scale_word(words, bound))(np.uint32(words))
        assert scaled.tolist() == [word * limit >> 32 for word, limit in pairs]


@pytest.mark.parametrize("axis", ["words", "keys", "seeds"])
def test_consecutive_words_keys_and_seeds_are_uniform_and_independent(axis):
    keys = {"words": KEY, "keys": rng.split(KEY, COUNT), "seeds": rng.Key(INDICES, np.uint32(0))}
    words = np.asarray(rng.bits(keys[axis], INDICES * (axis == "words")))
    for shift in range(0, 32, 4):
        digits = words >> shift & 15
        assert_distribution(16 * digits[::2] + digits[1::2], dict.fromkeys(range(256), 1))


def test_stream_words_and_derived_keys_are_independent():
    keys = rng.split(KEY, COUNT)
    sources = [(keys, 0), (keys, 1), (rng.fold(keys, 0), 0), (rng.fold(keys, 1), 0)]
    joint = sum(np.asarray(rng.below(key, 5, word)) * 5**n for n, (key, word) in enumerate(sources))
    assert_distribution(joint, dict.fromkeys(range(625), 1))


def test_distinct_indices_and_seeds_derive_distinct_keys():
    seeds = [rng.key(seed) for seed in (0, 1, 2**32, 2**64 - 1)]
    derived = [
        x
        for key in seeds
        for upper in (0, 1)
        for x in convert_keys_to_integers(rng.fold(key, INDICES, upper))
    ]
    assert len(set(derived)) == 8 * COUNT
    assert convert_keys_to_integers(rng.split(KEY, COUNT)) == derived[:COUNT]


@pytest.mark.parametrize("probability", [0.0, 0.001, 0.9, 1.0])
def test_bernoulli_samples_have_the_given_probability(probability):
    assert_rate(rng.chance(KEY, probability, INDICES), probability)


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "7"])
def test_an_invalid_seed_is_rejected(seed):
    with pytest.raises(InputError, match="seed"):
        rng.key(seed)


def test_results_are_independent_of_jax_settings():
    def draw_numbers():
        keys = rng.split(rng.fold(rng.key(2**63 + 5), 3), 4)
        return keys, rng.bits(keys, 2), rng.below(keys, 10**9), rng.chance(keys, 0.3)

    expected = draw_numbers()
    with jax.enable_x64(True), jax.threefry_partitionable(False):
        assert_same_bits(expected, draw_numbers())
        assert_same_bits(expected, jax.jit(draw_numbers)())


def test_floats_are_uniformly_distributed_between_the_bounds():
    values = rng.uniform(rng.key(3), -2.0, 6.0, np.arange(40_000))
    counts = np.histogram(values, 8, (-2, 6))[0]
    assert values.dtype == np.float32 and counts.sum() == 40_000
    assert np.abs(counts - 5000).max() < 250
