"""Samples uniform random ants and counts them by size and by food eaten."""

from typing import Any

import jax

from jaxgp import rng
from jaxgp.ants import scoring
from jaxgp.ants.controllers import AntSpace
from jaxgp.ants.linear import MAX_INSTRUCTIONS
from jaxgp.ants.notes import format_trail_notes
from jaxgp.ants.problem import AntTask
from jaxgp.ants.settings import build_linear_space, load_trail_with_rules
from jaxgp.ants.tree_programs import AntTreeSpace, ant_language
from jaxgp.api.results import is_resuming
from jaxgp.base.errors import require, require_choice
from jaxgp.core.settings import Settings
from jaxgp.engine.cell import serialise_settings
from jaxgp.sampling.api import (
    DrawFunction,
    SizeCounts,
    consume_sampling_options,
    count_samples_by_size,
    make_tree_stream,
    parse_sizes,
)
from jaxgp.sampling.counter import SampleStream
from jaxgp.trees.generation import MAX_UNIFORM_SIZE, UniformSampler

_LANES = 256


def sample_ants(
    trail: Any, sizes: Any, samples: float | None = None, *, seed: int = 0, **settings: Any
) -> SizeCounts:
    """Sample random ants of each size and count them by the food that they eat.

    Args:
        trail: A trail name, file or `Trail`.
        sizes: The program sizes: instructions for linear ants, or nodes for trees.
        samples: The number of programs of each size.
        seed: The random seed.
        **settings: `representation` ("linear" or "tree") and its settings, the trail's rules, and
            execution options. `exhaustive=True` enumerates every tree of each size.

    Returns:
        The counts for each size.

    Raises:
        InputError: If a size or a setting is invalid.
    """
    options = Settings(settings)
    trail = load_trail_with_rules(trail, options)
    execution = consume_sampling_options(options)
    exhaustive = options.consume_setting("exhaustive", False)
    programs = None
    representation = options.consume_setting("representation", "tree" if exhaustive else "linear")
    require_choice("representation", representation, ("linear", "tree"))
    space: AntSpace
    draw: DrawFunction
    if representation == "linear":
        require(not exhaustive, "exhaustive is for tree ants: give representation tree")
        sizes = parse_sizes(sizes, 1, MAX_INSTRUCTIONS)
        space = build_linear_space(options, max(sizes), uses_pages=is_resuming(execution.out))
        draw = jax.vmap(space.draw_with_size, (0, None))
    else:
        sizes = parse_sizes(sizes, 1, MAX_UNIFORM_SIZE)
        language = ant_language(options.consume_setting("progn3", trail.rules.torus, bool))
        sampler = UniformSampler(language, max(sizes), count_leaves=True)
        draw, programs = make_tree_stream(sampler, sizes, exhaustive, "nodes")
        space = AntTreeSpace(language, "ramped", max_size=sampler.width)
    options.reject_unused(f"sampling {representation} ants")
    task = AntTask(trail, space)

    def count_food(keys: rng.Key, size: Any) -> Any:
        return scoring.score(task.world, space, draw(keys, size)).food.sum(axis=-1)

    stream = SampleStream(
        count_food, trail.food + 1, _LANES, serialise_settings(task.describe()), programs
    )
    labels = ("instructions" if representation == "linear" else "nodes", "food")
    notes = format_trail_notes([(trail.name, trail.rules)])
    return count_samples_by_size(
        stream, sizes, samples, seed, execution, labels, draw, space.to_text, notes
    )
