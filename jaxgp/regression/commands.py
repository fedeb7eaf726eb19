"""The command that searches for formulas."""

from typing import Any

import click

import jaxgp
from jaxgp.cli import options
from jaxgp.cli.output import print_result, print_status
from jaxgp.cli.searching import DomainOptions, SearchCommand
from jaxgp.io.output_files import validate_output_suffix


def _build_options() -> DomainOptions:
    from jaxgp.regression.domain import METHODS
    from jaxgp.regression.settings import DataSettings, FitSettings
    from jaxgp.trees import PrimitiveSpace

    problem_sections = {
        "Data": options.make_options(DataSettings),
        "Formulas": options.make_options(FitSettings),
    }
    method_sections = {
        "For --method gp": options.make_method_options(METHODS["gp"]),
        "The trees of every method": options.make_options(PrimitiveSpace),
        "For --method cgp": options.make_method_options(METHODS["cgp"]),
    }
    export = options.make_string_option(
        "--export", "FILE", "Write the best formula as .txt, .py or .tex."
    )
    return DomainOptions(METHODS, problem_sections, method_sections, [export])


@click.command("regress", SearchCommand, build_options=_build_options)
@click.argument("data", metavar="NAME_OR_CSV")
def search_formula(data: str, export: str | None, as_json: bool, **values: Any) -> None:
    """Search for a formula that fits a table of numbers, or a benchmark.

    The benchmarks are koza-1 to 3, nguyen-1 to 12, keijzer-1 to 15, and pagie-1 and 2. For a file,
    these defaults differ: --mutation-rate 0.25 --elites 1 --max-size 48 --initial-depth 4.
    """
    settings = options.configure_runtime(values)
    from jaxgp.regression.formula import SUFFIXES

    if export:
        validate_output_suffix(export, SUFFIXES, data, values["test"])
    result = jaxgp.regress(data, **settings)
    exported = None
    try:
        if export:
            jaxgp.best_formula(result).save(export)
            exported = export
    finally:
        print_result(result, as_json, values["out"], exported=exported)
    if export:
        print_status(f"Wrote {export}: the formula of run {result.best['run']}.")


COMMANDS = [search_formula]
