"""Reads a combinational circuit in Berkeley's BLIF, as ABC and Yosys write it."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from jaxgp.base.errors import InputError, require
from jaxgp.circuits.formats.signatures import reject_unsupported_format
from jaxgp.io.text_file import read_text

MAX_BYTES = 16 << 20
_UNSUPPORTED_COMMANDS = {
    ".latch": "a latch has no truth table",
    ".mlatch": "a latch has no truth table",
    ".gate": "a library's gates are not known here; in ABC, run unmap before write_blif",
    ".subckt": "subcircuits are not read; in Yosys, run synth -flatten before write_blif",
    ".search": "other files are not read; flatten the circuit into one model",
}


class Cover(NamedTuple):
    """A `.names` block at `line`: the signal is `value` where `fanins` match one of `cubes`."""

    line: int
    fanins: list[str]
    cubes: list[str]
    value: list[str]


class Model(NamedTuple):
    """A BLIF model. `covers` holds the fan-in cone of the outputs, in topological order."""

    inputs: list[str]
    outputs: list[str]
    covers: dict[str, Cover]


def read_blif(path: Path) -> Model:
    """Read the first model in `path`, ignoring don't-cares, timing and attributes."""
    reject_unsupported_format(path, "design")
    model = Model([], [], {})
    cover = None
    for line, tokens in _split_statements(read_text(path, MAX_BYTES)):
        location = f"{path}, line {line}"
        command = tokens[0].lower()
        if command in (".end", ".exdc") or (
            command == ".model" and (model.outputs or model.covers)
        ):
            break
        require(
            command not in _UNSUPPORTED_COMMANDS,
            f"{location}: {_UNSUPPORTED_COMMANDS.get(command)}",
        )
        if command in (".inputs", ".outputs"):
            (model.inputs if command == ".inputs" else model.outputs).extend(tokens[1:])
        elif command in (".names", ".conn", ".barbuf"):
            require(len(tokens) > 1, f"{location}: {command} needs a signal")
            require(tokens[-1] not in model.covers, f"{location}: {tokens[-1]} is defined twice")
            cover = model.covers[tokens[-1]] = Cover(line, tokens[1:-1], [], [])
            if command != ".names":
                _add_row(cover, "11", location)
        elif not command.startswith(".") and (cover or model.inputs):
            require(cover, f"{location}: a row of a table must follow .names")
            _add_row(cover, "".join(tokens), location)  # type: ignore[arg-type]
    require(
        model.outputs or model.covers, f"{path}: not a BLIF circuit: it has no .outputs or .names"
    )
    model = _infer_ports(model)
    require(model.outputs, f"{path}: it has no .outputs, and every signal feeds another")
    require(len(set(model.inputs)) == len(model.inputs), f"{path}: an input is listed twice")
    return model._replace(covers=_sort_covers(model, path))


def _infer_ports(model: Model) -> Model:
    """Default the inputs to the undriven signals, and the outputs to those with no fanout."""
    fanins = dict.fromkeys(name for cover in model.covers.values() for name in cover.fanins)
    inputs = model.inputs or [name for name in fanins if name not in model.covers]
    outputs = model.outputs or [name for name in model.covers if name not in fanins]
    return Model(inputs, outputs, model.covers)


def _split_statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield (line number, tokens) for each statement in `text`, joining continuation lines."""
    first_line = 1
    tokens: list[str] = []
    for line_number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.partition("#")[0].rstrip()
        first_line = first_line if tokens else line_number
        tokens += line.removesuffix("\\").split()
        if tokens and not line.endswith("\\"):
            yield first_line, tokens
            tokens = []


def _add_row(cover: Cover, row: str, location: str) -> None:
    cube, value = row[:-1], row[-1]
    require(
        len(cube) == len(cover.fanins) and not cube.strip("01-") and value in "01",
        f"{location}: a row here is {len(cover.fanins)} of 0, 1 and -, and then 0 or 1",
    )
    require(cover.value in ([], [value]), f"{location}: the rows of one table must all end alike")
    cover.cubes.append(cube)
    cover.value[:] = [value]


def _sort_covers(model: Model, path: Path) -> dict[str, Cover]:
    needed: dict[str, list[str]] = {}
    pending = [(name, f"{path}") for name in model.outputs]
    while pending:
        name, location = pending.pop()
        cover = model.covers.get(name)
        if name in model.inputs:
            require(not cover, f"{path}, line {cover and cover.line}: {name} is an input")
        elif name not in needed:
            if cover is None:
                raise InputError(f"{location}: {name} is used, but never defined")
            needed[name] = cover.fanins
            pending += ((x, f"{path}, line {cover.line}") for x in cover.fanins)
    try:
        return {x: model.covers[x] for x in TopologicalSorter(needed).static_order() if x in needed}
    except CycleError as error:
        name = error.args[1][0]
        line = model.covers[name].line
        raise InputError(f"{path}, line {line}: {name} depends on itself") from error
