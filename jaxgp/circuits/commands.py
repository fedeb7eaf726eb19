"""The commands that search for circuits, sample them, and print truth tables."""

import sys
from collections.abc import Callable
from typing import Any

import click

import jaxgp
from jaxgp.base.errors import require
from jaxgp.cli import options
from jaxgp.cli.grouped import Sections, define_command
from jaxgp.cli.options import (
    make_flag_option,
    make_integer_option,
    make_method_options,
    make_options,
    make_string_option,
)
from jaxgp.cli.output import print_documents, print_json, print_result, print_status
from jaxgp.cli.searching import DomainOptions, SearchCommand
from jaxgp.report.document import Block, Document, Table, Text

MAX_PRINTED_ROWS = 64

_TARGET_OPTIONS = [
    make_integer_option(
        "--inputs",
        "The number of inputs of a rule, or of input columns in a spreadsheet.  "
        "[default: 3 for a rule]",
    ),
    make_string_option("--outputs", "NAMES", "Keep only these outputs.  [default: all]"),
]


def _make_gate_set_option() -> click.Option:
    from jaxgp.circuits.gates import LANG_NAMES

    help = f"The gate types, such as and,or,not,if or all.  [default: {','.join(LANG_NAMES)}]"
    return make_string_option("--gate-set", "GATES", help)


def _build_search_options() -> DomainOptions:
    from jaxgp.circuits.domain import METHODS
    from jaxgp.circuits.graph.climbing import DEFAULT_GATES
    from jaxgp.circuits.graph.space import GraphSpace
    from jaxgp.circuits.minimiser.method import Minimising
    from jaxgp.trees.space import TreeSpace

    method_sections = {
        "For --method goal-split": [
            *make_options(GraphSpace),
            make_flag_option("--minimise", "Minimise the solutions. --runs is then 2 by default."),
            *make_options(Minimising),
            make_string_option(
                "--start", "FILE", "Minimise this BLIF circuit, which must be correct on every row."
            ),
        ],
        "For --method graph-climb": [
            *make_options(GraphSpace, max_gates=DEFAULT_GATES),
            *make_method_options(METHODS["graph-climb"]),
        ],
        "For --method gp": make_method_options(METHODS["gp"]),
        "The trees of gp, hill-climb and rgat": make_options(TreeSpace),
        "For --method cgp": make_method_options(METHODS["cgp"]),
    }
    export = make_string_option(
        "--export",
        "FILE",
        "Write the best circuit, if it is correct on every row, as .blif, .v, .dot, .sexp, .infix "
        "or .py.",
    )
    problem_sections = {"Problem": [*_TARGET_OPTIONS, _make_gate_set_option()]}
    return DomainOptions(METHODS, problem_sections, method_sections, [export])


@click.command("circuit", SearchCommand, build_options=_build_search_options)
@click.argument("target")
def search_circuit(target: str, export: str | None, as_json: bool, **values: Any) -> None:
    """Search for a circuit that computes a truth table.

    TARGET is a rule number, a name such as even-parity-5, or a .pla, .truth, .plu or .csv file.
    """
    table = jaxgp.table(target, values.pop("inputs"), values.pop("outputs"))
    # The summary includes the notes. If stdout is redirected, also print them to stderr.
    if not sys.stdout.isatty():
        for note in table.notes:
            print_status(note)
    settings = options.configure_runtime(values)
    from jaxgp.circuits.export.best import (
        export_verified_circuit,
        validate_export_path,
        verify_best_circuit,
    )

    if export:
        validate_export_path(export, target)
    result = jaxgp.circuit(table, **settings)
    best = verify_best_circuit(result, table)
    gate_count, depth = best.netlist.gate_count, best.netlist.depth
    metrics = {"gates": gate_count, "depth": depth, "wrong_rows": best.wrong_rows}
    exported = None
    try:
        if export:
            export_verified_circuit(result, best, export)
            exported = export
    finally:
        print_result(
            result, as_json, values["out"], circuit=metrics, exported=exported, notes=table.notes
        )
    if export:
        print_status(f"Wrote {export}: {gate_count} gates, depth {depth}, right on every row.")


@define_command("table", {"Table": _TARGET_OPTIONS, "Output": options.FORMATS})
@click.argument("target")
def print_truth_table(target: str, as_json: bool, **values: Any) -> None:
    """Print the truth table of a rule number, a name or a file."""
    from jaxgp.circuits.truth_table import unpack_rows

    table = jaxgp.table(target, **values)
    description = table.describe()
    if as_json:
        print_json(description)
        return
    row_count = min(table.rows, MAX_PRINTED_ROWS)
    on, care = unpack_rows(table.on, row_count), unpack_rows(table.care, row_count)
    rows = []
    for row in range(row_count):
        inputs = [row >> index & 1 for index in range(table.inputs)]
        outputs = zip(on[:, row], care[:, row], strict=True)
        rows.append([*inputs, *(str(int(bit)) if is_cared else "-" for bit, is_cared in outputs)])
    counts = [
        (output["name"], output["ones"], output["zeros"], output["dont_cares"])
        for output in description["outputs"]
    ]
    heading = "Rows" if row_count == table.rows else f"The first {row_count} of {table.rows:,} rows"
    blocks: list[Block] = [
        Text(f"Inputs: {', '.join(table.input_names)}"),
        *map(Text, table.notes),
        Table("Outputs", ("output", "ones", "zeros", "don't-cares"), counts),
        Table(heading, (*table.input_names, *table.output_names), rows),
    ]
    print_documents(Document(table.name, blocks))


def _build_sample_sections() -> Sections:
    from jaxgp.trees.space import TreeSpace

    target = make_string_option(
        "--target", "TARGET", "Count circuits by their number of correct rows of this table."
    )
    show = click.Option(
        ["--show", "shown_rules"],
        type=click.IntRange(0, 255),
        multiple=True,
        metavar="RULE",
        help="Print the first circuit drawn for this rule, and its smallest formula.",
    )
    gates = make_options(TreeSpace, "gates")
    return {"For circuits": [target, *_TARGET_OPTIONS, _make_gate_set_option(), *gates, show]}


@define_command("sample", _build_sample_sections)
def sample_circuits(
    shown_rules: tuple[int, ...] = (), **settings: Any
) -> tuple[Any, Callable[[], Document]]:
    """Omit --target to count circuits by rule number, beside the exact probabilities."""
    from jaxgp.circuits.sampling import build_rules_document
    from jaxgp.sampling.report import build_sizes_document

    if "target" not in settings and "sizes" not in settings:
        rule_counts = jaxgp.sample_circuits(**settings)
        return rule_counts, lambda: build_rules_document(rule_counts, list(shown_rules))
    require(not shown_rules, "--show is for rules: with --sizes, examples are shown anyway")
    require("target" in settings, "--sizes needs --target, such as --target even-parity-3")
    if "sizes" not in settings:
        settings["sizes"] = settings.pop("gates", jaxgp.trees.TreeSpace.gates)
    size_counts = jaxgp.sample_sizes(**settings)
    return size_counts, lambda: build_sizes_document(size_counts)


COMMANDS = [search_circuit, print_truth_table, sample_circuits]
