"""The commands that are independent of any domain."""

from typing import Any

import click

import jaxgp
from jaxgp.cli import options
from jaxgp.cli.grouped import Command, Sections, define_command
from jaxgp.cli.options import (
    make_choice_option,
    make_flag_option,
    make_integer_option,
    make_string_option,
)
from jaxgp.cli.output import print_documents, print_json, print_output_location, print_result
from jaxgp.report.document import Block, Document, Text

_directories_argument = click.argument("directories", nargs=-1, required=True)
_COST_UNIT = make_choice_option(
    "--by",
    ("evaluations", "cases"),
    "The unit of cost: programs evaluated, or the cases, such as rows, that they were scored on.  "
    "[default: evaluations]",
)
_CELLS = make_string_option(
    "--cells",
    "LIST",
    "Only these cells, each of which is one problem with one method: indices such as 0,3-5, or a "
    "label.  [default: all]",
)


def _build_study_sections() -> Sections:
    return {
        "Runs and limits": [
            _CELLS,
            make_integer_option("--runs", "Independent runs of each cell.  [default: the study's]"),
            make_integer_option("--seed", "The random seed.  [default: the study's, or 0]"),
            *options.make_execution_options("max_time"),
        ],
        "Output": [*options.make_execution_options("out", "history"), *options.FORMATS],
        **options.make_hardware_sections(),
    }


@define_command("run", _build_study_sections)
@click.argument("study")
def run_study(study: str, as_json: bool, **values: Any) -> None:
    """Run a study: a TOML file that combines problems, methods and settings."""
    settings = options.configure_runtime(values)
    print_result(jaxgp.run(study, **settings), as_json, values["out"])


@define_command("report", {"Output": options.FORMATS})
@click.argument("directory")
def regenerate_report(directory: str, as_json: bool) -> None:
    """Regenerate the report and figures of a stored experiment."""
    print_result(jaxgp.write_report(directory), as_json, directory)


_COMPARISON_OPTIONS = [
    make_string_option(
        "--metric",
        "COLUMN",
        "Rank and test by this numeric column of runs.csv.  "
        "[default: test_errors where there are test rows, or else the cost]",
    ),
    make_flag_option(
        "--higher-is-better",
        "Higher values of --metric are better, as they always are for solved and food.",
    ),
    _COST_UNIT,
]


@define_command("compare", {"Comparison": _COMPARISON_OPTIONS, "Output": options.FORMATS})
@_directories_argument
def compare_experiments(
    directories: tuple[str, ...],
    metric: str | None,
    higher_is_better: bool | None,
    by: str | None,
    as_json: bool,
) -> None:
    """Rank the cells of stored experiments, and test their differences."""
    from jaxgp.api.results import load_cells
    from jaxgp.report import comparing, ranking, summaries

    cells = load_cells(directories, by)
    comparisons, warning = comparing.compare_cells(cells, metric, bool(higher_is_better))
    ranking_rows = ranking.rank_cells(cells, metric, bool(higher_is_better))
    notes = [warning] if warning else []
    if as_json:
        data = {
            "comparisons": [comparison.as_dict() for comparison in comparisons],
            "notes": notes,
            "cells": [
                {"cell": index, **cell.summary, "label": cell.label}
                for index, cell in enumerate(cells)
            ],
            "ranking": [row._asdict() for row in ranking_rows],
        }
        print_json(data)
        return
    blocks: list[Block] = [
        *map(Text, notes),
        *summaries.build_result_tables(cells)[:2],
        summaries.build_statistics_legend(cells),
        *ranking.build_ranking_blocks(cells, ranking_rows),
        *summaries.build_comparison_blocks(comparisons, [cell.label for cell in cells]),
    ]
    print_documents(Document("Comparison", blocks))


_COLUMNS = make_string_option("--columns", "LIST", "Only these columns, by header.  [default: all]")


@define_command("latex", {"Table": [_COLUMNS, _COST_UNIT]})
@click.argument("table")
@_directories_argument
def print_latex_table(table: str, directories: tuple[str, ...], **values: Any) -> None:
    """Print a table of stored experiments as LaTeX.

    TABLE is summary, final, ranking, work, comparisons, or another name in a result's tables/.
    """
    print(jaxgp.latex(table, *directories, **values), end="")


_X_AXIS = make_choice_option(
    "--by", ("evaluations", "generation", "cases"), "The x axis.  [default: as in report.html]"
)
_FIGURE_FILE_OPTIONS = [
    make_string_option("--save", "FILE", "The .pdf, .svg or .png file to write.", required=True),
    make_string_option(
        "--width", "INCHES", "The width.  [default: 3.33, one column of two]", type=float
    ),
]


@define_command("figure", {"Figure": [_CELLS, _X_AXIS], "Output": _FIGURE_FILE_OPTIONS})
@click.argument("panel")
@_directories_argument
def save_figure(panel: str, directories: tuple[str, ...], **values: Any) -> None:
    """Draw one panel of stored experiments for a paper.

    PANEL is success, errors, size, costs, or another of the report's. An unknown name lists them.
    """
    jaxgp.figure(panel, *directories, **options.collect_settings(values))


_MERGED_DIRECTORY = make_string_option(
    "--out", "DIR", "The directory for the merged experiment.", required=True
)


@define_command("merge", {"Output": [_MERGED_DIRECTORY, *options.FORMATS]})
@_directories_argument
def merge_directories(directories: tuple[str, ...], out: str, as_json: bool) -> None:
    """Merge the directories of an experiment's shards."""
    print_result(jaxgp.merge(directories, out), as_json, out)


def make_sample_command(samplers: dict[str, Command]) -> Command:
    """Combine the domains' `sample` commands into one.

    Args:
        samplers: The command of each domain, by the domain's name. Its callback returns the
            counts, and a function that builds their document.
    """

    def build_sections() -> Sections:
        from jaxgp.sampling.api import DEFAULT_SAMPLES

        max_time, out = options.make_execution_options("max_time", "out")
        sections = {
            "Samples and limits": [
                make_integer_option(
                    "--samples", f"Programs to draw, of each size.  [default: {DEFAULT_SAMPLES:,}]"
                ),
                make_string_option(
                    "--sizes", "LIST", "Count programs of these sizes by fitness: 5,10,20 or 1-9."
                ),
                make_flag_option("--exhaustive", "Enumerate every tree of each size once."),
                options.SEED,
                max_time,
            ]
        }
        for sampler in samplers.values():
            sections |= sampler.sections
        sections["Output"] = [out, *options.FORMATS]
        sections["Devices"] = options.make_device_options()
        return sections

    @define_command("sample", build_sections)
    @click.argument("domain", default=next(iter(samplers)), type=click.Choice(samplers, False))
    def sample_programs(domain: str, as_json: bool, **values: Any) -> None:
        settings = options.configure_runtime(values)
        counts, build_document = samplers[domain].callback(**settings)  # type: ignore[misc]
        if as_json:
            print_json(counts.as_dict())
        else:
            print_documents(build_document())
        print_output_location(values["out"])

    summary = "Draw uniform random programs, and count them by behaviour or fitness."
    details = [str(sampler.help) for sampler in samplers.values()]
    sample_programs.help = "\n\n".join([summary, *details])
    return sample_programs


RESULT_COMMANDS: list[click.Command] = [
    compare_experiments,
    regenerate_report,
    print_latex_table,
    save_figure,
    merge_directories,
]
