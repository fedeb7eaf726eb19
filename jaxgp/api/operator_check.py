"""Randomised testing of a user's crossover, mutation or selection."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgp import rng
from jaxgp.api.cells import build_cell
from jaxgp.backend.array_ops import ceil_div
from jaxgp.base.errors import InputError, require, require_choice, require_range
from jaxgp.core import genomes
from jaxgp.core.domain import get_domain
from jaxgp.core.genomes import Genome
from jaxgp.core.settings import import_object
from jaxgp.core.space import INVALID, TOO_DEEP, TOO_LARGE, Child, Space
from jaxgp.engine.cell import Cell
from jaxgp.engine.devices import choose_devices, use_devices
from jaxgp.methods.gp import operators
from jaxgp.methods.gp.selection import select_parents
from jaxgp.user_code.validation import translate_user_errors

KINDS_BY_PARAMETER = {"parents": "crossover", "genome": "mutation", "errors": "selection"}
MAX_TRIALS = 100_000
# Each round varies the children of the previous one, to reach sizes that initialisation does not.
ROUND_COUNT = 10
SELECTION_POPULATION = 50
SELECTION_CASE_COUNT = 8


def check_operator(
    operator: Callable | str,
    cell: Cell | None = None,
    *,
    kind: str | None = None,
    trials: int = 1000,
    seed: int = 0,
) -> dict[str, Any]:
    """Test a crossover, mutation or selection on random inputs.

    Args:
        operator: The function, or its `module:name`.
        cell: The cell whose space supplies the genomes. By default, Lang's circuits are used.
        kind: "crossover", "mutation" or "selection". By default, it is inferred from a parameter
            named `parents`, `genome` or `errors`.
        trials: The number of calls.
        seed: The random seed.

    Returns:
        `kind`, `trials`, and the fractions of children that are `changed`, `too_deep` and
        `too_large`. A selection has instead the fraction of the population that is `chosen`.

    Raises:
        InputError: If the operator fails or returns an invalid value. The message has an example.
    """
    function = import_object(operator, Path.cwd()) if isinstance(operator, str) else operator
    require(callable(function), f"an operator is a function or module:name, not {operator!r}")
    kind = kind or _infer_kind(function)
    require_choice("kind", kind, list(KINDS_BY_PARAMETER.values()))
    require_range("trials", trials, ROUND_COUNT, MAX_TRIALS)
    # Imports may draw random numbers, which `translate_user_errors` reports as a user error.
    cell = cell or build_cell(get_domain("circuits"), 150, "gp", {})
    space = cell.task.problems()[0].space
    with use_devices(choose_devices()[:1]), translate_user_errors():
        if kind == "selection":
            fractions = _check_selection(function, rng.key(seed), trials)
        else:
            fractions = _check_variation(function, kind, space, rng.key(seed), trials)
    summary = {name: float(fraction) for name, fraction in fractions.items()}
    return {"kind": kind, "trials": trials, **summary}


def _infer_kind(operator: Callable) -> str:
    for parameter in inspect.signature(operator).parameters:
        if parameter in KINDS_BY_PARAMETER:
            return KINDS_BY_PARAMETER[parameter]
    raise InputError("specify the operator's type: kind='crossover', 'mutation' or 'selection'")


def _check_selection(selection: Callable, key: rng.Key, trial_count: int) -> dict[str, Any]:
    def run_trial(key: rng.Key) -> tuple:
        # The errors of a population range from all equal to widely spread.
        spread = 1 << rng.below(key, 12)
        indices = jnp.arange(SELECTION_POPULATION)
        errors = 1 + rng.below(key, spread, 1 + indices)
        # Each individual's errors are partitioned at random among its cases.
        cut_keys = rng.split(rng.fold(key, 1), SELECTION_CASE_COUNT - 1)
        cuts = jnp.sort(rng.below(cut_keys, errors[:, None] + 1, indices[:, None]))
        inputs = {
            "cases": jnp.diff(cuts, prepend=0, append=errors[:, None]),
            "sizes": 1 + rng.below(rng.fold(key, 2), spread, indices),
        }
        parents = select_parents(selection, rng.fold(key, 0), errors, len(errors), **inputs)
        return errors, parents

    errors, parents = jax.device_get(jax.jit(jax.vmap(run_trial))(rng.split(key, trial_count)))
    is_out_of_range = (parents < 0) | (parents >= SELECTION_POPULATION)
    if is_out_of_range.any():
        trial, index = np.argwhere(is_out_of_range)[0]
        raise InputError(
            f"the selection {operators.get_operator_name(selection)} returned the index "
            f"{parents[trial, index]} for these {SELECTION_POPULATION} errors: "
            f"{errors[trial].tolist()}"
        )
    return {"chosen": np.mean([len(set(row)) for row in parents]) / SELECTION_POPULATION}


def _check_variation(
    operator: Callable, kind: str, space: Space, key: rng.Key, trial_count: int
) -> dict[str, Any]:
    is_crossover = kind == "crossover"
    name = operators.get_operator_name(operator)

    @jax.jit
    @jax.vmap
    def run_trials(key: rng.Key, parents: Genome) -> tuple[Genome, Child]:
        inputs = parents if is_crossover else genomes.take_genomes(parents, 0)
        output = operator(key, space, inputs)
        raw = output.genome if isinstance(output, Child) else output
        raw = genomes.cast_like_parents(inputs, raw, name, is_crossover)
        child = space.judged(output, inputs, name, is_crossover)
        if not is_crossover:
            raw, child = genomes.take_genomes((raw, child), None)
        verdict = jnp.where(jax.vmap(space.is_valid)(raw), child.verdict, INVALID)
        return raw, child._replace(verdict=verdict)

    lane_count = ceil_div(trial_count, ROUND_COUNT)
    parent_count = 2 if is_crossover else 1
    # The offset of one pairs the children of different trials in the next round.
    parent_indices = np.arange(lane_count * parent_count).reshape(lane_count, -1) - 1
    pool = jax.device_get(jax.jit(jax.vmap(space.draw))(rng.split(key, parent_indices.size)))
    is_changed: list[bool] = []
    verdicts = []
    for round_index in range(ROUND_COUNT):
        keys = rng.split(rng.fold(key, round_index, 1), lane_count)
        raw, child = jax.device_get(run_trials(keys, genomes.take_genomes(pool, parent_indices)))
        if (child.verdict == INVALID).any():
            lane, child_index = np.argwhere(child.verdict == INVALID)[0]
            example = jax.tree.map(_strip_padding, genomes.take_genomes(raw, (lane, child_index)))
            parent_texts = " and ".join(
                str(space.to_text(genomes.take_genomes(pool, index)))
                for index in parent_indices[lane]
            )
            raise InputError(
                f"the {kind} {name} made a program that is not valid, {example}, from "
                f"{parent_texts}"
            )
        packed_parents = genomes.pack_genomes(genomes.take_genomes(pool, parent_indices.ravel()))
        pool = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), child.genome)
        is_changed += map(bytes.__ne__, packed_parents, genomes.pack_genomes(pool))
        verdicts.append(child.verdict)
    return {
        "changed": np.mean(is_changed),
        "too_deep": np.mean(np.equal(verdicts, TOO_DEEP)),
        "too_large": np.mean(np.equal(verdicts, TOO_LARGE)),
    }


def _strip_padding(array: np.ndarray) -> list:
    return np.trim_zeros(np.atleast_1d(array), "b").tolist()
