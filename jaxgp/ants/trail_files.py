"""Trail files: plain grids, DEAP's grids, grids of digits, ECJ's .trl and Java arrays."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxgp.ants.trail import SAN_MATEO_RULES, SANTA_FE_RULES, Grid, Rules, Trail, validate_shapes
from jaxgp.base.errors import InputError, require
from jaxgp.io.text_file import read_text

MAX_FILE_BYTES = 8 * 2**20

ECJ_SIZE = re.compile(r"\s*([0-9]{1,9})\s+([0-9]{1,9})")
DIGIT_ROW = re.compile(r"\s*(?:[01]+|[01](?:[\s,;]+[01])+)[,;]*")
START = "S"
JAVA_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
JAVA_ARRAY = re.compile(r"\[\]\s*(?:\w+\s*)?(?:=\s*)?\{(?=\s*[{}])([^;]*)")
JAVA_ROW = re.compile(r"\{([^{}]*)\}")


class Row(NamedTuple):
    """One row of a grid, with its line number in the file."""

    line: int
    squares: Sequence[str]


def read_parts(path: Path) -> tuple[tuple[Grid, ...], Rules]:
    """Read the parts of a trail file, and return them with the format's default rules."""
    return parse_parts(path, read_text(path, MAX_FILE_BYTES))


def parse_parts(path: Path, text: str) -> tuple[tuple[Grid, ...], Rules]:
    """Detect the format of `text` and parse it as `read_parts` does. `path` is for messages."""
    rows = [Row(ordinal, line.rstrip()) for ordinal, line in enumerate(text.split("\n"), 1)]
    content = list(dropwhile(lambda row: not row.squares or _is_title(row), rows))
    if "[][]" in text or path.suffix.lower() == ".java":
        return _parse_java_parts(path, text), SAN_MATEO_RULES
    require(content, f"{path}, line 1: there is no grid; write rows of # for food and . for none")
    if DIGIT_ROW.fullmatch(str(content[0].squares)):
        blocks = _split_parts(content, " \t,;")
        return _build_grids(path, blocks, food="1", empty="0"), SANTA_FE_RULES
    if ECJ_SIZE.fullmatch(str(content[0].squares)) or path.suffix.lower() == ".trl":
        return (_parse_ecj_part(path, content[0], content[1:]),), SANTA_FE_RULES
    if any(START in row.squares for row in content if not _is_title(row)):
        return _parse_deap_parts(path, content)
    return _build_grids(path, _split_parts(content), food="#", empty="."), SAN_MATEO_RULES


def to_grid_text(trail: Trail) -> str:
    """Format a trail as a plain grid file, which does not include the rules.

    Args:
        trail: The trail to format.

    Returns:
        Rows of `#` for food and `.` for an empty square, with an empty line between parts.
    """
    return "\n".join(
        "".join("".join(row) + "\n" for row in np.where(part, "#", ".")) for part in trail.parts
    )


def _is_title(row: Row) -> bool:
    """Return whether `row` is a title, defined as having at least 3 distinct letters."""
    letters = {square.lower() for square in row.squares if square.isalpha()}
    return len(letters) >= 3 and ".." not in str(row.squares).rstrip(".")


def _split_parts(rows: list[Row], ignored: str = "") -> list[list[Row]]:
    """Split `rows` into parts, removing titles and the `ignored` characters."""
    deletions = str.maketrans("", "", ignored)
    blocks = [
        [Row(line, str(text).translate(deletions)) for line, text in dropwhile(_is_title, block)]
        for is_nonempty, block in groupby(rows, lambda row: bool(row.squares))
        if is_nonempty
    ]
    return [_dedent_rows(block) for block in blocks if block]


def _parse_deap_parts(path: Path, rows: list[Row]) -> tuple[tuple[Grid, ...], Rules]:
    # DEAP ignores spaces, and its copy of Santa Fe has one inside a row.
    blocks = _split_parts(rows, " ")
    parts = _build_grids(path, blocks, food="#", empty=f".{START}")
    starts = [
        ((index, mark.start()), row.line)
        for block in blocks
        for index, row in enumerate(block)
        for mark in re.finditer(START, str(row.squares))
    ]
    for start, line in starts:
        require(
            start == starts[0][0],
            f"{path}, line {line}: {START} marks another start than on line {starts[0][1]}",
        )
    return parts, replace(SANTA_FE_RULES, start=starts[0][0])


def _dedent_rows(rows: list[Row]) -> list[Row]:
    indent = min((len(row.squares) - len(str(row.squares).lstrip()) for row in rows), default=0)
    return [Row(row.line, row.squares[indent:]) for row in rows]


def _parse_ecj_part(path: Path, header: Row, rows: list[Row]) -> Grid:
    location = f"{path}, line {header.line}"
    size = ECJ_SIZE.fullmatch(str(header.squares))
    if size is None:
        raise InputError(f"{location}: a .trl file starts with its WIDTH and HEIGHT, such as 32 32")
    width, height = int(size[1]), int(size[2])
    validate_shapes(location, [(height, width)])
    part = np.zeros((height, width), bool)
    for index, row in enumerate(rows):
        if row.squares:
            _validate_squares(path, row, food="#", empty=". ")
            require(
                index < height and len(row.squares) <= width,
                f"{path}, line {row.line}: this row reaches outside the {width} columns and "
                f"{height} rows that line {header.line} states",
            )
            part[index, : len(row.squares)] = [square == "#" for square in row.squares]
    require(part.any(), f"{location}: this grid has no food; mark it with #")
    return part


def _parse_java_parts(path: Path, text: str) -> tuple[Grid, ...]:
    code = JAVA_COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    line_starts = [0, *(newline.end() for newline in re.finditer("\n", code))]
    blocks = []
    for array in JAVA_ARRAY.finditer(code):
        rows = [
            Row(bisect_right(line_starts, row.start()), row[1].replace(",", " ").split())
            for row in JAVA_ROW.finditer(code, *array.span(1))
        ]
        require(
            rows and JAVA_ROW.sub("", array[1]).replace(",", "").strip() == "}",
            f"{path}, line {bisect_right(line_starts, array.start())}: this array must be "
            "rows such as {0,1,0}, closed by };",
        )
        blocks.append(rows)
    require(blocks, f"{path}, line 1: there is no array such as int[][] trail = {{{{0,1,0}}}};")
    return _build_grids(path, blocks, food="1", empty="0")


def _build_grids(path: Path, blocks: list[list[Row]], food: str, empty: str) -> tuple[Grid, ...]:
    for ordinal, rows in enumerate(blocks, 1):
        first = rows[0]
        for row in rows:
            _validate_squares(path, row, food, empty)
            require(
                len(row.squares) == len(first.squares),
                f"{path}, line {row.line}: this row has {len(row.squares)} squares, but the "
                f"part's first row, on line {first.line}, has {len(first.squares)}",
            )
        require(
            any(food in row.squares for row in rows),
            f"{path}, line {first.line}: part {ordinal} has no food; mark it with {food}",
        )
    validate_shapes(str(path), [(len(rows), len(rows[0].squares)) for rows in blocks])
    return tuple(np.array([list(row.squares) for row in rows]) == food for rows in blocks)


def _validate_squares(path: Path, row: Row, food: str, empty: str) -> None:
    allowed = {food, *empty}
    for column, square in enumerate(row.squares, 1):
        if square not in allowed:
            raise InputError(
                f"{path}, line {row.line}: unknown character {square[:10]!r} in square {column}; "
                f"write {food} for food and {empty[0]} for none"
            )
