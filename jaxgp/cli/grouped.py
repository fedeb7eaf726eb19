"""Commands whose help lists their options, or their subcommands, under headings."""

import textwrap
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import click

from jaxgp.backend.jax_internals import hide_gpus
from jaxgp.io.output_files import protect_inputs

# Options by heading. An option of several methods is listed under each, with that one's default.
type Sections = dict[str, list[click.Option]]

_OUTPUT_FILE_OPTIONS = ("--export", "--save")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_COMMAND_COLUMN_WIDTH = 14
_OPTION_COLUMN_WIDTH = 28


class Command(click.Command):
    """A command whose options are grouped in sections.

    `sections` may be a function that builds them. It is called only if this command is chosen, so
    it may import JAX and the dataclasses that declare the settings.
    """

    def __init__(
        self, *args: Any, sections: Sections | Callable[[], Sections], **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._section_source = sections

    @cached_property
    def sections(self) -> Sections:
        return self._section_source() if callable(self._section_source) else self._section_source

    def make_context(
        self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any
    ) -> click.Context:
        """Apply `--device cpu` and input protection before parsing `args`, which imports JAX."""
        if _parse_device(args) == "cpu":
            hide_gpus()
        if parent and any(argument.startswith(_OUTPUT_FILE_OPTIONS) for argument in args):
            parent.with_resource(protect_inputs())
        return super().make_context(info_name, args, parent, **extra)

    def get_sections(self, ctx: click.Context) -> Sections:
        """Return the option sections for the invocation `ctx`. A subclass may add sections."""
        return self.sections

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Return the parameters. Of several options with one name, the first parses the value."""
        options_by_name: dict[str | None, click.Parameter] = {}
        for options in self.get_sections(ctx).values():
            for option in options:
                options_by_name.setdefault(option.name, option)
        return [*options_by_name.values(), *super().get_params(ctx)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self.get_sections(ctx).items():
            rows = filter(None, (option.get_help_record(ctx) for option in options))
            _write_section(formatter, heading, rows, _OPTION_COLUMN_WIDTH)


class Group(click.Group):
    """A group whose help lists its commands under headings."""

    def __init__(self, sections: dict[str, list[click.Command]], **kwargs: Any) -> None:
        commands = [command for section in sections.values() for command in section]
        super().__init__(commands=commands, **kwargs)
        self.sections = sections

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in self.sections.items():
            rows = [(str(command.name), command.get_short_help_str(200)) for command in commands]
            _write_section(formatter, heading, rows, _COMMAND_COLUMN_WIDTH)


def define_command(
    name: str, sections: Sections | Callable[[], Sections]
) -> Callable[[Callable], Command]:
    """Return a decorator that turns a function into the `Command` called `name`."""
    return click.command(name, Command, sections=sections)


def _parse_device(args: list[str]) -> str:
    """Return the value of `--device` in lower case, without building any other option."""
    command = click.Command(None, params=[click.Option(["--device"])], add_help_option=False)
    ctx = command.make_context(
        None, list(args), ignore_unknown_options=True, resilient_parsing=True
    )
    return str(ctx.params.get("device")).lower()


def _write_section(
    formatter: click.HelpFormatter, heading: str, rows: Iterable[tuple[str, str]], term_width: int
) -> None:
    """Write `rows` under `heading`, in a column of `term_width`, without wrapping at hyphens."""
    lines = []
    indent = " " * term_width
    for term, description in rows:
        description = description.replace("[default: ", f"[default:{_NO_BREAK_SPACE}")
        wrapped = [
            line.replace(_NO_BREAK_SPACE, " ")
            for paragraph in description.splitlines()
            for line in textwrap.wrap(
                paragraph,
                formatter.width,
                initial_indent=indent,
                subsequent_indent=f"{indent}  " if paragraph.startswith("- ") else indent,
                break_on_hyphens=False,
            )
        ]
        first_line = wrapped.pop(0).lstrip() if wrapped and len(term) + 4 <= term_width else ""
        lines += [f"  {term:<{term_width - 2}}{first_line}".rstrip(), *wrapped]
    if lines:
        formatter.write("\n".join(["", f"{heading}:", *lines, ""]))
