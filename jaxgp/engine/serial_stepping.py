"""Takes multiple steps of a run per kernel call, on a GPU or for a CPU's last active runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxgp.backend.array_ops import get_row, round_up_to_power_of_two, set_row, update_carry_if
from jaxgp.backend.branching import call_fused_if_possible
from jaxgp.backend.cuda.launcher import call_as_kernel
from jaxgp.backend.layouts import is_cpu_layout
from jaxgp.user_code.detection import has_user_code, is_user_code

# A CPU copies a run of at most `MAX_SLOT_BYTES` out of its slot for `MAX_SERIAL_STEPS` steps.
MAX_SERIAL_STEPS = 256
MAX_SLOT_BYTES = 1 << 20
# With more candidates per step, a single kernel saves less time than it takes to compile.
MAX_BATCH = 2
# A user's method may score more candidates than its `batch`, so it needs enough runs to fill a GPU.
MIN_USER_RUNS = 4096
# To amortise copying a run's state, a GPU kernel takes 1 step per 256 bytes, and at least 32.
_MIN_KERNEL_STEPS = 32
_STATE_BYTES_PER_STEP = 256


def uses_serial_kernel(variant: Any, slot_count: int) -> bool:
    """Return whether a GPU should try to give each of `slot_count` runs a single thread."""
    fills_gpu = slot_count >= MIN_USER_RUNS or not is_user_code(type(variant.method))
    return variant.method.batch <= MAX_BATCH and fills_gpu


def count_kernel_steps(slot_bytes: int) -> int:
    """Return the maximum steps per serial GPU kernel call, for a slot of `slot_bytes` bytes."""
    return max(_MIN_KERNEL_STEPS, round_up_to_power_of_two(slot_bytes // _STATE_BYTES_PER_STEP))


def take_steps(step: Callable, data: Any, slot: Any, step_count: Array) -> Any:
    """Apply `step(data, slot)` `step_count` times, or until the run finishes."""

    def is_active(carry: tuple[Any, Array]) -> Array:
        return ~carry[0].status.tally.finished & (carry[1] > 0)

    def take_step(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        return step(data, carry[0]), carry[1] - 1

    return lax.while_loop(is_active, take_step, (slot, step_count))[0]


def step_slots_in_threads(step: Callable, data: Any, slots: Any, step_count: Array) -> Any:
    """Run `take_steps` in one GPU thread per slot, or raise `UnsupportedOperationError`."""
    kernel = partial(call_as_kernel, "run", partial(take_steps, step), is_serial=True)
    return jax.vmap(kernel, (None, 0, None))(data, slots, step_count)


def get_max_serial_runs(variant: Any, slot_bytes: int) -> int:
    """Return the number of active runs at or below which a CPU core steps them one at a time.

    It is 0 for user code, whose floats might round differently, making a run depend on the others.
    """
    is_small = slot_bytes <= MAX_SLOT_BYTES and variant.method.batch <= MAX_BATCH
    if not (is_cpu_layout() and is_small) or has_user_code(variant):
        return 0
    return variant.problem.serial_threshold // variant.method.batch


def step_each_run(step: Callable, data: Any, slots: Any, step_count: Array) -> Any:
    """Take `step_count` steps of each active run in turn, with one CPU kernel call per run."""

    def step_slot(index: Array, slots: Any) -> Any:
        slot = jax.tree.map(lambda leaf: get_row(leaf, index), slots)
        slot = call_fused_if_possible(partial(take_steps, step), data, slot, step_count)
        return jax.tree.map(lambda leaf, row: set_row(leaf, index, row), slots, slot)

    def step_slot_if_active(index: Array, slots: Any) -> Any:
        is_active = ~get_row(slots.status.tally.finished, index)
        return update_carry_if(is_active, partial(step_slot, index), slots)

    return lax.fori_loop(0, jnp.int32(len(slots.status.run)), step_slot_if_active, slots)
