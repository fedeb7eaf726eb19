"""Sampling studies: uniform random programs, or all programs, counted by size and fitness."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgp import rng, stats
from jaxgp.base.errors import require, require_range
from jaxgp.core.settings import Settings, reject_inactive_settings
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.io.ranges import parse_range
from jaxgp.report.document import Document
from jaxgp.sampling.counter import (
    MAX_SAMPLES,
    Counts,
    SampleStream,
    count_samples,
    derive_sample_key,
)
from jaxgp.sampling.report import build_sizes_document
from jaxgp.trees.enumeration import unrank_trees
from jaxgp.trees.generation import UniformSampler, draw_uniform

DEFAULT_SAMPLES = 1_000_000

# Maps keys and a size to programs.
type DrawFunction = Callable[[rng.Key, Any], Any]


class ExampleLookup:
    """Regenerates a sample: `lookup[size, index]` is the text of its program."""

    def __init__(
        self, draw: DrawFunction, to_text: Callable[[np.ndarray], str], seed: int | None
    ) -> None:
        self._draw = jax.jit(draw)
        self._to_text = to_text
        self._seed = seed

    def __getitem__(self, sample: tuple[int, int]) -> str:
        size, index = sample
        programs = self._draw(derive_sample_key(self._seed, size, [index]), size)
        return self._to_text(np.asarray(programs)[0])


@dataclass(frozen=True)
class SizeCounts:
    """Counts of uniform random programs by size and fitness.

    Attributes:
        problem: The problem's name.
        unit: The unit of size, such as "gates".
        measure: The unit of fitness, such as "food".
        perfect: The fitness of a solution.
        found: The histogram of fitness for each size.
        device: The devices that did the counting.
        examples: The text of any sample.
        notes: Notes on the problem.
        exhaustive: Whether the samples are all the programs of each size, which may be none.
    """

    problem: str
    unit: str
    measure: str
    perfect: int
    found: list[Counts]
    device: str
    examples: ExampleLookup
    notes: list[str]
    exhaustive: bool = False

    def estimate_cost(self, histogram: Counts) -> stats.Estimate:
        """Estimate the number of programs per solution.

        Args:
            histogram: An element of `found`.

        Returns:
            The estimate. If the counts are exhaustive, its interval has zero width.
        """
        solution_count = histogram.counts.get(self.perfect, 0)
        if not self.exhaustive:
            return stats.candidates_per_hit(histogram.samples, solution_count)
        cost = histogram.samples / solution_count if solution_count else math.inf
        return stats.Estimate(cost, cost, cost)

    @cached_property
    def sizes(self) -> list[dict[str, Any]]:
        """JSON data for each size: the counts by fitness, the solutions, and the best sample."""
        return [self._summarise_size(histogram) for histogram in self.found]

    def _summarise_size(self, histogram: Counts) -> dict[str, Any]:
        best = max(histogram.counts, default=None)
        example = None if best is None else self.examples[histogram.size, histogram.first[best]]
        return {
            "size": histogram.size,
            "samples": histogram.samples,
            "counts": {str(fitness): count for fitness, count in histogram.counts.items()},
            "solutions": histogram.counts.get(self.perfect, 0),
            "candidates_per_solution": self.estimate_cost(histogram).as_dict(),
            "best_fitness": best,
            "example": example,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Return the state with `sizes` computed and without `examples`, which is unpicklable."""
        return vars(self) | {"sizes": self.sizes, "examples": None}

    def as_dict(self) -> dict[str, Any]:
        """Convert the counts to JSON data.

        Returns:
            `sizes`, and every attribute except `found` and `examples`.
        """
        names = ("device", "problem", "unit", "measure", "perfect", "exhaustive", "sizes", "notes")
        return {name: getattr(self, name) for name in names}


def consume_sampling_options(settings: Settings) -> ExecutionOptions:
    """Build `ExecutionOptions` from `settings`, rejecting `batch`, `memory` and `history`."""
    inactive_names = [name for name in ("batch", "memory", "history") if name in settings]
    reason = "sampling makes no runs, and its memory is small and fixed"
    reject_inactive_settings(dict.fromkeys(inactive_names, reason))
    return settings.construct_instance(ExecutionOptions)


def save_sampling_report(
    execution: ExecutionOptions, build_document: Callable[[], Document]
) -> None:
    """Save the report from `build_document()` in `execution.out`, unless that is unset."""
    if execution.out:
        from jaxgp.report.saving import save

        save(build_document(), Path(execution.out))


def make_tree_stream(
    sampler: UniformSampler, sizes: Sequence[int], exhaustive: bool, unit: str
) -> tuple[DrawFunction, dict[int, int] | None]:
    """Return the function that generates trees, and if `exhaustive` the count of each size."""
    program_counts = {size: sampler.count_trees(size) for size in sizes}
    allows_empty_sizes = exhaustive and any(program_counts.values())
    for size, count in program_counts.items():
        require(count or allows_empty_sizes, f"no tree of these functions has {size} {unit}")
        require(
            count <= MAX_SAMPLES or not exhaustive,
            f"there are {Decimal(count):.1e} trees of {size} {unit}, and exhaustive takes at most "
            f"{MAX_SAMPLES:.0e} of a size: sample them instead",
        )
    if exhaustive:
        return partial(unrank_trees, sampler), program_counts
    return partial(draw_uniform, sampler, width=sampler.width), None


def count_samples_by_size(
    stream: SampleStream,
    sizes: Sequence[int],
    samples: float | None,
    seed: int,
    execution: ExecutionOptions,
    units: tuple[str, str],
    draw: DrawFunction,
    to_text: Callable[[np.ndarray], str],
    notes: list[str],
) -> SizeCounts:
    """Count the programs of `stream` by size and fitness, and store the report if requested.

    Args:
        stream: The source of programs, whose outcomes are fitnesses.
        sizes: The program sizes.
        samples: The number of samples of each size, or None for the default.
        seed: The random seed.
        execution: The execution options.
        units: The unit of size and the unit of fitness.
        draw: The function that generates the programs of `stream`, for the examples.
        to_text: The function that formats a program.
        notes: Notes on the problem.
    """
    exhaustive = stream.program_counts is not None
    if exhaustive:
        is_given = {"samples": samples is not None, "seed": seed != 0}
        reason = "exhaustive makes every program once"
        reject_inactive_settings({name: reason for name in is_given if is_given[name]})
    if samples is None:
        samples = max(stream.program_counts.values()) if stream.program_counts else DEFAULT_SAMPLES
    examples = ExampleLookup(draw, to_text, None if exhaustive else seed)

    def build_result(histograms: list[Counts], device: str) -> SizeCounts:
        name = stream.settings["name"]
        perfect = stream.outcome_count - 1
        result = SizeCounts(name, *units, perfect, histograms, device, examples, notes, exhaustive)
        save_sampling_report(execution, lambda: build_sizes_document(result))
        return result

    return count_samples(stream, sizes, coerce_integer(samples), seed, execution, build_result)


def coerce_integer(value: Any) -> Any:
    """Convert `value` to an int if it is an integral float, such as 1e6, or else return it."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parse_sizes(sizes: Any, min_size: int, max_size: int) -> list[int]:
    """Return sorted distinct sizes from a number, a sequence, or a string such as "5,10-12"."""
    if isinstance(sizes, str):
        tokens = re.findall(r"[^\s,;]+", sizes)
        sizes = []
        for token in tokens:
            size_range = parse_range(token)
            require(size_range, f"sizes must be like 5,10,20 or 1-9, not {token!r}")
            # A longer prefix would only use memory: this one already includes an invalid size.
            sizes.extend(size_range[: max_size + 2])
    sizes = list(sizes) if np.iterable(sizes) else [sizes]
    require(sizes, "give at least one size")
    for size in sizes:
        require_range("a size", size, min_size, max_size)
    return sorted(set(map(int, sizes)))
