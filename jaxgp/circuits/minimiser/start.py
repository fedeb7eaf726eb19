"""Reads a user's start circuit, maps it to the gate set, and verifies it on every row."""

import re
from collections.abc import Sequence
from functools import reduce
from itertools import permutations, product
from pathlib import Path

from jaxgp.base.errors import InputError, require
from jaxgp.circuits.formats.blif import Cover, Model, read_blif
from jaxgp.circuits.gates import MAX_ARITY, expand_cube, permute_row_bits
from jaxgp.circuits.graph.space import MAX_GATES
from jaxgp.circuits.minimiser.builder import NetlistBuilder, make_literal
from jaxgp.circuits.minimiser.forms import get_gate_library
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.scoring import Logic
from jaxgp.circuits.truth_table import TruthTable


def read_start_circuit(path: Path, table: TruthTable, logic: Logic) -> Netlist:
    """Read the BLIF file `path` as a netlist that implements `table` with the gates of `logic`.

    Ports are matched by name if that yields a correct circuit, and otherwise by position.

    Raises:
        InputError: If the file is invalid or too large, its ports do not match those of `table`,
            the gate set cannot express it, or it is wrong on some row.
    """
    model = read_blif(path)
    input_mappings = _list_port_mappings(model.inputs, table.input_names)
    output_mappings = _list_port_mappings(table.output_names, model.outputs)
    require(
        input_mappings and output_mappings,
        f"{path}: the circuit has {len(model.inputs)} inputs and {len(model.outputs)} outputs, but "
        f"{table.name} has {table.inputs} and {table.outputs}, and the port names do not match",
    )
    error_counts = []
    for input_mapping, output_mapping in product(input_mappings, output_mappings):
        try:
            netlist = _convert_model(model, logic, input_mapping, output_mapping)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        error_counts.append(netlist.wrong_rows(table))
        if error_counts[-1] == 0:
            return netlist
    raise InputError(
        f"{path}: the circuit is wrong on {min(error_counts):,} of the {table.rows:,} rows of "
        f"{table.name}; its ports must have the table's names or order"
    )


def _list_port_mappings(names: Sequence[str], targets: Sequence[str]) -> list[tuple[int, ...]]:
    """Map `names` to indices of `targets` by exact name, by normalised name and by position."""
    mappings = []
    for normalise in (str, lambda name: re.sub("[^a-z0-9]", "", name.lower())):
        indices = {normalise(name): index for index, name in enumerate(targets)}
        if all(normalise(name) in indices for name in names):
            mappings.append(tuple(indices[normalise(name)] for name in names))
    if len(names) == len(targets):
        mappings.append(tuple(range(len(names))))
    return list(dict.fromkeys(mappings))


def _convert_model(
    model: Model, logic: Logic, input_mapping: Sequence[int], output_mapping: Sequence[int]
) -> Netlist:
    builder = NetlistBuilder(logic)
    literals = dict(zip(model.inputs, map(make_literal, input_mapping), strict=True))
    for name, cover in model.covers.items():
        literals[name] = _add_cover(builder, logic, cover, [literals[x] for x in cover.fanins])
        require(
            builder.gate_count <= 4 * MAX_GATES,
            f"the circuit far exceeds the limit of {MAX_GATES:,} gates",
        )
    return builder.build_netlist([literals[model.outputs[index]] for index in output_mapping])


def _add_cover(builder: NetlistBuilder, logic: Logic, cover: Cover, fanins: list[int]) -> int:
    """Add the gates of `cover`, whose arguments are the literals `fanins`; return its literal."""
    is_off_set = cover.value == ["0"]
    arity = len(fanins)
    if 0 < arity <= MAX_ARITY:
        on_rows = set().union(*map(expand_cube, cover.cubes))
        if is_off_set:
            on_rows ^= set(range(1 << arity))
        # A gate of the gate set is kept unchanged, so that a circuit of such gates keeps its size.
        if arity > 1 and all(literal > 1 and not literal & 1 for literal in fanins):
            for gate, order in product(logic.gates, permutations(range(arity))):
                if gate.arity == arity and permute_row_bits(on_rows, order) == gate.on_rows:
                    return builder.add_gate(gate, [fanins[index] for index in order])
        if arity == 1 and on_rows == {0} and not get_gate_library(logic.gates).has_free_inversion:
            return builder.add_negation(fanins[0])
        if arity == 2:
            return builder.add_function(sum(1 << row for row in on_rows), *fanins)
    disjunction = 0
    for cube in cover.cubes:
        literals = [x ^ (bit == "0") for x, bit in zip(fanins, cube, strict=True) if bit != "-"]
        disjunction = builder.add_disjunction(
            disjunction, reduce(builder.add_conjunction, literals, 1)
        )
    return disjunction ^ is_off_set
