"""The ranking of NSGA-II (Deb, Pratap, Agarwal and Meyarivan 2002), on errors and size.

One program dominates another if it is no worse in both objectives and better in one. Front 0 holds
the non-dominated programs, front 1 those that only front 0 dominates, and so on. Infinite errors
count as a constraint violation: every program with finite errors dominates them.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp.backend.array_ops import get_row, materialise_values, set_row
from jaxgp.backend.branching import map_programs
from jaxgp.backend.layouts import is_cpu_layout
from jaxgp.core.scoring import NO_SCORE, get_worst_errors, is_float


def select_survivors(errors: Array, sizes: Array, count: int) -> tuple[Array, Array]:
    """Return the indices and ranks of the best `count`, by front and then by crowding distance.

    The lower rank wins the crowded comparison, and equal ranks tie.
    """
    sizes = jnp.where(errors < get_worst_errors(errors), sizes, NO_SCORE)
    indices = jnp.arange(len(errors), dtype=jnp.int32)
    errors, sizes, indices = lax.sort((errors, sizes, indices), num_keys=2)
    fronts = _assign_fronts(errors, sizes)
    fronts, errors, sizes, indices = lax.sort((fronts, errors, sizes, indices))
    ranked = lax.sort((fronts, -_compute_crowding(fronts, errors, sizes), indices), num_keys=2)
    fronts, crowding, indices = (column[:count] for column in ranked)
    return indices, jnp.cumsum(_mark_changes(fronts) | _mark_changes(crowding), dtype=jnp.int32)


def _mark_changes(values: Array) -> Array:
    """Return a mask of the first of `values` and each that differs from its predecessor."""
    return jnp.append(True, values[1:] != values[:-1])


def _assign_fronts(errors: Array, sizes: Array) -> Array:
    """Return the front of each point, sorted by errors and size, in O(n log n) (Jensen 2003)."""
    count = len(errors)
    # A GPU thread has little local memory for the two index arrays.
    index_dtype = np.promote_types(np.min_scalar_type(count), np.uint16)

    def insert_points(last_members: Array, points: tuple[Array, Array]) -> tuple[Array, Array]:
        sizes, is_new = points

        # A point joins the first front whose last member, which is its smallest, is larger.
        def insert_point(index: Array, carry: tuple) -> tuple:
            last_members, fronts, previous_front, front_count = carry

            def bisect_fronts(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
                middle = sum(bounds) >> 1
                dominated = get_row(sizes, get_row(last_members, middle)) <= get_row(sizes, index)
                low, high = bounds
                return jnp.where(dominated, middle + 1, low), jnp.where(dominated, high, middle)

            # Equal points share a front.
            low = jnp.where(get_row(is_new, index), 0, previous_front)
            high = jnp.where(get_row(is_new, index), front_count, previous_front)
            bounds = lax.while_loop(lambda pair: pair[0] < pair[1], bisect_fronts, (low, high))
            front = materialise_values(bounds[0])
            front_count = jnp.maximum(front_count, front + 1)
            last_members = set_row(last_members, front, index)
            return last_members, set_row(fronts, index, front), front, front_count

        initial = last_members, jnp.zeros(count, index_dtype), jnp.int32(0), jnp.int32(0)
        return lax.fori_loop(jnp.int32(0), jnp.int32(count), insert_point, initial)[:2]

    points = sizes, _mark_changes(errors) | _mark_changes(sizes)
    scratch = jax.ShapeDtypeStruct((count,), index_dtype)
    return map_programs("fronts", insert_points, scratch, points, ()).astype(jnp.int32)


def _compute_crowding(fronts: Array, errors: Array, sizes: Array) -> Array:
    """Return the crowding distances of points that are sorted by front and then by errors."""
    indices = jnp.arange(len(fronts), dtype=jnp.int32)
    is_first = _mark_changes(fronts)
    is_last = jnp.roll(is_first, -1)
    first = lax.cummax(jnp.where(is_first, indices, 0))
    last = lax.cummin(jnp.where(is_last, indices, len(indices)), reverse=True)

    def compute_gap(low: Array, high: Array) -> Array:
        difference = high - low if is_float(low) else (high - low).astype(jnp.uint32)
        return jnp.where(high == low, 0, difference).astype(jnp.float32)

    # Distances are scaled by both ranges of their front, since devices round quotients differently.
    terms = (
        compute_gap(jnp.roll(errors, 1), jnp.roll(errors, -1))
        * compute_gap(sizes[last], sizes[first]),
        compute_gap(jnp.roll(sizes, -1), jnp.roll(sizes, 1))
        * compute_gap(errors[first], errors[last]),
    )
    # The products round identically on every device only if they are not fused with the sum.
    terms = materialise_values(terms) if is_cpu_layout() else lax.optimization_barrier(terms)
    distances = jnp.add(*terms)
    return jnp.where(is_first | is_last, jnp.inf, jnp.fmin(distances, np.finfo(np.float32).max))
