"""Koza's tree ants, with or without an automatically defined function (ADF).

A tree compiles to a table with one `pack_branches` entry for the continuation of each leaf. The
program counter after a leaf is the leaf's index plus 1, and 0 is the start of the tree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgp import rng
from jaxgp.ants.controllers import (
    HALF_WORD_BITS,
    LOW_HALF_MASK,
    AntSpace,
    Controller,
    follow_branch,
    gather_entries,
    materialise_if_batched,
    pack_branches,
    select_branch,
)
from jaxgp.ants.world import ACTIONS
from jaxgp.backend.array_ops import (
    GPU_UNROLL,
    allocate_scratch,
    call_without_inlining,
    get_unroll_factor,
    materialise_values,
    round_up_to_multiple,
    write_slice,
)
from jaxgp.base.errors import require
from jaxgp.core.genomes import Genome
from jaxgp.core.score import Count
from jaxgp.core.space import ACCEPTED, Child
from jaxgp.io.sexpr import Expression, convert_calls, parse_expression
from jaxgp.trees import serialisation
from jaxgp.trees.columns import Block, Columns, run_unrolled_loop
from jaxgp.trees.language import PAD, Language
from jaxgp.trees.space import TreeSpace

IF, ADF, WITH_ADF = "if-food-ahead", "adf", "with-adf"
_CALL = len(ACTIONS)
_SEQUENCE, _BRANCH, _SEQUENCE_OF_THREE = range(3)


def ant_language(progn3: bool, calls_adf: bool = False) -> Language:
    """Create the language of tree ants.

    Args:
        progn3: Whether to include the three-argument sequence `progn3`.
        calls_adf: Whether to include the terminal `adf`, which calls the automatically defined
            function.

    Returns:
        A language with the terminals `right`, `left` and `move`, and the functions `if-food-ahead`
        and `progn2`, plus those requested.
    """
    terminals = [*ACTIONS, ADF] if calls_adf else [*ACTIONS]
    functions = [(IF, 2), ("progn2", 2)]
    if progn3:
        functions.append(("progn3", 3))
    return Language.of(terminals, functions)


def _allocate_table(space: TreeSpace, lanes: int) -> Array:
    """Allocate an entry table and a frame table for `lanes` trees, with row 0 of each zeroed."""
    half = (space.max_size + GPU_UNROLL + 2) * lanes
    zeros = jnp.zeros(lanes, jnp.uint32)
    table = write_slice(allocate_scratch((2 * half,), jnp.uint32), 0, zeros)
    return write_slice(table, half, zeros)


def _compile_trees(language: Language, trees: Block, table: Array) -> tuple[Array, Array]:
    """Return each tree's initial entry, and the table of continuations, with 0 for the end.

    One pass visits the nodes from the root down, last argument first, so a node's continuation is
    known before the node is visited. With food ahead, a subtree starts at its first leaf. Without
    food it does too, unless a conditional above that leaf has set `else_target`. A function with
    unvisited arguments has a frame:

        bit   31..16        15..2                     1..0
              else_target   index of the next frame   _SEQUENCE, _BRANCH or _SEQUENCE_OF_THREE
    """
    columns = Columns.from_trees(trees)
    if_symbol = language.names.index(IF)
    count = round_up_to_multiple(columns.end, get_unroll_factor(1))
    lanes = len(trees)
    frame_offset = len(table) // lanes // 2

    def read_symbols(symbols: Array, end: Array, index: Array) -> Array:
        return Columns(symbols, end).get_symbols(index, jnp.uint32)

    def visit_node(iteration: Array, carry: tuple) -> tuple:
        table, continuation, else_target, frame_index, last_frame = carry
        index = jnp.uint32(count - iteration)
        table = write_slice(table, index * lanes, continuation)
        table = write_slice(table, (frame_offset + index + 1) * lanes, last_frame)
        symbols = call_without_inlining(read_symbols, *columns, count - iteration - 1)
        arity = language.arity(symbols)
        step = 4 * index + symbols - 1
        frame = materialise_values(gather_entries(table, frame_offset + frame_index))
        frame_type = frame & 3
        is_leaf = arity == 0
        resumed = materialise_values(
            gather_entries(table, jnp.where(frame_type == _BRANCH, frame_index, 0))
        )
        start_without_food = jnp.where(else_target == 0, step, else_target)
        after_leaf = (
            jnp.where(frame_type == _BRANCH, resumed, pack_branches(step, start_without_food)),
            jnp.where(
                (frame_type == _BRANCH) & (frame >> HALF_WORD_BITS == 0),
                start_without_food,
                jnp.where(frame_type == _SEQUENCE_OF_THREE, 0, frame >> HALF_WORD_BITS),
            ),
            jnp.where(frame_type == _SEQUENCE_OF_THREE, index, (frame & LOW_HALF_MASK) >> 2),
            frame - frame_type + _SEQUENCE,
        )
        new_frame_type = jnp.where(
            symbols == if_symbol, _BRANCH, jnp.where(arity == 3, _SEQUENCE_OF_THREE, _SEQUENCE)
        )
        new_frame = (
            else_target << HALF_WORD_BITS | frame_index << 2 | new_frame_type.astype(jnp.uint32)
        )
        # OR with an opaque 0 stops LLVM from keeping `continuation` with a slow masked store.
        unchanged = continuation | jnp.uint32(count >> 30)
        after_function = (unchanged, 0, jnp.where(symbols == PAD, 0, index), new_frame)
        return table, *map(partial(jnp.where, is_leaf), after_leaf, after_function)

    zero = jnp.zeros(len(trees), jnp.uint32)
    table, start, *_ = run_unrolled_loop(count, visit_node, (table, zero, zero, zero, zero))
    return start, table


def _replace_end_with_start(entry: Array, start: Array) -> Array:
    """Return `start` where `entry` marks the end of the tree, and otherwise `entry`."""
    return jnp.where(entry == 0, start, entry)


def rewrite_nodes(tree: Expression, rewrite: Callable[[Expression], Expression]) -> Expression:
    """Apply `rewrite` to every list and atom of `tree`: top down, in place, iteratively."""
    root = [tree]
    pending = [root]
    while pending:
        nodes = pending.pop()
        nodes[:] = [rewrite(node) for node in nodes]
        pending += [node for node in nodes if isinstance(node, list)]
    return root[0]


def _add_progn_arity(node: Expression) -> Expression:
    """Rename a call of `progn` to `prognN`, where N is its number of arguments."""
    return [f"progn{len(node) - 1}", *node[1:]] if node[:1] == ["progn"] else node


@dataclass(frozen=True)
class AntTreeSpace(TreeSpace, AntSpace):
    """Ant programs as single trees, which are executed repeatedly.

    The attributes are those of `TreeSpace`, with a `language` from `ant_language`.
    """

    def from_text(self, expression: str) -> np.ndarray:
        root = rewrite_nodes(parse_expression(convert_calls(expression)), _add_progn_arity)
        return serialisation.from_expression(self.language, root, self.max_size)

    def listing(self, genome: np.ndarray) -> list[str]:
        return serialisation.format_outline(self.language, genome)

    def allocate_tables(self, lanes: int) -> Array:
        return _allocate_table(self, lanes)

    def compile_controller(self, table: Array, trees: Block, *settings: Array) -> Controller:
        start, table = _compile_trees(self.language, trees, table)

        def execute_entry(
            entry: Array, memory: Array, food_ahead: Array
        ) -> tuple[Array, Array, Array]:
            return follow_branch(_replace_end_with_start(entry, start), memory, food_ahead)

        no_memory = jnp.zeros(len(trees), jnp.uint32)
        is_active = trees[:, 0] != PAD
        return Controller(
            partial(gather_entries, table), execute_entry, no_memory, is_active, table
        )


@dataclass(frozen=True)
class AdfSpace(AntSpace):
    """Genomes of two rows, the main tree and the ADF's, both within the limits of `main`.

    The ADF's tree has no `adf` terminal. Variation selects one of the two trees in proportion to
    their sizes in the first parent, and changes only that one.
    """

    main: TreeSpace
    function: TreeSpace
    axes = 2

    def draw(self, key: rng.Key) -> Genome:
        # The main language has one more terminal, numbered before all functions.
        body = self._convert_to_main_symbols(self.function.draw(rng.fold(key, 1)))
        return jnp.stack([self.main.draw(rng.fold(key, 0)), body])

    def _convert_to_main_symbols(self, body: Genome) -> Genome:
        return body + (body > len(ACTIONS))

    def _convert_to_adf_symbols(self, body: Genome) -> Genome:
        return body - (body > len(ACTIONS))

    def size(self, genome: Genome) -> Count:
        return self.main.size(genome).sum(axis=-1, dtype=jnp.int32)

    def depth_of(self, genome: Genome) -> Count:
        return self.main.depth_of(genome).max(axis=-1)

    def is_valid(self, genome: Genome) -> Array:
        recursive = jnp.any(genome[..., 1, :] == _CALL + 1, axis=-1)
        return self.main.is_valid(genome).all(axis=-1) & ~recursive

    def _select_branch(self, key: rng.Key, genome: Genome) -> Array:
        nodes = self.main.size(genome)
        return rng.below(key, nodes.sum()) >= nodes[0]

    def _replace_branch(self, genomes: Genome, in_adf: Array, child: Child) -> Child:
        mask = (jnp.arange(2) == in_adf)[:, None]
        return Child(jnp.where(mask, child.genome[..., None, :], genomes), child.verdict)

    def crossover(self, key: rng.Key, parents: Genome, wanted: Array | bool = True) -> Child:
        return self._cross_branch(partial(self.main.crossover, wanted=wanted), key, parents)

    def crossover_size_fair(self, key: rng.Key, parents: Genome) -> Child:
        return self._cross_branch(self.main.crossover_size_fair, key, parents)

    def _cross_branch(self, cross: Callable, key: rng.Key, parents: Genome) -> Child:
        in_adf = self._select_branch(key, parents[0])
        trees = jnp.where(in_adf, parents[:, 1], parents[:, 0])
        return self._replace_branch(parents, in_adf, cross(key, trees))

    def crossover_if(self, key: rng.Key, parents: Genome, should_cross: Any) -> Child:
        return self.crossover(key, parents, should_cross)

    def mutate(self, key: rng.Key, genome: Genome) -> Child:
        return self.mutate_subtree(key, genome)

    def _mutate_branch(self, mutate: Callable, key: rng.Key, genome: Genome) -> Child:
        in_adf = self._select_branch(rng.fold(key, 2), genome)
        body = mutate(self.function, key, self._convert_to_adf_symbols(genome[1]))
        body = body._replace(genome=self._convert_to_main_symbols(body.genome))
        main = mutate(self.main, key, genome[0])
        return self._replace_branch(
            genome, in_adf, jax.tree.map(lambda x, y: jnp.where(in_adf, x, y), body, main)
        )

    def mutate_subtree(self, key: rng.Key, genome: Genome) -> Child:
        return self._mutate_branch(TreeSpace.mutate_subtree, key, genome)

    def mutate_point(self, key: rng.Key, genome: Genome) -> Child:
        return self._mutate_branch(TreeSpace.mutate_point, key, genome)

    def admit(self, child: Genome, parent: Genome) -> Child:
        child = jnp.where(self.is_valid(child)[..., None, None], child, PAD)
        verdict = self.main.admit(child, parent).verdict.max(axis=-1)
        return Child(jnp.where((verdict == ACCEPTED)[..., None, None], child, parent), verdict)

    def to_text(self, genome: np.ndarray) -> str:
        return f"({WITH_ADF} {self.main.to_text(genome[1])} {self.main.to_text(genome[0])})"

    def to_texts(self, batch: np.ndarray) -> list[bytes]:
        bodies, mains = (self.main.to_texts(batch[:, row]) for row in (1, 0))
        return list(map(f"({WITH_ADF} %b %b)".encode().__mod__, zip(bodies, mains, strict=True)))

    def from_text(self, expression: str) -> np.ndarray:
        root = rewrite_nodes(parse_expression(expression), _add_progn_arity)
        require(len(root) == 3 and root[0] == WITH_ADF, f"write ({WITH_ADF} BODY MAIN)")
        genome = np.stack(
            [
                serialisation.from_expression(self.main.language, x, self.main.max_size)
                for x in root[:0:-1]
            ]
        )
        require(_CALL + 1 not in genome[1], "the ADF must not call itself")
        return genome

    def listing(self, genome: np.ndarray) -> list[str]:
        main, body = (
            ["  " + line for line in serialisation.format_outline(self.main.language, x)]
            for x in genome
        )
        return ["main:", *main, f"{ADF}:", *body]

    def allocate_tables(self, lanes: int) -> Array:
        return _allocate_table(self.main, 2 * lanes)

    def compile_controller(self, table: Array, genomes: Array, *settings: Array) -> Controller:
        """Compile `genomes`; a counter's low 16 bits index the main tree, the rest the ADF."""
        trees = jnp.concatenate([genomes[:, 0], genomes[:, 1]])
        starts, table = _compile_trees(self.main.language, trees, table)
        main_start, body_start = jnp.split(starts, 2)

        def get_entry(program_counter: Array) -> tuple[Array, ...]:
            outer, inner = program_counter & LOW_HALF_MASK, program_counter >> HALF_WORD_BITS
            # Each program counter has a row of main-tree entries followed by a row of ADF entries.
            return outer, *(
                call_without_inlining(gather_entries, table, x) for x in (2 * outer, 2 * inner + 1)
            )

        def execute_entry(
            entry: tuple, memory: Array, food_ahead: Array
        ) -> tuple[Array, Array, Array]:
            outer, in_main, in_body = entry
            within_call = select_branch(in_body, food_ahead) != 0
            next_in_main = select_branch(_replace_end_with_start(in_main, main_start), food_ahead)
            step = materialise_if_batched(jnp.where(within_call, outer << 2 | _CALL, next_in_main))
            next_in_body = select_branch(_replace_end_with_start(in_body, body_start), food_ahead)
            called = materialise_if_batched(jnp.where(step & 3 == _CALL, next_in_body, step & 3))
            return called & 3, step >> 2 | called >> 2 << HALF_WORD_BITS, memory

        is_active = genomes[:, 0, 0] != PAD
        return Controller(
            get_entry, execute_entry, jnp.zeros(len(genomes), jnp.uint32), is_active, table
        )
