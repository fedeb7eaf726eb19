"""The commands that search for, sample and replay ants, and that manage trails."""

from collections.abc import Callable
from typing import Any

import click

import jaxgp
from jaxgp.base.errors import require
from jaxgp.cli import options
from jaxgp.cli.grouped import Sections, define_command
from jaxgp.cli.options import (
    make_boolean_option,
    make_choice_option,
    make_integer_option,
    make_method_options,
    make_options,
    make_string_option,
)
from jaxgp.cli.output import print_documents, print_json, print_result, print_status
from jaxgp.cli.searching import DomainOptions, SearchCommand
from jaxgp.report.document import Code, Document, Table, Text

_PROGN3 = make_boolean_option(
    "--progn3",
    "Give tree ants PROGN3, which evaluates three arguments in order.  [default: on a torus]",
    "progn3",
)


def _parse_position(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    """Split `text` of the form "ROW,COLUMN" into a tuple, which `Rules` validates."""
    tokens = (text or "").replace(",", " ").split()
    return tuple(int(token) if token.isdecimal() else token for token in tokens) or text


def _make_trail_option(multiple: bool = False) -> click.Option:
    from jaxgp.ants.catalogue import DEFAULT_TRAIL

    summary = "Repeat it for several trails." if multiple else "The grids of food, or parts."
    help = f"{summary} A name from `jaxgp trails list`, or a file.  [default: {DEFAULT_TRAIL}]"
    return make_string_option("--trail", "NAME_OR_FILE", help, multiple=multiple)


def _make_rule_sections() -> Sections:
    from jaxgp.ants.trail import HEADINGS

    rules = [
        click.Option(
            ["--edge", "torus"],
            type=click.Choice(["fence", "torus"], case_sensitive=False),
            callback=lambda ctx, option, edge: None if edge is None else edge == "torus",
            help="Whether a step off the grid ends the part, or wraps around.",
        ),
        make_integer_option("--max-moves", "The maximum moves in each part; 0 for no limit."),
        make_integer_option("--max-turns", "The maximum turns in each part; 0 for no limit."),
        make_integer_option(
            "--max-actions", "The maximum moves plus turns in each part; 0 for no limit."
        ),
        make_string_option(
            "--start", "ROW,COLUMN", "The initial position, from 0.", callback=_parse_position
        ),
        make_choice_option("--heading", HEADINGS, "The initial heading."),
        make_boolean_option(
            "--restart", "Whether eating restarts the program.", "restart_on_eating"
        ),
    ]
    return {"Simulation rules, which default to the trail's": rules}


def _make_linear_options() -> list[click.Option]:
    from jaxgp.ants.linear import TEMPERAMENTS, LinearSpace

    help = (
        "A thoughtful linear ant loads an action into a register, and a hyper one also executes "
        f"it.  [default: {TEMPERAMENTS[0]}]"
    )
    temperament = make_choice_option("--temperament", TEMPERAMENTS, help)
    return [temperament, *make_options(LinearSpace, "registers")]


def _build_search_options() -> DomainOptions:
    from jaxgp.ants.domain import METHODS, TREE_DEFAULTS
    from jaxgp.ants.linear import LinearSpace
    from jaxgp.ants.machine import MachineSpace
    from jaxgp.ants.page_based import BIASES
    from jaxgp.ants.tree_programs import AntTreeSpace

    prior = make_boolean_option(
        "--prior",
        "Whether new states step onto food ahead by design. Published ants have to learn that.  "
        "[default: yes]",
        "prior",
    )
    bias = make_choice_option(
        "--bias",
        BIASES,
        "Whether crossover, or both crossover and mutation, favours the instructions that ate "
        "food.  [default: none]",
    )
    representation = make_choice_option(
        "--representation",
        ("tree", "linear", "machine"),
        "The program representation, whose options above apply.  [default: tree]",
    )
    method_sections = {
        "For --method splice-climb": [
            prior,
            *make_options(MachineSpace),
            *make_method_options(METHODS["splice-climb"]),
        ],
        "For --method linear": [
            *_make_linear_options(),
            *make_options(LinearSpace, "pages", "page_size"),
            *make_method_options(METHODS["linear"]),
            bias,
        ],
        "For --method tree and tree-adf": make_method_options(METHODS["tree"]),
        "The trees of tree, tree-adf, hill-climb and rgat": [
            _PROGN3,
            *make_options(AntTreeSpace, **TREE_DEFAULTS),
        ],
        "For --method rgat, or your own": [representation],
    }
    problem_sections = {"Problem": [_make_trail_option()], **_make_rule_sections()}
    return DomainOptions(METHODS, problem_sections, method_sections)


@click.command("ant", SearchCommand, build_options=_build_search_options)
def search_ant(as_json: bool, **values: Any) -> None:
    """Search for an ant that eats all the food on a trail.

    On a torus, the population of tree ants is 500 by default.
    """
    settings = options.configure_runtime(values)
    print_result(jaxgp.ant(**settings), as_json, values["out"])


def _build_sample_sections() -> Sections:
    representation = make_choice_option(
        "--representation", ("linear", "tree"), "The program representation.  [default: linear]"
    )
    ant_options = [_make_trail_option(), representation, *_make_linear_options(), _PROGN3]
    return {"For ants": ant_options, **_make_rule_sections()}


@define_command("sample", _build_sample_sections)
def sample_ants(**settings: Any) -> tuple[Any, Callable[[], Document]]:
    """Give the --sizes of ants as numbers of instructions, or of tree nodes."""
    from jaxgp.sampling.report import build_sizes_document

    require("sizes" in settings, "sample ants needs --sizes, such as --sizes 8,16,32")
    size_counts = jaxgp.sample_ants(settings.pop("trail", None), **settings)
    return size_counts, lambda: build_sizes_document(size_counts)


def _build_replay_sections() -> Sections:
    cell = make_string_option("--cell", "N_OR_LABEL", "The cell.  [default: that of the best ant]")
    run = make_integer_option("--run", "The run of that cell.  [default: its best]")
    save = make_string_option(
        "--save", "FILE", "Draw the path (.png, .svg or .pdf), or animate it (.gif)."
    )
    return {
        "For a result directory": [cell, run],
        "For a linear program": _make_linear_options(),
        "Trails": [_make_trail_option(multiple=True)],
        **_make_rule_sections(),
        "Output": [save, *options.FORMATS],
    }


@define_command("replay", _build_replay_sections)
@click.argument("program", nargs=-1, required=True)
def replay_ant(program: tuple[str, ...], save: str | None, as_json: bool, **values: Any) -> None:
    """List an ant's program and simulate it.

    PROGRAM is hexadecimal words, an S-expression, a file that holds either, or a result directory.
    A directory also supplies the trail and the rules.
    """
    from jaxgp.ants.notes import format_trail_notes

    settings = options.configure_runtime(values)
    del settings["progress"]
    if save:
        from jaxgp.ants.animation import WALK_FILE_SUFFIXES, save_walk
        from jaxgp.report.saving import validate_picture_path

        path = validate_picture_path(save, WALK_FILE_SUFFIXES)
    replays = jaxgp.replay(" ".join(program), list(settings.pop("trail", [None])), **settings)
    if save:
        for number, replay in enumerate(replays, 1):
            numbered_path = path.with_stem(f"{path.stem}-{number}")
            save_walk(replay, path if len(replays) == 1 else numbered_path)
    first = replays[0]
    summaries = [_summarise_replay(replay) for replay in replays]
    notes = format_trail_notes((replay.trail.name, replay.trail.rules) for replay in replays)
    origin = {} if first.cell is None else {"cell": first.cell, "run": first.run}
    if as_json:
        data = summaries[0] if len(summaries) == 1 else {"trails": summaries}
        print_json({**data, **origin, "notes": notes, "listing": first.listing})
        return
    if origin:
        notes.insert(0, f"This is the best ant of run {first.run} in cell {first.cell}.")
    title = "; ".join(
        f"{summary['total']} of {sum(summary['pellets'])} pellets on {summary['trail']}"
        for summary in summaries
    )
    listing = Code("\n".join(first.listing))
    tables = map(_build_food_table, summaries)
    print_documents(Document(title, [*map(Text, notes), listing, *tables]))


def _summarise_replay(replay: Any) -> dict[str, Any]:
    return {
        "trail": replay.trail.name,
        "rules": vars(replay.trail.rules),
        "total": sum(replay.food),
        "food": replay.food,
        "pellets": list(replay.trail.pellets),
        "steps": [len(part.actions) for part in replay.parts],
        "last_pellet": replay.last_pellet,
    }


def _build_food_table(summary: dict[str, Any]) -> Table:
    columns = (summary[name] for name in ("food", "pellets", "steps", "last_pellet"))
    rows = [(number, *row) for number, row in enumerate(zip(*columns, strict=True), 1)]
    header = ("part", "food", "of", "actions", "last pellet eaten at action")
    return Table(f"Food by part on {summary['trail']}", header, rows)


@define_command("list", {"Output": options.FORMATS})
def list_trails(as_json: bool) -> None:
    """List the named trails, and whether each is available."""
    trails = jaxgp.list_trails()
    if as_json:
        print_json({"trails": [trail._asdict() for trail in trails]})
        return
    rows = [(trail.name, "yes" if trail.available else "no", trail.description) for trail in trails]
    print_documents(Document("Trails", [Table("", ("name", "available", "description"), rows)]))


@define_command("download", {"Output": [options.JSON]})
@click.argument("names", nargs=-1)
def download_trails(names: tuple[str, ...], as_json: bool) -> None:
    """Download the published trails, and verify their SHA-256."""
    paths = {name: str(path) for name, path in jaxgp.download_trails(names).items()}
    if as_json:
        print_json(paths)
    for name, path in paths.items():
        print_status(f"{name}: {path}")


def _print_trail(trail: Any, as_json: bool) -> None:
    from jaxgp.ants.notes import format_trail_notes
    from jaxgp.ants.trail_files import to_grid_text

    grid = to_grid_text(trail)
    if as_json:
        print_json(
            {"name": trail.name, "food": trail.food, "rules": vars(trail.rules), "grid": grid}
        )
    else:
        print(grid.rstrip("\n"))
        print_status(" ".join(format_trail_notes([(trail.name, trail.rules)])))


@define_command("show", {"Output": [options.JSON]})
@click.argument("trail")
def show_trail(trail: str, as_json: bool) -> None:
    """Print a trail as a plain grid."""
    _print_trail(jaxgp.load_trail(trail), as_json)


_PARTS = make_integer_option("--parts", "The number of grids.  [default: 9]")


@define_command("generate", {"Trail": [options.SEED, _PARTS], "Output": [options.JSON]})
def generate_trail(as_json: bool, **values: Any) -> None:
    """Print a new solvable trail in San Mateo's style."""
    settings = {"seed": 0} | options.collect_settings(values)
    _print_trail(jaxgp.generate_trail(**settings), as_json)


_TRAIL_COMMANDS = click.Group(
    "trails",
    [list_trails, download_trails, show_trail, generate_trail],
    help="List, download, show and generate trails.",
)
COMMANDS = [search_ant, replay_ant, _TRAIL_COMMANDS, sample_ants]
