"""Extracts, verifies and exports the best circuit of a search."""

from pathlib import Path
from typing import Any

from jaxgp.base.errors import Stopped
from jaxgp.circuits.domain import get_best_netlist, get_unsolved_advice
from jaxgp.circuits.export import WRITERS, CheckedCircuit
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import TruthTable
from jaxgp.io.output_files import validate_output_suffix
from jaxgp.storage.result import Result

EXIT_UNSOLVED = 1


def best_netlist(result: Result) -> Netlist:
    """Extract the best circuit of a search.

    Args:
        result: The result of a circuit search with one cell.

    Returns:
        The best run's circuit, without dead or duplicate gates.

    Raises:
        InputError: If `result` has several cells.
    """
    return get_best_netlist(result.only_cell)


def validate_export_path(path: Path | str, target: Any) -> None:
    """Raise `InputError` if `path` is unwritable, unsupported or the source file of `target`."""
    source = target.source if isinstance(target, TruthTable) else target
    validate_output_suffix(path, WRITERS, source if isinstance(source, str | Path) else None)


def verify_best_circuit(result: Result, target: Any) -> CheckedCircuit:
    """Return a `CheckedCircuit` of the best netlist of `result` and the table of `target`."""
    netlist = best_netlist(result)
    problem = result.only_cell.settings["problem"]
    names = problem["output_names"]
    is_search_target = isinstance(target, str | Path) and Path(target).stem == problem["name"]
    outputs = names if is_search_target and len(set(names)) == len(names) else None
    return CheckedCircuit(netlist, load_target(target, netlist.inputs, outputs))


def export_verified_circuit(result: Result, circuit: CheckedCircuit, path: Path | str) -> None:
    """Write `circuit` to `path`, or raise `Stopped` if it is wrong on any row."""
    if wrong := circuit.wrong_rows:
        raise Stopped(
            f"not exported: no run solved {circuit.table.name}, and the best circuit is wrong on "
            f"{wrong:,} of {circuit.table.rows:,} rows; {get_unsolved_advice(result.only_cell)}",
            EXIT_UNSOLVED,
        )
    circuit.write_file(path)


def export_best(result: Result, target: Any, path: Path | str) -> Netlist:
    """Verify the best circuit of a search on every row and write it to a file.

    Args:
        result: The result of a circuit search with one cell.
        target: The target that was searched for, in any form that `jaxgp.table` accepts.
        path: The output file. Its suffix selects the format.

    Returns:
        The exported circuit.

    Raises:
        Stopped: If the best circuit is wrong on any row.
        InputError: If the suffix is not supported, or `path` is the target's file or cannot be
            written.
    """
    validate_export_path(path, target)
    circuit = verify_best_circuit(result, target)
    export_verified_circuit(result, circuit, path)
    return circuit.netlist
