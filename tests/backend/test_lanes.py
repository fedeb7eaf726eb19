import jax
import numpy as np
import pytest

from jaxgp.backend.array_ops import fuse_cpu_kernel
from jaxgp.backend.batching import sort_by_length

sort_compiled = jax.jit(fuse_cpu_kernel(sort_by_length))


@pytest.mark.parametrize("max_length", [0, 5, 63, 64, 16_000])
def test_lanes_are_sorted_by_descending_length_within_a_bucket(max_length):
    lengths = np.random.default_rng(max_length).integers(0, max_length + 1, 300, np.int32)
    order, ranks = jax.device_get(sort_compiled(lengths))
    assert np.array_equal(order[ranks], np.arange(300))
    assert np.abs(lengths[order] - np.sort(lengths)[::-1]).max() <= max_length // 32
