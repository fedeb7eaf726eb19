"""Samples uniform random circuits and counts them by the function that they compute."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgp import rng, stats
from jaxgp.backend.batching import map_lanes
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.backend.stack import MAX_SHIFTED_HEIGHT, create_stack
from jaxgp.base.errors import require, require_range
from jaxgp.circuits.domain import load_table_and_logic, take_gate_set
from jaxgp.circuits.exact import exact_distribution, smallest_formulas
from jaxgp.circuits.gates import format_gates
from jaxgp.circuits.problem import describe_table
from jaxgp.circuits.scoring import (
    Logic,
    evaluate_node,
    evaluate_single_word,
    get_outputs,
    node_values,
    score,
)
from jaxgp.core.settings import Settings
from jaxgp.engine.cell import serialise_settings
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.report.document import Block, Code, Document, Heading, Picture, Table, Text
from jaxgp.sampling.api import (
    DEFAULT_SAMPLES,
    ExampleLookup,
    SizeCounts,
    coerce_integer,
    consume_sampling_options,
    count_samples_by_size,
    make_tree_stream,
    parse_sizes,
    save_sampling_report,
)
from jaxgp.sampling.counter import Counts, SampleStream, count_samples
from jaxgp.trees import postfix
from jaxgp.trees.columns import PerLane
from jaxgp.trees.generation import MAX_UNIFORM_SIZE, UniformSampler, draw, draw_uniform
from jaxgp.trees.serialisation import to_text
from jaxgp.trees.space import TreeSpace

RULES = 256
_LANES = 4096
_RULES_CAPTION = (
    "Each point is one of the 256 rules: its share of the samples against its exact probability. "
    "Rules that were never drawn are left out."
)


@dataclass(frozen=True)
class RuleCounts:
    """How often uniform random circuits computed each function of three inputs.

    Attributes:
        logic: The gate set.
        found: The sampler's raw counts.
        device: The device that drew the samples.
        examples: The S-expression of each recorded sample, generated on demand.
    """

    logic: Logic
    found: Counts
    device: str
    examples: ExampleLookup

    @property
    def samples(self) -> int:
        """The number of circuits drawn."""
        return self.found.samples

    @property
    def counts(self) -> list[int]:
        """The number of circuits that computed each rule."""
        return [self.found.counts.get(rule, 0) for rule in range(RULES)]

    @cached_property
    def exact(self) -> list[float]:
        """The exact probability of each rule."""
        return exact_distribution(self.logic, self.found.size).tolist()

    def example(self, rule: int) -> str | None:
        """Return the first sampled circuit that computes a rule.

        Args:
            rule: A rule number from 0 to 255.

        Returns:
            Its S-expression, or None if no sample computed `rule`.
        """
        first = self.found.first.get(rule)
        return None if first is None else self.examples[self.found.size, first]

    def __getstate__(self) -> dict[str, Any]:
        """Generate the examples before pickling, because compiled code cannot be pickled."""
        samples = [(self.found.size, first) for first in self.found.first.values()]
        return vars(self) | {"examples": {sample: self.examples[sample] for sample in samples}}

    def as_dict(self) -> dict[str, Any]:
        """Convert the counts to JSON-compatible data.

        Returns:
            A dictionary whose `counts`, `exact`, `examples` and `smallest` are indexed by rule.
        """
        smallest = smallest_formulas(self.logic)
        return {
            "device": self.device,
            "samples": self.samples,
            "gates": self.found.size,
            "counts": self.counts,
            "exact": self.exact,
            "examples": [self.example(rule) for rule in range(RULES)],
            "smallest": [smallest.get(rule, (None, None))[1] for rule in range(RULES)],
        }


def sample_circuits(
    samples: float = DEFAULT_SAMPLES,
    gates: int = TreeSpace.gates,
    *,
    seed: int = 0,
    **settings: Any,
) -> RuleCounts:
    """Run random generate-and-test (RGAT) on all 256 three-input functions at once.

    Args:
        samples: The number of circuits to draw.
        gates: The number of gates in each circuit.
        seed: The random seed.
        **settings: `gate_set` and execution options.

    Returns:
        The count and the exact probability of each rule.

    Raises:
        InputError: If an argument or a setting is invalid.
    """
    options = Settings(settings)
    require(
        not options.consume_setting("exhaustive", False),
        "exhaustive needs a target and sizes; the counts by rule already include exact values",
    )
    logic = Logic(3, take_gate_set(options))
    execution = consume_sampling_options(options)
    options.reject_unused("sampling circuits")
    return count_circuits(samples, gates, seed, execution, logic, report=True)


def count_circuits(
    samples: float,
    gates: int,
    seed: int,
    execution: ExecutionOptions,
    logic: Logic = Logic(),  # noqa: B008
    report: bool = False,
) -> RuleCounts:
    """Count `samples` random circuits of `gates` gates by rule, and save a page if `report`."""
    require_range("gates", gates, 0, MAX_UNIFORM_SIZE)
    sampler = UniformSampler(logic.language, gates)
    draw = partial(draw_uniform, sampler, width=sampler.width)
    examples = ExampleLookup(draw, partial(to_text, logic.language), seed)

    def build_result(counts: list[Counts], device: str) -> RuleCounts:
        rule_counts = RuleCounts(logic, counts[0], device, examples)
        if report:
            save_sampling_report(execution, lambda: build_rules_document(rule_counts, []))
        return rule_counts

    settings = {"gate_set": format_gates(logic.gates)}
    stream = SampleStream(lambda keys, _: sample_rules(logic, keys, gates), RULES, _LANES, settings)
    return count_samples(stream, [gates], coerce_integer(samples), seed, execution, build_result)


def sample_sizes(
    target: Any, sizes: Any, samples: float | None = None, *, seed: int = 0, **settings: Any
) -> SizeCounts:
    """Sample random circuits of each size and count them by the number of correct rows.

    Args:
        target: A target with one output, in any form that `jaxgp.table` accepts.
        sizes: The numbers of gates.
        samples: The number of circuits of each size.
        seed: The random seed.
        **settings: `gate_set`, `inputs`, `outputs` and execution options. `exhaustive=True`
            enumerates every circuit of each size.

    Returns:
        The counts for each size.

    Raises:
        InputError: If the target has several outputs, or a size or a setting is invalid.
    """
    options = Settings(settings)
    exhaustive = options.consume_setting("exhaustive", False)
    table, logic = load_table_and_logic(target, options)
    execution = consume_sampling_options(options)
    options.reject_unused("sampling circuits")
    require(table.outputs == 1, f"{table.name} has {table.outputs} outputs: pick one with outputs")
    sizes = parse_sizes(sizes, 0, MAX_UNIFORM_SIZE)
    sampler = UniformSampler(logic.language, max(sizes))
    care_row_count = int(np.bitwise_count(table.care).sum())
    draw, programs = make_tree_stream(sampler, sizes, exhaustive, "gates")

    def count_correct_rows(keys: rng.Key, size: Any) -> Any:
        return care_row_count - score(logic, draw(keys, size), table.on[0], table.care[0])

    lanes = max(1, _LANES // table.on.size)
    stream = SampleStream(
        count_correct_rows,
        care_row_count + 1,
        lanes,
        serialise_settings(describe_table(table, logic)),
        programs,
    )
    labels = ("gates", "rows right")
    format_tree = partial(to_text, logic.language)
    return count_samples_by_size(
        stream, sizes, samples, seed, execution, labels, draw, format_tree, [*table.notes]
    )


def build_rules_document(rule_counts: RuleCounts, show: list[int]) -> Document:
    """Build a report with the counts of all 256 rules, and circuits for the rules in `show`."""
    smallest = smallest_formulas(rule_counts.logic)
    rows = [
        (
            rule,
            hits,
            stats.candidates_per_hit(rule_counts.samples, hits),
            round(1 / exact, 2) if exact else None,
            smallest.get(rule, (None,))[0],
        )
        for rule, (hits, exact) in enumerate(
            zip(rule_counts.counts, rule_counts.exact, strict=True)
        )
    ]
    header = ("rule", "hits", "circuits a hit (95%)", "exact", "fewest gates")
    blocks: list[Block] = [
        Text(f"Gates: {format_gates(rule_counts.logic.gates)}. Device: {rule_counts.device}."),
        Table("Hits by rule", header, rows, "counts"),
        Picture("counts", _RULES_CAPTION, lambda: _plot_rule_frequencies(rule_counts)),
    ]
    for rule in show:
        first = rule_counts.example(rule)
        smallest_text = smallest.get(rule, (0, "none"))[1]
        blocks += [
            Heading(f"Rule {rule}"),
            Code(f"first hit: {first or 'none'}\nsmallest: {smallest_text}"),
        ]
    return Document(
        f"{rule_counts.samples:,} random circuits of {rule_counts.found.size} gates", blocks
    )


def _plot_rule_frequencies(rule_counts: RuleCounts) -> Any:
    from jaxgp.report.figures import new_figure

    figure, axes = new_figure()
    counts = np.array(rule_counts.counts)
    exact = np.array(rule_counts.exact)[counts > 0]
    axes.loglog(exact, counts[counts > 0] / rule_counts.samples, "o", markersize=3, label="a rule")
    axes.loglog(np.sort(exact), np.sort(exact), color="grey", linewidth=0.8, label="equal")
    axes.set(xlabel="exact probability", ylabel="share of the samples")
    axes.legend()
    return figure


def sample_rules(logic: Logic, keys: rng.Key, gates: int) -> PerLane:
    """Compute the rule of the circuit that `trees.draw` gives for each key, without storing it."""
    sampler = UniformSampler(logic.language, gates)
    height = logic.language.compute_stack_height(sampler.width)
    if height > MAX_SHIFTED_HEIGHT and not is_thread_layout():
        trees = draw(logic.language, keys, gates)
        roots = postfix.size(trees)[..., None] - 1
        return jnp.int32(jnp.take_along_axis(node_values(logic, trees)[..., 0], roots, -1)[..., 0])

    def sample_block(_: None, keys: rng.Key) -> Array:
        # A CPU SIMD register holds 4 times as many values as keys, so sample and evaluate apart.
        if not is_thread_layout():
            sizes = jnp.full(len(keys.low), gates, jnp.int32)
            return evaluate_single_word(logic, height, sampler.draw_columns(keys, sizes))
        stack = create_stack(height, keys.low)
        stack = sampler.stream_symbols(
            keys, gates, lambda _, *node: evaluate_node(logic, *node), stack
        )
        return get_outputs(logic, stack)

    return jnp.int32(map_lanes("sample", sample_block, (), keys, jnp.shape(keys.low)))
