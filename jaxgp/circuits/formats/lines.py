"""The .pla, .plu and .truth formats, which share comments, titles and keywords such as `.i 5`."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from jaxgp.base.errors import InputError, require
from jaxgp.circuits.formats.cubes import DASH, ONE, ZERO, Characters, Cubes, make_character_matrix
from jaxgp.circuits.truth_table import (
    WORD_BITS,
    TruthTable,
    make_indexed_names,
    select_outputs,
    unpack_rows,
    validate_table_size,
)

# Three consecutive letters that cannot be hexadecimal digits or don't-cares.
PROSE = re.compile(r"(?![a-fx]{3})[^\W\d_]{3}", re.IGNORECASE)
# In a list of names, # starts a comment only at the start of a word: CS# is a name.
COMMENT, COMMENT_AMONG_NAMES = re.compile("#"), re.compile(r"(?<![^\s,;|])#")
# The maximum output count before --outputs is applied, which bounds default name generation.
MAX_FILE_OUTPUTS = 100_000
SEPARATORS = str.maketrans("|,;", "   ")
SEPARATED_NAME = re.compile(r"(?:\[[^][]*\]|\([^()]*\)|[^,;|])+")
# Unicode dashes that word processors substitute for an ASCII hyphen.
DASHES = "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"


def format_title_note(line: int) -> str:
    """Format the note that line number `line` was skipped as a title."""
    return f"Line {line} is taken for a title and skipped."


def extract_content_lines(text: str) -> tuple[list[tuple[int, str]], list[str]]:
    """Return the (line number, line) pairs of the data in `text`, and a note per title line."""
    lines: list[tuple[int, str]] = []
    notes = []
    for line_number, raw_line in enumerate(text.split("\n"), 1):
        has_names = raw_line.lstrip().lower().startswith((".ilb", ".ob"))
        line = (COMMENT_AMONG_NAMES if has_names else COMMENT).split(raw_line, 1)[0]
        line = line.strip() if has_names else line.translate(SEPARATORS).strip()
        if not lines and not line.startswith(".") and PROSE.search(line):
            notes.append(format_title_note(line_number))
        elif line:
            lines.append((line_number, line))
    return lines, notes


class KeywordFile:
    """A file of `.i`, `.o` and other keywords, and rows, up to `.e` or `.end`."""

    def __init__(
        self, path: Path, text: str, output_names: Sequence[str], extra_keywords: Collection[str]
    ) -> None:
        self.path = path
        self._has_end_marker = False
        self.keywords: dict[str, tuple[int, list[str]]] = {}
        self.rows: list[tuple[int, str]] = []
        supported = (".i", ".o", ".p", ".ilb", ".ob", ".model", *extra_keywords)
        lines, self.notes = extract_content_lines(text)
        for line_number, line in lines:
            if not line.startswith("."):
                self.rows.append((line_number, line))
                continue
            keyword = line.translate(SEPARATORS).split()[0]
            values = line.removeprefix(keyword).split()
            keyword = keyword.lower()
            if keyword in (".e", ".end"):
                self._has_end_marker = True
                if line_number != lines[-1][0]:
                    self.notes.append(f"The text after {keyword} on line {line_number} is skipped.")
                break
            location = f"{path}, line {line_number}"
            require(
                keyword in supported,
                f"{location}: {keyword[:20]!r} is not a supported keyword "
                f"({' '.join(supported)} .e)",
            )
            first, first_values = self.keywords.setdefault(keyword, (line_number, values))
            require(values == first_values, f"{location}: {keyword} contradicts line {first}")
        inputs, outputs = self._parse_count(".i", "inputs"), self._parse_count(".o", "outputs")
        validate_table_size(inputs, 1, self.locate_keyword(".i"))
        if outputs > MAX_FILE_OUTPUTS:
            validate_table_size(inputs, outputs, self.locate_keyword(".o"))
        self.input_names = self._parse_names(".ilb", make_indexed_names("x", inputs))
        self.output_names = self._parse_names(".ob", make_indexed_names("y", outputs))
        self._output_indices = select_outputs(
            output_names, self.output_names, inputs, self.locate_keyword(".o")
        )
        self.width = inputs + outputs

    def build_cubes(self, lines: Sequence[int], cells: Characters) -> Cubes:
        """Build cubes from rows of `width` characters, keeping only the selected outputs."""
        inputs = len(self.input_names)
        names = [self.output_names[k] for k in self._output_indices]
        columns = [*range(inputs), *(inputs + k for k in self._output_indices)]
        return Cubes(self.path, self.input_names, names, lines, cells[:, columns])

    def locate_keyword(self, keyword: str) -> str:
        """Return the file name and line number of `keyword`, for an error message."""
        return f"{self.path}, line {self.keywords[keyword][0]}"

    def check_row_count(self, rows: int, keyword: str = ".p") -> None:
        """Raise if `rows` is below the `keyword` count without `.e`; note any other mismatch."""
        if keyword not in self.keywords or (declared := self._parse_count(keyword, "rows")) == rows:
            return
        require(
            self._has_end_marker or rows > declared,
            f"{self.locate_keyword(keyword)}: {keyword} declares {declared:,} rows, but the file "
            f"stops after {rows:,} with no .e, so it may be truncated; if not, end it with .e",
        )
        self.notes.append(f"The file says {keyword} {declared}, but its row count is {rows}.")

    def _parse_count(self, keyword: str, description: str) -> int:
        if keyword not in self.keywords:
            raise InputError(f"{self.path}: no {keyword} line gives the number of {description}")
        value = " ".join(self.keywords[keyword][1])
        require(
            re.fullmatch(r"[0-9]{1,18}", value),
            f"{self.locate_keyword(keyword)}: {keyword} needs the number of {description}, "
            f"not {value[:20]!r}",
        )
        return int(value)

    def _parse_names(self, keyword: str, default: tuple[str, ...]) -> tuple[str, ...]:
        if keyword not in self.keywords:
            return default
        # Split on spaces, as Espresso does. With fewer names than columns, also on `,;|`.
        words = self.keywords[keyword][1]
        names = tuple(name for word in words if (name := word.strip(",;|")))
        if len(names) < len(default):
            names = tuple(name for word in words for name in SEPARATED_NAME.findall(word))
        require(
            len(names) == len(default),
            f"{self.locate_keyword(keyword)}: {len(names)} names for {len(default)} columns",
        )
        return names


TYPES = ("f", "fd", "fr", "fdr", "r", "dr")
INPUT_SYNONYMS = str.maketrans(dict.fromkeys("2xX" + DASHES, "-"))
OUTPUT_SYNONYMS = INPUT_SYNONYMS | str.maketrans("43", "1~")
BAD_INPUT = re.compile(r"[^01-]")
BAD_OUTPUT = re.compile(r"[^01~-]")


def read_pla(path: Path, text: str, outputs: Sequence[str]) -> TruthTable:
    """Parse Espresso's PLA format, in which the leftmost column is input 0."""
    file = KeywordFile(path, text, outputs, extra_keywords=[".type"])
    pla_type = "fd"
    if ".type" in file.keywords:
        pla_type = " ".join(file.keywords[".type"][1]).lower()
        require(
            pla_type in TYPES,
            f"{file.locate_keyword('.type')}: .type must be one of {', '.join(TYPES)}",
        )
    lines, rows = _join_rows(file)
    file.check_row_count(len(rows))
    if not rows:
        file.notes.append("The file lists no rows.")
    cubes = file.build_cubes(lines, make_character_matrix(rows, file.width))
    if "f" in pla_type and "r" in pla_type:
        return cubes.build_on_off_table(file.notes, dash_overrides="d" in pla_type)
    on = cubes.find_marked_outputs(ONE) if "f" in pla_type else ~cubes.find_marked_outputs(ZERO)
    dont_care = cubes.find_marked_outputs(DASH) if "d" in pla_type else np.zeros_like(on)
    return cubes.build_table(on, ~dont_care, file.notes)


def _join_rows(file: KeywordFile) -> tuple[list[int], list[str]]:
    """Return each row's first line number and characters. A row may span complete lines."""
    inputs = len(file.input_names)
    lines, rows = [], []
    row = ""
    for line_number, line in file.rows:
        fragment = "".join(line.split())
        if not row:
            lines.append(line_number)
        elif len(row) + len(fragment) > file.width:
            break
        row += fragment
        if len(row) > file.width:
            break
        if len(row) == file.width:
            left = row[:inputs].translate(INPUT_SYNONYMS)
            right = row[inputs:].translate(OUTPUT_SYNONYMS)
            if invalid := BAD_INPUT.search(left) or BAD_OUTPUT.search(right):
                raise InputError(
                    f"{file.path}, line {lines[-1]}: {invalid.group()!r} is not valid there; "
                    "an input is 0, 1 or -, and an output is 0, 1, - or ~"
                )
            rows.append(left + right)
            row = ""
    if row:
        raise InputError(
            f"{file.path}, line {lines[-1]}: the row has {len(row)} characters, "
            f"but .i {inputs} and .o {file.width - inputs} require {file.width}"
        )
    return lines, rows


DECIMAL = re.compile(r"[0-9]{1,20}")


def read_plu(path: Path, text: str, outputs: Sequence[str]) -> TruthTable:
    """Parse Cartesian GP's PLU format: lines of decimal words, each with 32 rows in any order."""
    file = KeywordFile(path, text, outputs, extra_keywords=[".t"])
    require(file.rows, f"{path}: the file lists no rows")
    file.check_row_count(len(file.rows), ".p" if ".p" in file.keywords else ".t")
    words = np.array([_parse_words(file, *row) for row in file.rows], np.uint32)
    rows_per_line = min(WORD_BITS, 1 << len(file.input_names))
    bits = unpack_rows(words[:, :, None], rows_per_line).transpose(0, 2, 1).reshape(-1, file.width)
    lines = [line_number for line_number, _ in file.rows for _ in range(rows_per_line)]
    cells = bits.astype(np.uint8) + np.uint8(ZERO)
    return file.build_cubes(lines, cells).build_on_off_table(file.notes)


def _parse_words(file: KeywordFile, line_number: int, line: str) -> list[int]:
    location = f"{file.path}, line {line_number}"
    words = []
    for word in line.split():
        if not DECIMAL.fullmatch(word) or int(word) >> WORD_BITS:
            raise InputError(
                f"{location}: {word[:24]!r} is not a decimal number from 0 to 2^32 - 1"
            )
        words.append(int(word))
    require(
        len(words) == file.width,
        f"{location}: the row has {len(words)} words, but .i and .o require {file.width}",
    )
    return words


BAD_DIGIT = re.compile(r"[^01-]")


def read_truth(path: Path, text: str, outputs: Sequence[str]) -> TruthTable:
    """Parse the IWLS contest format: one line of 2^n binary digits per output, with row 0 last."""
    lines, notes = extract_content_lines(text)
    require(lines, f"{path}: the file has no line of binary digits")
    columns: list[str] = []
    for line_number, line in lines:
        location = f"{path}, line {line_number}"
        digits = "".join(line.split())
        if invalid := BAD_DIGIT.search(digits):
            raise InputError(f"{location}: {invalid.group()!r} is not 0, 1, or - for a don't-care")
        columns.append(digits)
        require(
            len(digits) == len(columns[0]),
            f"{location}: {len(digits)} digits, but line {lines[0][0]} has {len(columns[0])}",
        )
        require(
            len(digits).bit_count() == 1,
            f"{location}: {len(digits)} digits, but n inputs require 2^n",
        )
        validate_table_size(len(digits).bit_length() - 1, 1, location)
    names = make_indexed_names("y", len(columns))
    rows = len(columns[0])
    output_indices = select_outputs(outputs, names, rows.bit_length() - 1, location)
    cells = make_character_matrix([columns[k] for k in output_indices], rows)[:, ::-1]
    return TruthTable.from_rows(
        path.stem, cells == ONE, cells != DASH, (), [names[k] for k in output_indices], notes
    )
