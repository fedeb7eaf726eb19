"""Parent selection. User-defined selections have the same signature.

A selection is `(key, errors, count) -> indices`. It may also declare the parameters `cases` and
`sizes`, to receive each individual's errors by case and size.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import gather_rows, materialise_values, run_while_loop
from jaxgp.backend.batching import map_lanes
from jaxgp.backend.cuda.launcher import wrap_gpu_kernel
from jaxgp.core.scoring import NO_SCORE, is_float
from jaxgp.core.validation import check_array
from jaxgp.methods.gp.operators import get_operator_name

OPTIONAL_INPUTS = ("cases", "sizes")

type Sampler = Callable[[rng.Key], Array]


class _IndependentSelection:
    """A selection that draws each index from a separate key, so any subset can be drawn alone."""

    # Takes the errors and any `OPTIONAL_INPUTS`, and returns a function from keys to indices.
    create_sampler: Callable[..., Sampler]

    def __call__(self, key: rng.Key, errors: Array, count: int, **inputs: Array) -> Array:
        return self.create_sampler(errors, **inputs)(rng.split(key, count))


@dataclass(frozen=True)
class Proportional(_IndependentSelection):
    """Selection in proportion to 1 / (1 + errors), which rejection sampling makes exact.

    If some errors are negative, all are first shifted so that the minimum is 0.
    """

    def create_sampler(self, errors: Array) -> Sampler:
        def sample_by_rejection(_: None, lanes: tuple[rng.Key, Array, Array]) -> Array:
            keys, errors, min_errors = lanes
            run_count, population_size = errors.shape
            offsets = jnp.arange(run_count, dtype=jnp.int32)[:, None] * population_size

            def try_proposal(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                attempt, selected = carry
                proposal = materialise_values(rng.below(keys, population_size, 2 * attempt))
                # Lanes that are done all read the same element, which avoids cache misses.
                proposal_errors = gather_rows(
                    errors.reshape(-1), materialise_values(offsets + proposal * (selected < 0))
                )
                is_accepted = _accept_sample(
                    keys, 2 * attempt + 1, materialise_values(proposal_errors), min_errors[:, None]
                )
                return attempt + 1, jnp.where((selected < 0) & is_accepted, proposal, selected)

            initial = (jnp.int32(0), jnp.full(keys.low.shape, -1, jnp.int32))
            return run_while_loop(lambda carry: carry[1] < 0, try_proposal, initial, stride=2)[1]

        min_errors = errors.min()

        def draw_indices(keys: rng.Key) -> Array:
            lanes = (keys, errors, min_errors)
            return map_lanes(
                "select", sample_by_rejection, (), lanes, (), 1, rounding=is_float(errors)
            )

        return draw_indices


def _accept_sample(keys: rng.Key, index: Array, errors: Array, min_errors: Array) -> Array:
    """Return true with probability (1 + min_errors) / (1 + errors), and always at the minimum."""
    errors = errors - jnp.minimum(min_errors, 0)
    min_errors = jnp.maximum(min_errors, 0)
    if is_float(errors):
        return ~(errors > min_errors) | rng.chance(keys, (1 + min_errors) / (1 + errors), index)
    # Differences of 2**31 or more are clamped to just below that.
    bound = jnp.minimum(errors.astype(jnp.uint32), NO_SCORE - 1) + 1
    return rng.below(keys, bound, index) <= min_errors


@dataclass(frozen=True)
class Tournament(_IndependentSelection):
    """Selection of the best of `size` individuals drawn with replacement. The first wins a tie."""

    size: int = 7

    def create_sampler(self, errors: Array) -> Sampler:
        def run_tournament(key: rng.Key) -> Array:
            def update_winner(round_index: Array, winner: Array) -> Array:
                entrant = rng.below(key, len(errors), round_index)
                is_better = gather_rows(errors, entrant) < gather_rows(errors, winner)
                return jnp.where(is_better, entrant, winner)

            return jax.lax.fori_loop(1, self.size, update_winner, rng.below(key, len(errors)))

        return lambda keys: jax.vmap(wrap_gpu_kernel("select", run_tournament))(keys)


@dataclass(frozen=True)
class DoubleTournament(_IndependentSelection):
    """The double tournament of Luke and Panait (2002).

    Of the winners of two tournaments, the smaller is selected with probability
    `parsimony_size` / 2.
    """

    size: int = 7
    parsimony_size: float = 1.4

    def create_sampler(self, errors: Array, sizes: Array) -> Sampler:
        def draw_indices(keys: rng.Key) -> Array:
            draw_winners = Tournament(self.size).create_sampler(errors)
            first, second = (draw_winners(rng.fold(keys, index)) for index in (0, 1))
            smaller_wins = rng.chance(keys, 0.5 * self.parsimony_size)
            is_second_smaller = gather_rows(sizes, second) < gather_rows(sizes, first)
            return jnp.where(is_second_smaller == smaller_wins, second, first)

        return draw_indices


def get_requested_inputs(selection: Callable) -> list[str]:
    """Return the `OPTIONAL_INPUTS` that `selection` declares without a default other than None."""
    if isinstance(selection, _IndependentSelection):
        parameters = list(inspect.signature(selection.create_sampler).parameters.values())[1:]
    else:
        parameters = list(inspect.signature(selection).parameters.values())[3:]
    return [
        parameter.name
        for parameter in parameters
        if parameter.name in OPTIONAL_INPUTS
        and (parameter.default is None or parameter.default is parameter.empty)
    ]


def select_parents(
    selection: Callable, key: rng.Key, errors: Array, count: int, **inputs: Any
) -> Array:
    """Call `selection` with the `inputs` that it requests, and check the indices' shape."""
    indices = jnp.asarray(selection(key, errors, count, **_filter_inputs(selection, inputs)))
    name = get_operator_name(selection)
    message = f"the selection {name} must return `count` indices, int32[{count}]"
    check_array(indices, message, (count,), int)
    return indices


def create_lazy_selector(
    selection: Callable, key: rng.Key, errors: Array, count: int, **inputs: Any
) -> Callable[[Array], Array]:
    """Return a map from positions to parent indices, drawn on demand if `selection` allows it."""
    if isinstance(selection, _IndependentSelection):
        draw_indices = selection.create_sampler(errors, **_filter_inputs(selection, inputs))
        return lambda positions: draw_indices(rng.fold(key, positions))
    return partial(gather_rows, select_parents(selection, key, errors, count, **inputs))


def _filter_inputs(selection: Callable, inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: inputs[name] for name in get_requested_inputs(selection)}
