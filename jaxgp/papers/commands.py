"""The command that reproduces published experiments."""

from typing import Any

import click

import jaxgp
from jaxgp.cli import options
from jaxgp.cli.grouped import Sections, define_command
from jaxgp.cli.options import make_flag_option, make_integer_option, make_string_option
from jaxgp.cli.output import print_documents, print_json, print_output_location

_PAPERS = ("lang", "wilson-heywood", "koza-ants", "goldman-punch")


def _build_sections() -> Sections:
    max_time, out = options.make_execution_options("max_time", "out")
    quick = make_flag_option("--quick", "Run a small version, as a smoke test.")
    runs = make_integer_option(
        "--runs",
        "Runs of each method on each problem.  "
        "[default: 1,000 for lang, 100 for the ants, 50 for goldman-punch]",
    )
    samples = make_integer_option(
        "--samples", "Random circuits to generate and test.  [default: 1e9]"
    )
    trail = make_string_option(
        "--trail",
        "NAME_OR_FILE",
        "The ants' trail.  [default: san-mateo if it is available, or else foothills]",
    )
    return {
        "Runs and limits": [quick, runs, options.SEED, max_time],
        "For lang": [samples],
        "For wilson-heywood and koza-ants": [trail],
        "Output": [out, *options.FORMATS],
        "Devices": options.make_device_options("memory"),
    }


@define_command("reproduce", _build_sections)
@click.argument("paper", required=False, type=click.Choice(_PAPERS, case_sensitive=False))
def reproduce_paper(paper: str | None, as_json: bool, **values: Any) -> None:
    """Reproduce the experiment of one paper, or of all four.

    Without --out, the results are stored in a directory under jaxgp-output.
    """
    settings = options.configure_runtime(values)
    from jaxgp.papers.studies import get_default_directory

    settings.setdefault("out", get_default_directory(paper, settings))
    study = jaxgp.reproduce(paper, **settings)
    if as_json:
        print_json(study.as_dict())
    else:
        print_documents(*study.documents)
    print_output_location(settings["out"])


COMMANDS = [reproduce_paper]
