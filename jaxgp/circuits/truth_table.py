"""Truth tables with don't-cares, packed 32 rows to a word.

Row r is bit r % 32 of word r // 32, and input i is bit i of r:

    row    7 6 5 4 3 2 1 0
    x0     1 0 1 0 1 0 1 0
    x1     1 1 0 0 1 1 0 0
    x2     1 1 1 1 0 0 0 0
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxgp.base.errors import require
from jaxgp.base.suggestions import find_names

MAX_INPUTS = 20
MAX_OUTPUTS = 256
WORD_BITS = 32

Words = NDArray[np.uint32]
Bits = NDArray[np.bool_]


def count_words(inputs: int) -> int:
    """Count the 32-bit words in one packed column of a table with `inputs` inputs."""
    return max(1, (1 << inputs) // WORD_BITS)


def pack_rows(bits: Bits) -> Words:
    """Pack the last axis of `bits`, one Boolean per row, into words. Unused high bits are 0."""
    packed = np.packbits(bits, axis=-1, bitorder="little")
    padding = [(0, 0)] * (packed.ndim - 1) + [(0, -packed.shape[-1] % 4)]
    return np.ascontiguousarray(np.pad(packed, padding)).view("<u4").astype(np.uint32)


def unpack_rows(words: Words, rows: int) -> Bits:
    """Unpack the first `rows` rows of packed columns into one Boolean per row."""
    as_bytes = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.unpackbits(as_bytes, axis=-1, count=rows, bitorder="little").view(np.bool_)


def convert_words_to_int(words: Words) -> int:
    """Convert a packed column to an integer whose bit r is row r."""
    return int.from_bytes(words.astype("<u4").tobytes(), "little")


def convert_int_to_words(column: int, inputs: int) -> Words:
    """Convert an integer whose bit r is row r to a packed column."""
    as_bytes = column.to_bytes(4 * count_words(inputs), "little")
    return np.frombuffer(as_bytes, "<u4").astype(np.uint32)


def make_input_columns(inputs: int) -> Words:
    """Make the packed column of each input, with shape (inputs, words). Unused bits are 0."""
    rows = np.arange(1 << inputs, dtype=np.uint32)
    return np.stack([pack_rows(rows & (1 << i) != 0) for i in range(inputs)])


def validate_table_size(inputs: int, outputs: int, location: str) -> None:
    """Raise `InputError` if a table would exceed the limits. Call this before allocating it."""
    require(
        1 <= inputs <= MAX_INPUTS, f"{location}: {inputs} inputs, but a table has 1 to {MAX_INPUTS}"
    )
    require(
        1 <= outputs <= MAX_OUTPUTS,
        f"{location}: {outputs} outputs, but a table has 1 to {MAX_OUTPUTS}; "
        "--outputs selects a subset",
    )


def select_outputs(
    requested: Sequence[str], names: Sequence[str], inputs: int, location: str
) -> list[int]:
    """Return the indices in `names` of the `requested` outputs, or of all if none is requested.

    Only the selected outputs count towards the size limit. `location` prefixes error messages.
    """
    indices = find_names(requested, names, f"{location}: no output is named") or list(
        range(len(names))
    )
    validate_table_size(inputs, len(indices), location)
    return indices


def make_indexed_names(prefix: str, count: int) -> tuple[str, ...]:
    """Make `count` names that consist of `prefix` and an index, such as x0, x1, x2."""
    return tuple(f"{prefix}{i}" for i in range(count))


@dataclass(frozen=True, eq=False)
class TruthTable:
    """A Boolean function with don't-cares, packed 32 rows to a word.

    Construction clears `care` after the last row, and `on` wherever `care` is 0.

    Attributes:
        name: The name used in results and messages.
        input_names: One name for each input.
        output_names: One name for each output.
        on: The rows on which each output is 1, with shape (outputs, words).
        care: The rows on which each output is specified, with the same shape.
        notes: Messages for the user about how the file was interpreted.
        source: The file that the table was read from, if any.
    """

    name: str
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    on: Words
    care: Words
    notes: tuple[str, ...] = ()
    source: Path | None = None

    def __post_init__(self) -> None:
        validate_table_size(self.inputs, self.outputs, self.name)
        shape = (self.outputs, count_words(self.inputs))
        require(
            np.shape(self.on) == np.shape(self.care) == shape,
            f"{self.name}: on and care must both have the shape {shape}",
        )
        used_bits = np.uint32((1 << min(self.rows, WORD_BITS)) - 1)
        care = np.asarray(self.care, np.uint32) & used_bits
        object.__setattr__(self, "care", care)
        object.__setattr__(self, "on", np.asarray(self.on, np.uint32) & care)
        for field in ("input_names", "output_names", "notes"):
            object.__setattr__(self, field, tuple(getattr(self, field)))

    @classmethod
    def from_rows(
        cls,
        name: str,
        on: Bits,
        care: Bits | None = None,
        input_names: Sequence[str] = (),
        output_names: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> "TruthTable":
        """Create a table from unpacked Booleans.

        Args:
            name: The table's name.
            on: The output values, with shape (outputs, rows) or (rows,).
            care: Which values are specified, broadcast to the shape of `on`. By default, all.
            input_names: The input names. By default, x0, x1 and so on.
            output_names: The output names. By default, y0, y1 and so on.
            notes: Messages for the user about how the table was read.

        Returns:
            The packed table.

        Raises:
            InputError: If the number of rows is not a power of two, the numbers of names do not
                match the shape, or the table exceeds the size limits.
        """
        on = np.atleast_2d(np.asarray(on, bool))
        outputs, rows = on.shape
        require(rows.bit_count() == 1, f"{name}: {rows} rows, which is not a power of two")
        care_bits = np.broadcast_to(np.asarray(True if care is None else care, bool), on.shape)
        inputs = rows.bit_length() - 1
        require(len(input_names) in (0, inputs), f"{name}: {rows} rows need {inputs} input names")
        return cls(
            name,
            tuple(input_names) or make_indexed_names("x", inputs),
            tuple(output_names) or make_indexed_names("y", outputs),
            pack_rows(on),
            pack_rows(care_bits),
            tuple(notes),
        )

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return len(self.input_names)

    @property
    def outputs(self) -> int:
        """The number of outputs."""
        return len(self.output_names)

    @property
    def rows(self) -> int:
        """The number of rows, which is 2 to the power of `inputs`."""
        return 1 << self.inputs

    def describe(self) -> dict[str, Any]:
        """Convert the table to JSON-compatible data.

        Returns:
            A dictionary in which each output's `on` and `care` are hexadecimal strings, with bit r
            for row r.
        """
        digits = max(1, self.rows // 4)
        outputs = []
        for name, on_words, care_words in zip(self.output_names, self.on, self.care, strict=True):
            on, care = convert_words_to_int(on_words), convert_words_to_int(care_words)
            outputs.append(
                {
                    "name": name,
                    "on": f"{on:0{digits}x}",
                    "care": f"{care:0{digits}x}",
                    "ones": on.bit_count(),
                    "zeros": (care & ~on).bit_count(),
                    "dont_cares": self.rows - care.bit_count(),
                }
            )
        return {
            "name": self.name,
            "inputs": self.inputs,
            "input_names": list(self.input_names),
            "rows": self.rows,
            "outputs": outputs,
            "notes": list(self.notes),
        }
