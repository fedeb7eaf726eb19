"""Writes a verified circuit to a file, in the format that the file's suffix selects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jaxgp.base.errors import require
from jaxgp.circuits.export.hardware import format_blif, format_verilog
from jaxgp.circuits.export.readable import (
    format_graphviz,
    format_infix,
    format_python,
    format_s_expressions,
)
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.truth_table import TruthTable
from jaxgp.io.output_files import validate_output_suffix
from jaxgp.io.text_file import write_text

WRITERS: dict[str, Callable[[Netlist, TruthTable], list[str]]] = {
    ".blif": format_blif,
    ".v": format_verilog,
    ".dot": format_graphviz,
    ".gv": format_graphviz,
    ".sexp": format_s_expressions,
    ".sexpr": format_s_expressions,
    ".lisp": format_s_expressions,
    ".infix": format_infix,
    ".txt": format_infix,
    ".py": format_python,
}


@dataclass(frozen=True)
class CheckedCircuit:
    """A netlist and its target table. The result of comparing them is cached."""

    netlist: Netlist
    table: TruthTable

    @cached_property
    def wrong_rows(self) -> int:
        """The number of rows on which the netlist differs from the table."""
        return self.netlist.wrong_rows(self.table)

    def write_file(self, path: str | Path) -> None:
        """Write the circuit to `path`, or raise `InputError` if it is wrong on any row."""
        path = Path(path)
        table = self.table
        format_lines = WRITERS[validate_output_suffix(path, WRITERS, table.source)]
        require(
            not self.wrong_rows,
            f"{path}: not written, as the circuit is wrong on {self.wrong_rows:,} of the "
            f"{table.rows:,} rows",
        )
        write_text(path, "\n".join(format_lines(self.netlist, table)) + "\n")


def export(netlist: Netlist, table: TruthTable, path: str | Path) -> None:
    """Verify a circuit on every row and write it to a file.

    Args:
        netlist: The circuit.
        table: Its target, which also supplies the port names.
        path: The output file. Its suffix selects the format: .blif, .v, .dot, .gv, .sexp, .sexpr,
            .lisp, .infix, .txt or .py.

    Raises:
        InputError: If the circuit is wrong on any row, the suffix is not supported, or `path` is
            the table's source file or cannot be written.
    """
    CheckedCircuit(netlist, table).write_file(path)
