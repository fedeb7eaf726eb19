"""The command that searches on a user's problem."""

from collections.abc import Iterator
from typing import Any

import click

import jaxgp
from jaxgp.base.errors import InputError
from jaxgp.cli import options
from jaxgp.cli.output import print_result
from jaxgp.cli.searching import DomainOptions, SearchCommand, import_user_object


class EvolveCommand(SearchCommand):
    """A search command that adds an option for each setting of the problem and of its space."""

    def iter_user_options(self, ctx: click.Context, args: list[str]) -> Iterator[click.Option]:
        from jaxgp.core.settings import Settings
        from jaxgp.custom.settings import RESERVED_NAMES, construct_problem, list_space_settings

        yield from super().iter_user_options(ctx, args)
        values, remaining = self.parse_known_args(ctx, args)
        # An unregistered option may have been parsed as the `problem` argument.
        candidates = [values.get("problem", ""), *remaining]
        references = [text for text in candidates if ":" in text and not text.startswith("-")]
        if not references:
            return
        user_object = import_user_object(references[0], values)
        problem_options = {
            str(option.name): option
            for option in options.make_user_options(user_object)
            if option.name not in RESERVED_NAMES
        }
        yield from problem_options.values()
        # Parse again with `problem_options` registered, since the space may depend on them.
        values, _ = self.parse_known_args(ctx, args)
        settings = Settings({name: values.get(name) for name in problem_options})
        try:
            problem = construct_problem(user_object, settings)
        except InputError:
            if values.get("help"):
                return
            raise
        space_settings = set(list_space_settings(problem)) - RESERVED_NAMES
        for option in options.make_user_options(problem.space):
            if option.name in space_settings:
                yield option


def _build_options() -> DomainOptions:
    from jaxgp.custom.domain import METHODS

    method_sections = {
        "For --method gp": options.make_method_options(METHODS["gp"]),
        "For --method cgp": options.make_method_options(METHODS["cgp"]),
    }
    return DomainOptions(METHODS, {}, method_sections)


@click.command("evolve", EvolveCommand, build_options=_build_options)
@click.argument("problem", metavar="MODULE:NAME")
def search_custom_problem(problem: str, as_json: bool, **values: Any) -> None:
    """Search on a problem that you define.

    MODULE:NAME is a subclass of jaxgp.Problem, or an instance of one. With it, --help also lists
    the settings of the problem, of its space, and of a --method that you define.
    """
    settings = options.configure_runtime(values)
    print_result(jaxgp.evolve(problem, **settings), as_json, values["out"])


COMMANDS = [search_custom_problem]
