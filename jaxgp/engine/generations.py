"""Statistics by generation, which an observed run logs in its slot at every step."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32

from jaxgp import rng
from jaxgp.backend.array_ops import fuse_cpu_kernel
from jaxgp.backend.batching import merge_lanes
from jaxgp.backend.layouts import is_cpu_layout
from jaxgp.base.errors import require
from jaxgp.core import partition
from jaxgp.core.behaviour import mark_first_occurrences
from jaxgp.core.method import Individuals, Method, SupportsBehaviours
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import is_float, score_genomes, sum_pairwise
from jaxgp.core.tally import Tally
from jaxgp.core.validation import check_array

# Every generation below 2**_EXACT_BITS is logged, and then half that many in each doubling.
_EXACT_BITS = 10
_KEY_COLUMNS = ("cell", "run", "output", "generation", "evaluations")

type Log = Int32[Array, "rows words"]
Measure = Callable[[Any, Individuals], Any]


class Mean(NamedTuple):
    """A sum and a count, which the host divides in float64."""

    total: Any
    value_count: Any

    @classmethod
    def from_values(cls, values: Array) -> "Mean":
        """Return the sum and the count of the finite elements of `values`."""
        is_finite = jnp.isfinite(values)
        count = is_finite.sum(dtype=jnp.int32) if is_float(values) else jnp.int32(len(values))
        return cls(sum_pairwise(jnp.where(is_finite, values, 0).astype(jnp.float32)), count)


@dataclass(frozen=True)
class Observer:
    """Logs statistics in `row_count` rows. A later generation overwrites one in the same row."""

    row_count: int
    measures: tuple[tuple[str, Measure], ...] = ()

    @classmethod
    def from_generation_count(
        cls, generations: int, measures: tuple[tuple[str, Measure], ...]
    ) -> "Observer":
        """Return an observer for `generations`, with a power-of-two `row_count` to reuse code."""
        last_row = _get_log_row(generations, max(0, generations.bit_length() - _EXACT_BITS))
        return cls(1 << (last_row + last_row // 4).bit_length(), measures)

    def compute_statistics(
        self, problem: Problem, population: Individuals
    ) -> OrderedDict[str, Any]:
        """Return the built-in statistics and the user's measures, by column name."""
        errors, behaviours = population.errors, population.behaviours
        if behaviours is None:
            behaviours = score_genomes(problem, population.genomes, observed=True).behaviour
        is_distinct = mark_first_occurrences(behaviours.digest)
        inputs = errors, behaviours.size, behaviours.depth, is_distinct
        if is_cpu_layout():
            kernel = fuse_cpu_kernel(lambda _, lanes: jax.vmap(_summarise_population)(*lanes))
            statistics = merge_lanes("statistics", kernel, (), inputs, ())
        else:
            statistics = _summarise_population(*inputs)
        for name, measure in self.measures:
            require(
                name.isidentifier() and name not in (*_KEY_COLUMNS, *statistics),
                f"a measure cannot be named {name!r}: pass measures as a dict with other names",
            )
            value = measure(problem, Individuals(population.genomes, errors))
            message = f"the measure {name} must return one number, or one for each individual"
            check_array(value, message, None, bool, int, float)
            require(jnp.shape(value) in ((), errors.shape), f"{message}, not {jnp.shape(value)}")
            value = jnp.asarray(value)
            statistics[name] = Mean.from_values(value) if value.ndim else value
        return jax.tree.map(
            lambda x: x.astype(jnp.float32 if is_float(x) else jnp.int32), statistics
        )

    def update_log(
        self, log: Log | None, step: Array, tally: Tally, statistics: Any, mask: Any = True
    ) -> Log:
        """Write a row of `step + 1`, the evaluations and the statistics' bits, if `mask` is set."""
        words = [value.view(jnp.int32) for value in jax.tree.leaves(statistics)]
        row = jnp.stack([step + 1, tally.evaluations, *words])
        log = jnp.zeros((self.row_count, len(row)), jnp.int32) if log is None else log
        index = _get_log_row(step, jnp.maximum(32 - lax.clz(step) - _EXACT_BITS, 0))
        index = jnp.where(mask, jnp.minimum(index, self.row_count - 1), self.row_count)
        return log.at[index].set(row, mode="drop")


def _summarise_population(
    errors: Array, sizes: Array, depths: Array | None, is_distinct: Array
) -> OrderedDict:
    best_index = lax.argmin(errors, 0, jnp.int32)
    statistics = OrderedDict[str, Any]()
    for name, values in (("errors", errors), ("size", sizes), ("depth", depths)):
        if values is not None:
            statistics[f"mean_{name}"] = Mean.from_values(values)
            statistics[f"best_{name}"] = values[best_index]
    statistics["distinct"] = is_distinct.sum(dtype=jnp.int32)
    return statistics


def _get_log_row(generation: Any, doublings: Any) -> Any:
    return (generation >> doublings) + (doublings << _EXACT_BITS - 1)


def create_observed_tally(problem: Problem, method: Method, budget: Any) -> Tally:
    """Return an empty tally, which requests behaviours from scoring if `method` keeps them."""
    keeps_behaviours = isinstance(method, SupportsBehaviours) and method.keeps_behaviours
    return Tally.start(problem, budget)._replace(watcher=() if keeps_behaviours else None)


def trace_statistic_shapes(observer: Observer, problem: Problem, method: Method) -> Any:
    """Return the shapes of the statistics, or None if `method` has no generations."""
    return _trace_shapes(
        observer, partition.split_static(problem, []), partition.split_static(method, [])
    )


@lru_cache(maxsize=32)
def _trace_shapes(observer: Observer, *skeletons: Any) -> Any:
    def compute_initial_statistics(key: Any) -> Any:
        problem, method = (partition.fill_with_zeros(skeleton) for skeleton in skeletons)
        tally = create_observed_tally(problem, method, key.low)
        population = method.individuals(method.init(problem, key, tally)[0])
        return population and observer.compute_statistics(problem, population)

    return jax.eval_shape(compute_initial_statistics, rng.key(0))


def get_column_types(shapes: Any) -> dict[str, str]:
    """Return "int" or "float" for each column of a table of statistics with these shapes."""
    floats = {name for name, shape in shapes.items() if isinstance(shape, Mean) or is_float(shape)}
    return {name: "float" if name in floats else "int" for name in (*_KEY_COLUMNS[1:], *shapes)}


def decode_logs(logs: np.ndarray, shapes: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the log index of each used row in `logs`, and those rows as named columns."""
    log_indices, row_indices = np.nonzero(logs[:, :, 0])
    steps, evaluations, *words = logs[log_indices, row_indices].T
    leaves, structure = jax.tree.flatten(shapes)
    values = (bits.view(leaf.dtype) for bits, leaf in zip(words, leaves, strict=True))
    columns = {"generation": steps - 1, "evaluations": evaluations}
    with np.errstate(invalid="ignore"):
        for name, value in jax.tree.unflatten(structure, values).items():
            is_mean = isinstance(value, Mean)
            columns[name] = value.total.astype(float) / value.value_count if is_mean else value
    return log_indices, columns
