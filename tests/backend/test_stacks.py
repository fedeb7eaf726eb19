import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgp.backend.array_ops import fuse_cpu_kernel, transpose_by_interleaving
from jaxgp.backend.layouts import Layout, layout_context
from jaxgp.backend.stack import MAX_POP_COUNT, create_stack

HEIGHT = 6
STEP_COUNT = 60


def simulate_stack(generator):
    """Simulate a stack with a list, and return the pop count and the contents at each step."""
    stack, counts, stacks = [], [], []
    for value in range(1, STEP_COUNT + 1):
        counts.append(generator.integers(len(stack) == HEIGHT, min(len(stack), MAX_POP_COUNT) + 1))
        if generator.random() < 0.5 and len(stack) < HEIGHT:
            counts[-1] = 0
        stack = [value, *stack[counts[-1] :]]
        stacks.append(stack)
    return counts, stacks


@pytest.mark.parametrize(("layout", "lanes"), [(Layout.BLOCKS, 32), (Layout.THREADS, 1)])
def test_stack_matches_a_reference_list_up_to_its_capacity(layout, lanes):
    generator = np.random.default_rng(0)
    counts, stacks = zip(*(simulate_stack(generator) for _ in range(lanes)), strict=True)
    assert max(map(len, stacks[0])) == HEIGHT

    def apply_step(stack, inputs):
        value, count = inputs
        pop_masks = {k: count >= k for k in range(1, MAX_POP_COUNT + 1)}
        stack = stack.pop_and_push(pop_masks, jnp.full(lanes, value))
        return stack, jnp.stack([stack.peek(depth) for depth in range(MAX_POP_COUNT)], axis=1)

    with layout_context(layout):
        empty = create_stack(HEIGHT, jnp.zeros(lanes, jnp.int32))
        tops = jax.lax.scan(
            apply_step, empty, (jnp.arange(1, STEP_COUNT + 1), np.transpose(counts))
        )[1]
    for actual, expected in zip(np.swapaxes(tops, 0, 1).tolist(), stacks, strict=True):
        assert [x[: len(y)] for x, y in zip(actual, expected, strict=True)] == [
            y[:MAX_POP_COUNT] for y in expected
        ]


@pytest.mark.parametrize("rows", [1, 2, 8, 32, 64])
def test_interleaving_transposes_the_matrix(rows):
    matrix = np.random.default_rng(rows).integers(256, size=(rows, 64), dtype=np.uint8)
    with layout_context(Layout.BLOCKS), jax.default_device(jax.devices("cpu")[0]):
        actual = jax.jit(fuse_cpu_kernel(transpose_by_interleaving))(
            matrix.reshape(min(rows, 4), -1, 64)
        )
    np.testing.assert_array_equal(actual, matrix.T.ravel())
