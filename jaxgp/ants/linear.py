"""Wilson and Heywood's linear ants: 12-bit instructions in an int16 array, padded with -1.

    bit      11   10 9 8       7 6      5   4..0
    load      0   register     action       unused
    fetch     1   register A   register B   unused

A load stores its action in the register, and a hyper ant also executes it. A fetch executes the
action in register A if food is ahead, and otherwise that in register B. Consecutive loads are
folded into the next instruction that executes an action, giving one table entry:

    bit   31..22       21..19   18..16   15..0
          next index   B        A        two bits per register: 0 to keep it, or 1 + an action
"""

import re
from dataclasses import dataclass
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.ants.controllers import AntSpace, Controller, gather_entries, materialise_if_batched
from jaxgp.ants.world import ACTIONS, MOVE
from jaxgp.backend.array_ops import materialise_values, read_slice, write_slice
from jaxgp.base.errors import require, require_range
from jaxgp.core.fields import traced
from jaxgp.core.genomes import Genome
from jaxgp.core.score import Count
from jaxgp.core.settings import setting
from jaxgp.trees.serialisation import encode_tokens, format_in_chunks, join_tokens

PADDING = -1
INSTRUCTION_BITS = 12
MAX_INSTRUCTIONS = 1020
TEMPERAMENTS = ("thoughtful", "hyper")
_FETCH_BIT = 1 << 11
_LOW_BIT_OF_EACH_REGISTER = np.uint32(0x5555)
_REGISTER_A_SHIFT, _REGISTER_B_SHIFT, _NEXT_INDEX_SHIFT = 16, 19, 22


@dataclass(frozen=True)
class LinearSpace(AntSpace):
    """Linear ant programs, made of pages of 12-bit instructions.

    Attributes:
        width: The length of a genome array, at least `pages * page_size`.
        pages: The maximum number of pages in a random program.
        page_size: The number of instructions in a page: 1, 2, 4, 8, 16 or 32.
        registers: The number of registers: 1, 2, 4 or 8.
        hyper: Whether a load instruction also performs the action that it stores.
    """

    width: int = 128
    pages: int = setting(
        16, "Maximum number of pages in a program. Crossover exchanges entire pages.", traced=True
    )
    page_size: int = setting(4, "Number of instructions in a full page.", traced=True)
    registers: int = setting(4, "Number of registers of a linear ant: 1, 2, 4 or 8.", traced=True)
    hyper: bool = traced(False)

    def __post_init__(self) -> None:
        require(self.page_size in (1, 2, 4, 8, 16, 32), "page_size must be 1, 2, 4, 8, 16 or 32")
        require_range("pages", self.pages, 1, MAX_INSTRUCTIONS // self.page_size)
        require(
            self.registers in (1, 2, 4, 8), f"registers must be 1, 2, 4 or 8, not {self.registers}"
        )
        require_range("width", self.width, self.pages * self.page_size, MAX_INSTRUCTIONS)

    @property
    def settings(self) -> tuple:
        return self.registers, self.hyper

    def draw(self, key: rng.Key) -> Genome:
        return self.draw_with_size(key, self.page_size * (1 + rng.below(key, self.pages)))

    def draw_with_size(self, key: rng.Key, size: Array | int) -> Genome:
        """Draw a random program of a given length.

        Args:
            key: The random key.
            size: The number of instructions.

        Returns:
            The genome.
        """
        indices = jnp.arange(self.width, dtype=jnp.int32)
        words = rng.bits(key, indices + 1) >> (32 - INSTRUCTION_BITS)
        return jnp.where(indices < size, words.astype(jnp.int16), PADDING)

    def size(self, genome: Genome) -> Count:
        return jnp.sum(genome != PADDING, axis=-1, dtype=jnp.int32)

    def is_valid(self, genome: Genome) -> Array:
        used = jnp.arange(genome.shape[-1]) < jnp.maximum(self.size(genome), 1)[..., None]
        return jnp.all(jnp.where(used, genome >> INSTRUCTION_BITS == 0, genome == PADDING), axis=-1)

    def to_text(self, genome: np.ndarray) -> str:
        return " ".join(f"{word:03x}" for word in np.asarray(genome).tolist() if word != PADDING)

    def to_texts(self, batch: np.ndarray) -> list[bytes]:
        return format_in_chunks(self, batch, _format_genomes)

    def from_text(self, text: str) -> np.ndarray:
        words = parse_instructions(text)
        require_range("the number of instructions", len(words), 1, self.width)
        return np.array(words + [PADDING] * (self.width - len(words)), np.int16)

    def listing(self, genome: np.ndarray) -> list[str]:
        lines = []
        for index, word in enumerate(parse_instructions(self.to_text(genome))):
            first, second, action = _decode_fields(word, self.registers)
            description = f"r{first} = {ACTIONS[min(action, MOVE)]}" + ", and do it" * self.hyper
            if word & _FETCH_BIT:
                description = f"do r{first} if food is ahead, else r{second}"
            lines.append(f"{index:4}  {word:03x}  {description}")
        return lines

    def compile_controller(self, _: tuple, programs: Array, *settings: Array) -> Controller:
        registers, hyper = settings
        table = _fold_loads(programs, self.size(programs).max(), jnp.uint32(registers), hyper)

        def execute_entry(
            entry: Array, memory: Array, food_ahead: Array
        ) -> tuple[Array, Array, Array]:
            memory = materialise_if_batched(_apply_loads(memory, entry))
            register = (
                entry >> jnp.where(food_ahead, jnp.uint32(_REGISTER_A_SHIFT), _REGISTER_B_SHIFT) & 7
            )
            return (memory >> 2 * register & 3) - 1, entry >> _NEXT_INDEX_SHIFT, memory

        initial_registers = jnp.full(len(programs), _LOW_BIT_OF_EACH_REGISTER)
        is_active = table[: len(programs)] >> _NEXT_INDEX_SHIFT != 0
        return Controller(
            partial(gather_entries, table), execute_entry, initial_registers, is_active
        )


@cache
def _build_instruction_vocabulary() -> np.ndarray:
    return encode_tokens([f" {word:03x}" for word in range(1 << INSTRUCTION_BITS)])


def _format_genomes(genomes: np.ndarray) -> list[bytes] | None:
    used = genomes != PADDING
    sizes, words = np.count_nonzero(used, axis=1), genomes[used]
    if not sizes.all() or (words >> INSTRUCTION_BITS).any():
        return None
    return join_tokens(_build_instruction_vocabulary(), words, sizes)


def parse_instructions(text: str) -> list[int]:
    """Parse hexadecimal instructions separated by whitespace, commas or semicolons."""
    words = re.findall(r"[^\s,;]+", text.lower())
    for ordinal, word in enumerate(words, 1):
        require(
            re.fullmatch(r"(0x)?0*[0-9a-f]{1,3}", word),
            f"word {ordinal}, {word[:20]!r}, is not a hexadecimal instruction from 000 to fff",
        )
    return [int(word, 16) for word in words]


def _decode_fields(word: Array | int, registers: Array | int) -> tuple:
    """Decode `word` into (first register, second register, action)."""
    return word >> 8 & registers - 1, word >> 5 & registers - 1, word >> 6 & 3


def _apply_loads(earlier: Array, later: Array) -> Array:
    """Return the registers in the low 16 bits of `earlier`, updated by the loads in `later`."""
    overwritten = ((later | later >> 1) & _LOW_BIT_OF_EACH_REGISTER) * 3
    return (earlier & ~overwritten | later) & 0xFFFF


def _fold_loads(programs: Array, max_length: Count, registers: Array, hyper: Array) -> Array:
    """Build the flat (index, lane) table of the loads up to and including the next action."""
    lanes, width = programs.shape
    words = jnp.concatenate([programs.T, jnp.full((1, lanes), PADDING, jnp.int16)])
    first, second, action = _decode_fields(words.astype(jnp.uint32), registers)
    fetch = words & _FETCH_BIT != 0
    load = jnp.where(fetch, 0, 1 + jnp.minimum(action, MOVE) << 2 * first)
    next_indices = jnp.arange(1, width + 2, dtype=jnp.uint32)[:, None]
    action_entry = (
        load
        | first << _REGISTER_A_SHIFT
        | jnp.where(fetch, second, first) << _REGISTER_B_SHIFT
        | next_indices << _NEXT_INDEX_SHIFT
    )
    unfolded = materialise_values(
        jnp.where(words == PADDING, 0, jnp.where(fetch | hyper, action_entry, load))
    ).ravel()

    def merge_entries(entry: Array, later: Array) -> Array:
        """Merge `entry` into `later` if `entry` is load-only (next index 0); else return it."""
        return jnp.where(entry >> _NEXT_INDEX_SHIFT == 0, later | _apply_loads(entry, later), entry)

    def prepend_row(iteration: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        table, later = carry
        start = (max_length - 1 - iteration) * lanes
        entry = materialise_values(merge_entries(read_slice(unfolded, start, lanes), later))
        return write_slice(table, start, entry), entry

    initial = (jnp.zeros_like(unfolded), jnp.zeros(lanes, jnp.uint32))
    table, start = lax.fori_loop(0, max_length, prepend_row, initial)
    # Trailing loads wrap around to the start of the program.
    return materialise_values(merge_entries(table.reshape(-1, lanes), start)).ravel()
