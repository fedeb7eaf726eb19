"""Resolves a rule number, a benchmark name or a file to a truth table."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jaxgp.base.errors import InputError, require
from jaxgp.base.suggestions import format_suggestion
from jaxgp.circuits.formats import read_table
from jaxgp.circuits.truth_table import (
    TruthTable,
    convert_int_to_words,
    make_indexed_names,
    select_outputs,
    validate_table_size,
)

RULE_INPUTS = 3
# In a list of outputs, a comma within brackets is part of a name, as in y[0,1].
OUTPUT_NAME = re.compile(r"(?:\[[^][]*\]|\([^()]*\)|[^,])+")
RULE = re.compile(r"(?:rule-?)?(?:(0x[0-9a-f]+|0b[01]+)|([0-9]{1,4000}))")
FAMILY_AND_SIZE = re.compile(r"(.*?)-?([0-9]{0,9})", re.DOTALL)


def load_target(
    target: str | int | Path | TruthTable,
    inputs: int | None = None,
    outputs: Sequence[str] | None = None,
) -> TruthTable:
    """Load a truth table.

    Args:
        target: A rule number, a benchmark name such as `even-parity-5`, a file or a `TruthTable`.
        inputs: The number of inputs of a rule, 3 by default, or the number of input columns of a
            spreadsheet. Any other target must have this many inputs.
        outputs: The names of the outputs to keep, as a sequence or a comma-separated string. By
            default, all are kept.

    Returns:
        The truth table.

    Raises:
        InputError: If the target is unknown, malformed or too large, or does not match `inputs` or
            `outputs`.
    """
    if isinstance(outputs, str):
        outputs = OUTPUT_NAME.findall(outputs)
    output_names = [name.strip() for name in outputs or () if name.strip()]
    if isinstance(target, TruthTable):
        table = target
    elif isinstance(target, Integral | int):
        table = make_rule_table(int(target), inputs)
    elif isinstance(target, Path):
        table = read_table(target, inputs, output_names)
    else:
        table = _resolve_target_name(target, inputs, output_names)
    require(
        inputs in (None, table.inputs),
        f"{table.name} has {table.inputs} inputs, not {inputs}; "
        "--inputs is for rule numbers and spreadsheets",
    )
    return _restrict_outputs(table, output_names) if output_names else table


# The public name, `jaxgp.table`.
table = load_target


def make_rule_table(rule: int, inputs: int | None = None) -> TruthTable:
    """Make the single-output table whose row r is bit r of `rule`."""
    inputs = RULE_INPUTS if inputs is None else inputs
    # A rule of many inputs has up to 315,000 digits, too many for a name.
    name = f"rule-{rule}" if rule.bit_length() <= 64 else f"rule-{hex(rule)[:18]}..."
    validate_table_size(inputs, 1, name)
    rows = 1 << inputs
    largest = (1 << rows) - 1
    require(
        0 <= rule <= largest,
        f"{name}: rules of {inputs} inputs run from 0 to "
        f"{largest if rows <= 32 else f'2^{rows} - 1'}; --inputs sets the number of inputs",
    )
    on, care = convert_int_to_words(rule, inputs), convert_int_to_words(largest, inputs)
    return TruthTable(
        name, make_indexed_names("x", inputs), make_indexed_names("y", 1), on[None], care[None]
    )


def _resolve_target_name(text: str, inputs: int | None, outputs: Sequence[str]) -> TruthTable:
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    if rule := RULE.fullmatch(name):
        return make_rule_table(int(rule[1], 0) if rule[1] else int(rule[2]), inputs)
    if re.fullmatch(r"-[0-9]{1,9}", name):
        return make_rule_table(int(name), inputs)
    family, size = FAMILY_AND_SIZE.fullmatch(name).groups()  # type: ignore[union-attr]
    if family in FAMILIES and size:
        return FAMILIES[family](f"{family}-{int(size)}", int(size))
    if Path(text).suffix or Path(text).name != text or os.path.isfile(text):
        return read_table(Path(text), inputs, outputs)
    require(family not in FAMILIES, f"target {text!r} needs a size, as in {family}-3")
    hint = format_suggestion(name, [f"{known}-{size or 'N'}" for known in FAMILIES])
    raise InputError(f"target {text[:60]!r} is no rule number, family or file; {hint}")


def _restrict_outputs(table: TruthTable, names: Sequence[str]) -> TruthTable:
    indices = select_outputs(names, table.output_names, table.inputs, table.name)
    kept_names = tuple(table.output_names[index] for index in indices)
    return replace(table, output_names=kept_names, on=table.on[indices], care=table.care[indices])


# Standard benchmark functions. Operands have their least significant bit first.
Integers = NDArray[np.uint32]

ADDRESS_BITS = {3: 1, 6: 2, 11: 3, 20: 4}


def _make_row_indices(name: str, inputs: int) -> Integers:
    validate_table_size(inputs, 1, name)
    return np.arange(1 << inputs, dtype=np.uint32)


def make_parity_table(name: str, inputs: int, remainder: int) -> TruthTable:
    """Make the table that is 1 where the number of true inputs modulo 2 equals `remainder`."""
    return TruthTable.from_rows(
        name, np.bitwise_count(_make_row_indices(name, inputs)) % 2 == remainder
    )


def make_majority_table(name: str, inputs: int) -> TruthTable:
    """Make the table that is 1 where more than half of the inputs are 1."""
    return TruthTable.from_rows(
        name, np.bitwise_count(_make_row_indices(name, inputs)) > inputs // 2
    )


def make_multiplexer_table(name: str, inputs: int) -> TruthTable:
    """Make the table of the data bit that the address selects. The address bits come first."""
    require(inputs in ADDRESS_BITS, f"{name}: a multiplexer has 3, 6, 11 or 20 inputs")
    address_bits = ADDRESS_BITS[inputs]
    data, address = np.divmod(_make_row_indices(name, inputs), 1 << address_bits)
    names = make_indexed_names("a", address_bits) + make_indexed_names("d", inputs - address_bits)
    return TruthTable.from_rows(name, (data >> address) & 1 == 1, input_names=names)


def _make_operands(name: str, bits: int) -> tuple[Integers, Integers, tuple[str, ...]]:
    b, a = np.divmod(_make_row_indices(f"{name} (two numbers of {bits} bits)", 2 * bits), 1 << bits)
    return a, b, make_indexed_names("a", bits) + make_indexed_names("b", bits)


def _make_integer_table(
    name: str, values: Integers, input_names: tuple[str, ...], output_names: tuple[str, ...]
) -> TruthTable:
    on = np.stack([(values >> bit) & 1 == 1 for bit in range(len(output_names))])
    return TruthTable.from_rows(name, on, None, input_names, output_names)


def make_comparator_table(name: str, bits: int) -> TruthTable:
    """Make the table of a < b, a = b and a > b, for two `bits`-bit integers."""
    a, b, names = _make_operands(name, bits)
    on = np.stack([a < b, a == b, a > b])
    return TruthTable.from_rows(name, on, None, names, ("less", "equal", "greater"))


def make_adder_table(name: str, bits: int) -> TruthTable:
    """Make the table of a + b for two `bits`-bit integers, with a carry out and no carry in."""
    a, b, names = _make_operands(name, bits)
    return _make_integer_table(name, a + b, names, make_indexed_names("s", bits + 1))


def make_multiplier_table(name: str, bits: int) -> TruthTable:
    """Make the table of a * b for two `bits`-bit integers."""
    a, b, names = _make_operands(name, bits)
    return _make_integer_table(name, a * b, names, make_indexed_names("p", 2 * bits))


FAMILIES: dict[str, Callable[[str, int], TruthTable]] = {
    "even-parity": partial(make_parity_table, remainder=0),
    "odd-parity": partial(make_parity_table, remainder=1),
    "multiplexer": make_multiplexer_table,
    "majority": make_majority_table,
    "comparator": make_comparator_table,
    "adder": make_adder_table,
    "multiplier": make_multiplier_table,
}
