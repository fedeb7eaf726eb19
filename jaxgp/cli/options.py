"""Command-line options, most of which are derived from dataclass fields.

An option that is not given has the value None, which selects the library's default.
"""

import inspect
import re
from collections.abc import Sequence
from dataclasses import Field, fields, is_dataclass
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

import click

from jaxgp.base.errors import require
from jaxgp.cli.grouped import Sections

if TYPE_CHECKING:
    from jaxgp.methods.registry import MethodSpec

_SCALAR_TYPES = {"bool", "int", "float", "str"}
_MAX_DIGITS = 30


class IntegerParamType(click.ParamType):
    """An integer, written as 1000000, 1,000,000 or 1e6."""

    name = "n"

    def convert(self, value: Any, param: Any, ctx: Any) -> int:
        groups = str(value).split(",")
        try:
            number = Decimal("".join(groups))
            has_valid_groups = all(len(group) == 3 for group in groups[1:])
            if has_valid_groups and number.adjusted() < _MAX_DIGITS and number == int(number):
                return int(number)
        except (InvalidOperation, ValueError, OverflowError):
            pass
        self.fail(f"{value!r} is not an integer", param, ctx)


def make_integer_option(name: str, help: str) -> click.Option:
    """Return the option `name`, which accepts an integer such as 1000, 1,000 or 1e3."""
    return click.Option([name], type=IntegerParamType(), help=help)


def make_string_option(name: str, metavar: str, help: str, **kwargs: Any) -> click.Option:
    """Return an option that takes a string. `kwargs` are passed to `click.Option`."""
    return click.Option([name], metavar=metavar, help=help, **kwargs)


def make_choice_option(name: str, choices: Sequence[str], help: str) -> click.Option:
    """Return an option that takes one of `choices`, in any letter case."""
    return click.Option([name], type=click.Choice(choices, case_sensitive=False), help=help)


def make_flag_option(name: str, help: str) -> click.Option:
    """Return the flag `name`, whose value is True if it is given, and otherwise None."""
    return click.Option([name], is_flag=True, default=None, help=help)


def make_boolean_option(name: str, help: str, setting_name: str) -> click.Option:
    """Return the pair `--name/--no-name`, which sets `setting_name`."""
    return click.Option([f"{name}/--no{name[1:]}", setting_name], default=None, help=help)


def make_options(owner: Any, *names: str, **defaults: Any) -> list[click.Option]:
    """Return an option for each field of a dataclass that is declared with `jaxgp.setting`.

    Args:
        owner: The dataclass.
        *names: The fields to include, in this order. By default, all are included.
        **defaults: Values to show in place of the defaults of the fields.
    """
    declared = {field.name: field for field in fields(owner) if "help" in field.metadata}
    return [
        _make_field_option(declared[name], defaults.get(name, declared[name].default))
        for name in names or declared
    ]


def make_method_options(spec: "MethodSpec") -> list[click.Option]:
    """Return an option for each setting of `spec.method_class`, showing `spec.defaults`."""
    return make_options(spec.method_class, **spec.defaults)


def make_user_options(owner: Any) -> list[click.Option]:
    """Return an option for each scalar field of `owner`, a user's dataclass or its instance."""
    options = []
    for field in fields(owner) if is_dataclass(owner) else ():
        default = getattr(owner, field.name, None)
        if field.init and _get_scalar_types(field, default):
            options.append(_make_field_option(field, default))
    return options


def _get_scalar_types(field: Field, default: Any) -> set[str]:
    """Return the scalar type names in the annotation of `field`, or else the type of `default`."""
    annotation = field.type if isinstance(field.type, str) else inspect.formatannotation(field.type)
    annotation = re.sub(r"^Optional\[(.*)\]$", r"\1", annotation)
    return _SCALAR_TYPES & set(annotation.split(" | ")) or _SCALAR_TYPES & {type(default).__name__}


def _make_field_option(field: Field, default: Any) -> click.Option:
    help = field.metadata.get("help", "")
    if default is not None:
        help = f"{help}  [default: {_format_default(default)}]".strip()
    name = "--" + field.name.replace("_", "-")
    scalar_types = _get_scalar_types(field, default)
    if "bool" in scalar_types:
        return make_boolean_option(name, help, field.name)
    value_type: Any = str
    if choices := field.metadata.get("choices"):
        value_type = click.Choice(choices, case_sensitive=False)
    elif "float" in scalar_types:
        value_type = float
    elif "int" in scalar_types:
        value_type = IntegerParamType()
    metavar = field.metadata.get("metavar")
    return click.Option([name, field.name], type=value_type, metavar=metavar, help=help)


def _format_default(default: Any) -> str:
    if isinstance(default, bool):
        return "yes" if default else "no"
    return f"{default:,}" if isinstance(default, int) else str(default)


def _record_format(ctx: click.Context, option: click.Parameter, is_given: bool) -> bool:
    """Store the output format in `ctx.meta`, where `print_documents` reads it."""
    if is_given:
        ctx.meta["formats"] = [*ctx.meta.get("formats", ()), option.name]
        require(len(ctx.meta["formats"]) == 1, "give --json or --latex, not both")
    return is_given


JSON = click.Option(
    ["--json", "as_json"], is_flag=True, callback=_record_format, help="Print one JSON object."
)
_LATEX = click.Option(
    ["--latex"],
    is_flag=True,
    expose_value=False,
    callback=_record_format,
    help="Print only the tables, as LaTeX.",
)
FORMATS = [JSON, _LATEX]
SEED = make_integer_option("--seed", "The random seed, which determines the results.  [default: 0]")
_CORES = make_integer_option("--cores", "CPU cores to use.  [default: all that are allocated]")


def make_execution_options(*names: str) -> list[click.Option]:
    """Return the options for the `ExecutionOptions` fields in `names`. This imports JAX."""
    from jaxgp.engine.execution import ExecutionOptions

    return make_options(ExecutionOptions, *names)


def make_device_options(*extra_names: str) -> list[click.Option]:
    """Return `--device`, `--cores`, and the execution options called `extra_names`."""
    device, *extra_options = make_execution_options("device", *extra_names)
    return [device, _CORES, *extra_options]


def make_hardware_sections() -> Sections:
    """Return the help sections "Devices" and "Distributed execution", with their options."""
    return {
        "Devices": make_device_options("batch", "memory"),
        "Distributed execution": make_execution_options(
            "shard", "distributed", "coordinator", "processes", "process_id"
        ),
    }


def collect_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Return the option `values` that were given, as settings for the library."""
    settings = {name: value for name, value in values.items() if value not in (None, ())}
    require(
        "out" in settings or "history" not in settings,
        "--history has no effect without --out, the directory for history.csv",
    )
    return settings


def configure_runtime(values: dict[str, Any]) -> dict[str, Any]:
    """Configure JAX and the trace cache, and return the given `values` plus `progress=True`."""
    from jaxgp.engine.devices import configure
    from jaxgp.engine.trace_cache import enable_trace_cache

    settings = collect_settings(values)
    configure(settings.pop("cores", None))
    enable_trace_cache()
    return settings | {"progress": True}
