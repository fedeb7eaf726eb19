"""Batch functions that evaluate tree circuits, with the rows of a truth table packed in bits."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, UInt32

from jaxgp import rng
from jaxgp.backend.array_ops import gather_rows, get_row, round_up_to_multiple, set_row
from jaxgp.backend.batching import map_lanes, merge_lanes
from jaxgp.backend.cuda.translator import WARP_SIZE, Nesting
from jaxgp.backend.dispatch import define_batch_function
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.backend.stack import MAX_SHIFTED_HEIGHT, Stack, create_stack
from jaxgp.circuits.gates import LANG_GATES, Gate
from jaxgp.circuits.truth_table import count_words, make_input_columns
from jaxgp.core.cases import FailureMask, gather_bits, pack_bits, select_cases
from jaxgp.trees import postfix
from jaxgp.trees.columns import (
    MAX_TRACKED_LEVEL,
    Block,
    Columns,
    PerLane,
    compute_depths,
    compute_stack_heights,
    count_nodes,
    map_columns,
    run_unrolled_loop,
    scan_symbols,
)
from jaxgp.trees.generation import draw_ramped
from jaxgp.trees.language import PAD, Language
from jaxgp.trees.postfix import PerTree, Trees

WORD_BITS = 32
OVERFLOW_ERRORS = 2**31 - 1
_EXAMPLE_DEPTHS = (1, 4)
# Words per chunk of rows, chosen so that the evaluation stack fits in the CPU cache.
CHUNK_WORDS = 128
_IDENTITY_GATE = Gate("", 1, 0b10)
_GPU_STACK_WORDS = 1 << 26
# The maximum number of threads per circuit, and the words in each thread's chunk.
_CIRCUIT_THREADS, _THREAD_WORDS = 256, 4


@dataclass(frozen=True)
class Logic:
    """The inputs and the gate set of a circuit.

    Attributes:
        inputs: The number of inputs, which are named x0, x1 and so on.
        gates: The available gates. By default, and, or, nand and nor.
    """

    inputs: int = 3
    gates: tuple[Gate, ...] = LANG_GATES

    @cached_property
    def language(self) -> Language:
        """The tree language, with the inputs as terminals and the gates as functions."""
        leaves = [f"x{index}" for index in range(self.inputs)]
        return Language.of(leaves, [(gate.name, gate.arity) for gate in self.gates])

    @property
    def row_mask(self) -> np.uint32:
        """The mask of the bits in a word that correspond to rows."""
        return np.uint32((1 << min(WORD_BITS, 1 << self.inputs)) - 1)

    @cached_property
    def tables(self) -> np.ndarray:
        """For each symbol, an input's first 32 rows or a gate's truth table in stack order.

        Bit i of a gate's table is its output when the top three stack values are the bits of i,
        with the top of the stack as bit 0.
        """
        by_name = {gate.name: gate for gate in (_IDENTITY_GATE, *self.gates)}
        columns = [0, *make_input_columns(self.inputs)[:, 0]]
        tables = [
            _convert_to_stack_order(by_name[name]) if arity or symbol == PAD else columns[symbol]
            for symbol, (name, arity) in enumerate(
                zip(self.language.names, self.language.arities, strict=True)
            )
        ]
        return np.array(tables, np.uint32)

    @cached_property
    def row_masks_by_symbol(self) -> np.ndarray:
        """`tables` with each bit of a gate expanded to a word, and an input's rows repeated."""
        bits = self.tables[:, None] >> np.arange(1 << self.language.max_arity, dtype=np.uint32) & 1
        choices = bits * ~np.uint32(0)
        choices[1 : 1 + self.inputs] = self.tables[1 : 1 + self.inputs, None]
        return choices


def _convert_to_stack_order(gate: Gate) -> int:
    def compute_output(stack: int) -> int:
        arguments = sum((stack >> k & 1) << (gate.arity - 1 - k) for k in range(gate.arity))
        return gate.table >> arguments & 1

    return sum(compute_output(stack) << stack for stack in range(8))


def apply_table(table: Array, arguments: list[Array]) -> Array:
    """Evaluate a gate bitwise. Bit i of `table` is the output when argument k is bit k of i."""
    ones = ~jnp.zeros((), arguments[0].dtype)
    choices = [jnp.where(table & (1 << bit) != 0, ones, 0) for bit in range(1 << len(arguments))]
    return _multiplex_bits(choices, arguments)


def _multiplex_bits(choices: list[Array], arguments: list[Array]) -> Array:
    """Select each bit from `choices[i]`, where bit k of i is that bit of `arguments[k]`."""
    for argument in arguments:
        pairs = zip(choices[::2], choices[1::2], strict=True)
        choices = [off ^ (argument & (off ^ on)) for off, on in pairs]
    return choices[0]


def count_bits(words: Array) -> Array:
    """Count the set bits in each of `words`."""
    return lax.population_count(words).astype(jnp.int32)


def evaluate_node(logic: Logic, symbols: Array, stack: Stack) -> Stack:
    """Apply `symbols` to a stack of one-word values (up to 5 inputs). Padding copies the top."""
    language = logic.language
    arguments = [stack.peek(depth) for depth in range(language.max_arity)]
    if is_thread_layout():
        value = _multiplex_bits(list(gather_rows(logic.row_masks_by_symbol, symbols).T), arguments)
    else:
        value = arguments[0]
        for symbol, choices in enumerate(logic.row_masks_by_symbol[1:].astype(value.dtype), 1):
            value = jnp.where(symbols == symbol, _multiplex_bits(list(choices), arguments), value)
    # AVX2 has only signed comparisons, which are correct if every symbol fits the signed type.
    if len(language.names) <= np.iinfo(signed := f"i{symbols.itemsize}").max:
        symbols = symbols.astype(signed)
    return stack.pop_and_push(
        {k: symbols >= language.get_first_symbol(k) for k in language.function_arities}, value
    )


def get_outputs(logic: Logic, stack: Stack) -> UInt32[Array, " lanes"]:
    """Return the top of `stack`, masked to the rows of the truth table."""
    return jnp.uint32(stack.peek(0)) & logic.row_mask


def evaluate_single_word(logic: Logic, height: int, trees: Columns) -> UInt32[Array, " lanes"]:
    """Evaluate circuits of up to 5 inputs, whose stack height is at most `height`."""
    # On a GPU, a narrower type would only add truncation instructions.
    dtype = np.uint32 if is_thread_layout() else np.min_scalar_type(logic.row_mask)

    def evaluate_symbols(_: Array, symbols: Array, stack: Stack) -> Stack:
        return evaluate_node(logic, symbols, stack)

    stack = create_stack(height, trees.get_symbols(0, dtype))
    return get_outputs(logic, scan_symbols(trees, evaluate_symbols, stack, dtype, cpu_unroll=2))


def _execute_symbol(logic: Logic, columns: Array, symbol: Array, carry: tuple) -> tuple:
    """Execute one symbol on a chunk of rows. The top of the stack is stored separately."""
    stack, height, top = carry
    stack = set_row(stack, height, top)
    arguments = [top] + [get_row(stack, height - k) for k in range(1, logic.language.max_arity)]
    arity = logic.language.arity(symbol)
    output = apply_table(gather_rows(logic.tables, symbol), arguments)
    return stack, height + 1 - arity, jnp.where(arity == 0, get_row(columns, symbol - 1), output)


def _allocate_stack(height: int, words: int) -> tuple:
    # Two padding rows keep the reads of a leaf or a unary gate in bounds.
    return jnp.zeros((height + 3, words), jnp.uint32), jnp.int32(2), jnp.zeros(words, jnp.uint32)


def _score_row_chunks(
    logic: Logic, height: int, words: int, by_row: bool, table: tuple, block: Block
) -> tuple:
    """Count wrong rows, or return their mask if `by_row`. `table` is (inputs, on, care)."""
    nodes = count_nodes(block)
    chunk_count = table[0].shape[-1] // words
    max_size = nodes.max()

    def score_tree(tree: Array) -> Array:
        def score_chunk(chunk: Array) -> Array:
            columns, on, care = (
                lax.dynamic_slice_in_dim(x, chunk * words, words, x.ndim - 1) for x in table
            )

            def execute_node(index: Array, carry: tuple) -> tuple:
                return _execute_symbol(
                    logic, columns, Columns(tree[:, None], max_size).get_symbols(index)[0], carry
                )

            output = run_unrolled_loop(max_size, execute_node, _allocate_stack(height, words))[2]
            return (output ^ on) & care

        def add_chunk(chunk: Array, errors: Array) -> Array:
            return errors + count_bits(score_chunk(chunk))

        if by_row:
            return lax.map(score_chunk, jnp.arange(chunk_count, dtype=jnp.int32)).reshape(-1)
        return lax.fori_loop(0, chunk_count, add_chunk, jnp.zeros(words, jnp.int32)).sum(
            dtype=jnp.int32
        )

    return score_tree(block[0])[None] if len(block) == 1 else jax.vmap(score_tree)(block), nodes


def _score_multiword_table(
    logic: Logic, height: int, by_row: bool, table: tuple, trees: Trees
) -> tuple[Array, PerTree]:
    """Score `trees` on a table of several words. On a GPU, several threads share a circuit."""
    shape = trees.shape[:-1]
    words = table[0].shape[-1]
    chunk = min(_THREAD_WORDS if is_thread_layout() else CHUNK_WORDS, words)
    thread_count = min(_CIRCUIT_THREADS, words // chunk) if is_thread_layout() else 1
    if padding := round_up_to_multiple(words, thread_count * chunk) - words:
        table = tuple(jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, padding)]) for x in table)
    kernel = partial(_score_row_chunks, logic, height, chunk, by_row)
    if not is_thread_layout():
        return map_lanes(
            "score", kernel, table, trees, shape, 1, _GPU_STACK_WORDS // (height * chunk)
        )

    shards = tuple(jnp.reshape(x, (*x.shape[:-1], thread_count, -1)) for x in table)

    nesting = Nesting.SERIAL if thread_count < WARP_SIZE else Nesting.NONE

    def score_tree(tree: Array) -> tuple[Array, Array]:
        score_shard = partial(merge_lanes, "score", kernel, lanes=tree, shape=(), nesting=nesting)
        errors, nodes = jax.vmap(score_shard, -2)(shards)
        return errors.reshape(-1) if by_row else errors.sum(dtype=jnp.int32), nodes[0]

    return jnp.vectorize(score_tree, signature=f"(w)->({'r' if by_row else ''}),()")(trees)


def _draw_example_circuit(call: Any, seed: Array) -> Trees:
    key = rng.make_example_key(call, seed)
    width = call.trees.shape[-1]
    return draw_ramped(call.logic.language, key, _EXAMPLE_DEPTHS, width)


def _make_example_words(call: Any, _: Array) -> Array:
    return rng.bits(rng.key(0), jnp.arange(count_words(call.logic.inputs))) & call.logic.row_mask


@partial(jax.jit, static_argnames=("logic", "max_depth"))
@define_batch_function(trees=_draw_example_circuit, on=_make_example_words, care=lambda *_: None)
def score(
    logic: Logic,
    trees: Trees,
    on: ArrayLike,
    care: ArrayLike | None = None,
    max_depth: int | None = None,
) -> PerTree:
    """Count the rows on which each circuit differs from a target.

    Args:
        logic: The circuits' inputs and gates.
        trees: Circuits, with any leading axes.
        on: One output's words of a `TruthTable`, or for up to 4 inputs a rule number.
        care: The words of the rows that count. By default, all rows do.
        max_depth: A depth that no tree exceeds, which allows a smaller, faster stack.

    Returns:
        The number of wrong rows. It is 2**31 - 1 for a tree that overflows the stack because it is
        deeper than `max_depth`.
    """
    language = logic.language
    width = trees.shape[-1]
    errors = score_with_sizes(logic, trees, on, care, max_depth)[0]
    capacity = language.compute_stack_height(width, max_depth)
    if capacity == language.compute_stack_height(width):
        return errors
    heights = map_columns("height", lambda block, _: compute_stack_heights(language, block), trees)
    return jnp.where(heights > capacity, OVERFLOW_ERRORS, errors)


@partial(jax.jit, static_argnames=("logic", "max_depth"))
def score_with_sizes(
    logic: Logic, trees: Trees, on: ArrayLike, care: ArrayLike | None, max_depth: int | None
) -> tuple[PerTree, PerTree]:
    """Return the errors of `score`, without the overflow check, and each tree's size."""
    columns = make_input_columns(logic.inputs)
    on = jnp.asarray(on).astype(jnp.uint32).reshape(columns.shape[1])
    care = jnp.full_like(on, logic.row_mask) if care is None else jnp.uint32(care).reshape(on.shape)
    return _compute_errors(logic, trees, (columns, on, care), max_depth, by_row=False)[:2]


@partial(jax.jit, static_argnames=("logic", "max_depth", "depths"))
def find_wrong_rows(
    logic: Logic,
    trees: Trees,
    on: Array,
    care: Array,
    max_depth: int,
    rows: Array | None = None,
    depths: bool = False,
) -> tuple[FailureMask, PerTree, PerTree | None]:
    """Return each circuit's mask of wrong rows, its size and, if `depths` is set, its depth.

    If `rows` is given, the mask covers only the rows with those indices.
    """
    table: tuple = make_input_columns(logic.inputs), on, care
    if rows is None or len(on) == 1:
        # Evaluating a full word costs no more than evaluating one of its rows.
        words, nodes, depth = _compute_errors(
            logic, trees, table, max_depth, by_row=True, depths=depths
        )
        wrong = FailureMask(words, 1 << logic.inputs)
        return wrong if rows is None else select_cases(wrong, rows), nodes, depth
    table = tuple(pack_bits(gather_bits(x, rows)) for x in table)
    words, nodes, depth = _compute_errors(
        logic, trees, table, max_depth, by_row=True, depths=depths
    )
    return FailureMask(words[..., : len(table[1])], len(rows)), nodes, depth


def _compute_errors(
    logic: Logic,
    trees: Trees,
    table: tuple,
    max_depth: int | None,
    by_row: bool,
    depths: bool = False,
) -> tuple[Array, PerTree, PerTree | None]:
    _, on, care = table
    height = logic.language.compute_stack_height(trees.shape[-1], max_depth)
    is_multiword = count_words(logic.inputs) > 1 or (
        height > MAX_SHIFTED_HEIGHT and not is_thread_layout()
    )
    if depths and (is_multiword or (max_depth or np.inf) > MAX_TRACKED_LEVEL):
        wrong, nodes, _ = _compute_errors(logic, trees, table, max_depth, by_row)
        return wrong, nodes, postfix.depth(logic.language, trees, max_depth)
    if is_multiword:
        return *_score_multiword_table(logic, height, by_row, table, trees), None

    def evaluate_block(block: Columns, sizes: PerLane) -> tuple:
        # Reuse the columns: transposing again would cost more than computing the depths.
        depth = compute_depths(logic.language, block) if depths else None
        return evaluate_single_word(logic, height, block), sizes, depth

    outputs, nodes, depth = map_columns("score", evaluate_block, trees)
    wrong = (outputs ^ on[0]) & care[0]
    return wrong[..., None] if by_row else count_bits(wrong), nodes, depth


@partial(jax.jit, static_argnums=0)
def node_values(logic: Logic, trees: Trees) -> UInt32[Array, "*batch width words"]:
    """Evaluate every node of each circuit on every row.

    Args:
        logic: The circuits' inputs and gates.
        trees: Circuits, with any leading axes.

    Returns:
        Columns packed as in a `TruthTable`, with shape (*batch, width, words). Padding nodes are 0.
    """
    columns = jnp.asarray(make_input_columns(logic.inputs))
    stack = _allocate_stack(logic.language.compute_stack_height(trees.shape[-1]), columns.shape[1])

    def execute_node(carry: tuple, symbol: Array) -> tuple:
        carry = _execute_symbol(logic, columns, symbol, carry)
        return carry, jnp.where(symbol == PAD, 0, carry[2] & logic.row_mask)

    def evaluate_tree(tree: Array) -> Array:
        return lax.scan(execute_node, stack, tree.astype(jnp.int32))[1]

    return jnp.vectorize(evaluate_tree, signature="(n)->(n,w)")(trees)
