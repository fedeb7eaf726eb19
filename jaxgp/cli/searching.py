"""The base of the search commands: their common options, and options from the user's classes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from jaxgp.base.errors import InputError
from jaxgp.cli import options
from jaxgp.cli.grouped import Command, Sections

if TYPE_CHECKING:
    from jaxgp.methods.registry import MethodRegistry

_USER_OPTIONS_KEY = "user options"


class DomainOptions(NamedTuple):
    """The methods and CLI options that a domain adds to the common search options.

    Attributes:
        methods: The methods that `--method` can name.
        problem_sections: The options that define the problem.
        method_sections: The options of the methods and their spaces. A field of a user's class
            replaces an option of the same name.
        output_options: Additional options for the section "Output".
    """

    methods: "MethodRegistry"
    problem_sections: Sections
    method_sections: Sections
    output_options: Sequence[click.Option] = ()


class SearchCommand(Command):
    """A search command, with an option for each setting of a user's `--method module:name`."""

    def __init__(
        self, *args: Any, build_options: Callable[[], DomainOptions], **kwargs: Any
    ) -> None:
        super().__init__(*args, sections=self._build_sections, **kwargs)
        self._get_domain_options = cache(build_options)

    def _build_sections(self) -> Sections:
        from jaxgp.api.cells import CellSettings

        domain = self._get_domain_options()
        method_help = [
            f"The search method.  [default: {next(iter(domain.methods))}]",
            *(f"- {name}: {spec.summary}" for name, spec in domain.methods.items()),
            "- MODULE:NAME: your subclass of jaxgp.Method.",
        ]
        method = options.make_string_option("--method", "NAME", "\n".join(method_help))
        budgets = options.make_options(CellSettings, "runs", "budget", "case_budget")
        fitness, measures = options.make_options(CellSettings, "fitness", "measures")
        max_time, out, history = options.make_execution_options("max_time", "out", "history")
        return {
            **domain.problem_sections,
            "Search": [method, fitness],
            "Runs and limits": [*budgets, options.SEED, max_time],
            "Output": [out, *domain.output_options, history, measures, *options.FORMATS],
            **domain.method_sections,
            **options.make_hardware_sections(),
        }

    def get_sections(self, ctx: click.Context) -> Sections:
        return {"Settings of your code": ctx.meta.get(_USER_OPTIONS_KEY, [])} | self.sections

    def iter_user_options(self, ctx: click.Context, args: list[str]) -> Iterator[click.Option]:
        """Yield options from the user's classes. Each is registered before the next is built."""
        values, _ = self.parse_known_args(ctx, args)
        if ":" in values.get("method", ""):
            method = import_user_object(values["method"], values)
            if isinstance(method, type):
                yield from options.make_user_options(method)

    def parse_known_args(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[dict[str, Any], list[str]]:
        """Return the values of the options registered so far, and the remaining arguments."""
        lenient_ctx = click.Context(self, ctx, resilient_parsing=True, ignore_unknown_options=True)
        raw_values, remaining, parameters = self.make_parser(lenient_ctx).parse_args(list(args))
        values = {}
        for parameter in parameters:
            if isinstance(raw_value := raw_values.get(str(parameter.name)), str | bool):
                # The final parse rejects an invalid value, once all the options are registered.
                with suppress(click.BadParameter):
                    values[str(parameter.name)] = parameter.type(raw_value, parameter, ctx)
        return values, remaining

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        reserved_names = {"json", *(parameter.name for parameter in self.get_params(ctx))}
        for section in self._get_domain_options().method_sections.values():
            reserved_names -= {option.name for option in section}
        user_options = ctx.meta.setdefault(_USER_OPTIONS_KEY, [])
        for option in self.iter_user_options(ctx, args):
            if option.name not in reserved_names:
                user_options.append(option)
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            if not any(":" in argument for argument in args):
                raise
            raise InputError(
                f"{error.format_message()} A setting of your own is a bool, int, float or str "
                "field of a class decorated with @dataclass(frozen=True)."
            ) from error


def import_user_object(reference: str, values: dict[str, Any]) -> Any:
    """Configure JAX with `values["cores"]`, then import `reference`, which may run JAX code."""
    from jaxgp.core.settings import import_object

    options.configure_runtime({"cores": values.get("cores")})
    return import_object(reference, Path.cwd())
