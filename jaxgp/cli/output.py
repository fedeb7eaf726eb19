"""Printing of results and status messages."""

import json
import sys
from itertools import batched
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from jaxgp.report.document import Document
    from jaxgp.storage.result import Result

_RUNS_PER_WRITE = 1000


def print_json(data: Any) -> None:
    """Print `data` as one line of strict JSON."""
    print(json.dumps(data, allow_nan=False))


def print_status(message: str) -> None:
    """Print `message` to standard error, with non-printable characters escaped."""
    from jaxgp.report.formatting import escape_unprintable

    print(escape_unprintable(message), file=sys.stderr)


def print_documents(*documents: "Document") -> None:
    """Print `documents` for a terminal, or only their tables if `--latex` was given."""
    from jaxgp.report import latex, terminal

    for document in documents:
        if "latex" in click.get_current_context().meta.get("formats", ()):
            print(*map(latex.format_tabular, latex.get_named_tables(document).values()), sep="\n")
        else:
            terminal.show(document)


def print_result(
    result: "Result", as_json: bool, output_directory: Any = None, **extra_json: Any
) -> None:
    """Print the summary of `result`. JSON also has `extra_json`, and the runs of a single cell."""
    if as_json:
        _print_result_json(result, extra_json)
    else:
        from jaxgp.report.experiment_page import summary_document

        print_documents(summary_document(result))
    print_output_location(output_directory)


def _print_result_json(result: "Result", extra_json: dict[str, Any]) -> None:
    from jaxgp.report.ranking import build_confirmation_command, rank_cells
    from jaxgp.report.settings import get_varied_settings
    from jaxgp.report.summaries import collect_notes

    cells = [{"settings": cell.settings, "summary": cell.summary} for cell in result.cells]
    data = {"device": result.device, "seed": result.manifest["seed"], **extra_json}
    data["notes"] = list(dict.fromkeys([*data.get("notes", ()), *collect_notes(result)]))
    if len(cells) > 1:
        ranking = rank_cells(result.cells)
        varied = get_varied_settings(result.cells)
        data["cells"] = [
            {"cell": index, "varied": varied[index], **cell} for index, cell in enumerate(cells)
        ]
        data["ranking"] = [row._asdict() for row in ranking]
        print_json(data | {"confirm": build_confirmation_command(result, ranking)})
        return
    # The runs are streamed, because millions of them would not fit in memory as one string.
    sys.stdout.write(json.dumps(data | cells[0], allow_nan=False)[:-1] + ', "runs": [')
    separator = ""
    for runs in batched(result.only_cell.iter_runs(), _RUNS_PER_WRITE):
        sys.stdout.write(separator + json.dumps(runs)[1:-1])
        separator = ", "
    print("]}")


def print_output_location(output_directory: Any) -> None:
    """Print the report's location to standard error, unless `output_directory` is None."""
    if output_directory:
        print_status(f"Stored in {output_directory}: open report.html there.")
