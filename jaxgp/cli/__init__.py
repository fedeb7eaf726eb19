"""The CLI entry point. JAX is imported only by the invoked command, not by `jaxgp --help`."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from jaxgp import __version__
from jaxgp.base.errors import InputError, Stopped
from jaxgp.cli.commands import RESULT_COMMANDS, make_sample_command, run_study
from jaxgp.cli.grouped import Group
from jaxgp.cli.searching import SearchCommand
from jaxgp.core.domain import DOMAIN_PACKAGES, import_domain_module

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
# `jaxgp.papers` depends on `jaxgp.cli`, as the domains do, so it is imported dynamically.
_PAPER_COMMANDS_MODULE = "jaxgp.papers.commands"


def build_command_group() -> click.Group:
    """Build the `jaxgp` command from the common commands and those of each installed domain."""
    search_commands: list[click.Command] = []
    other_commands: list[click.Command] = []
    samplers = {}
    for domain_name in DOMAIN_PACKAGES:
        module = import_domain_module(domain_name, "commands")
        for command in module.COMMANDS if module else ():
            if command.name == "sample":
                samplers[domain_name] = command
            elif isinstance(command, SearchCommand):
                search_commands.append(command)
            else:
                other_commands.append(command)
    if samplers:
        other_commands.append(make_sample_command(samplers))
    group = Group(
        help="Genetic-programming experiments in large batches, with confidence intervals.",
        epilog="`jaxgp COMMAND --help` lists a command's options. Integers may be written "
        "1000000, 1,000,000 or 1e6.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        sections={
            "Search": search_commands,
            "Studies": [run_study, *import_module(_PAPER_COMMANDS_MODULE).COMMANDS],
            "Stored results": RESULT_COMMANDS,
            "Problems and programs": other_commands,
        },
    )
    return click.version_option(__version__, prog_name="jaxgp")(group)


def _exit_with_message(message: object, status: int) -> NoReturn:
    print("jaxgp:", " ".join(str(message).splitlines()), file=sys.stderr)
    sys.exit(status)


def main() -> None:
    """Run the command in `sys.argv`, and report each expected error in one line."""
    # Importing and tracing allocate many long-lived objects, which the collector need not scan.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # The idle BLAS threads of NumPy and SciPy would otherwise busy-wait on every core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_command_group()(prog_name="jaxgp", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
    except click.ClickException as error:
        _exit_with_message(error.format_message(), EXIT_BAD_INPUT)
    except (InputError, OSError) as error:
        _exit_with_message(error, EXIT_BAD_INPUT)
    except Stopped as stop:
        _exit_with_message(stop, stop.status)
    except click.Abort:
        _exit_with_message("interrupted", EXIT_INTERRUPTED)
