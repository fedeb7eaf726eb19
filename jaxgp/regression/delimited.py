"""Find the separator, the header and the data rows of a delimited text file."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path

from jaxgp.base.errors import InputError, require
from jaxgp.io.delimited_table import DelimitedTable, Row
from jaxgp.regression.number_formats import is_missing, is_number
from jaxgp.regression.table import Table

# In order of preference, since a comma or a space can also occur within a number.
_SEPARATORS = "\t;|, "
# The lines sampled to infer the layout, and the characters per line to infer the separator.
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 10_000
_COMMENT_MARKER = re.compile(r'[ "]*(?:#|//|%)+')
_INLINE_COMMENT = re.compile(r"(?<=\d)\s+# .*")
_SENTENCE = re.compile(r"[^\W\d]{2,}:? \w")
_NO_HEADER = Row(0, [])


def parse_delimited(path: Path, text: str, skip_lines: int, header: bool | None) -> Table:
    """Split a delimited text file into a header and data rows.

    Args:
        path: The file, for messages.
        text: Its content.
        skip_lines: The number of leading lines to ignore.
        header: Whether the first row names the columns, or None to infer that.

    Returns:
        The table, with a note on every line that was ignored.

    Raises:
        InputError: If the file has no data rows, or it is ambiguous where they start.
    """
    return _DelimitedFile(path, text, skip_lines).parse_table(header)


def _count_numbers(row: Row) -> int:
    return sum(map(is_number, row.cells))


def _has_values(row: Row) -> bool:
    """Return whether `row` contains a number, or contains only missing values."""
    return any(map(is_number, row.cells)) or all(map(is_missing, row.cells))


def _is_prose(text: str) -> bool:
    """Return whether `text` has at least 2 comma-separated phrases that match `_SENTENCE`."""
    phrases = text.split(", ")
    return sum(bool(_SENTENCE.search(phrase)) for phrase in phrases) > 1


class _DelimitedFile(DelimitedTable):
    # Matches blank lines, horizontal rules, code fences and "sep=" lines, but not "-,-" rows.
    RULE = re.compile(r"""[\s,;|"]*|[\s|+:=~-]*[=~-]{2}[\s|+:=~-]*|```\w*\s*|"?sep=."?""")

    def __init__(self, path: Path, text: str, skip_lines: int) -> None:
        super().__init__(path, text)
        self._first_line = skip_lines + 1
        self._width = 0
        self.separator = self._find_separator()
        self._width, self._number_count = self._find_common_row_shape(self._sample_rows())

    def has_cells(self, text: str) -> bool:
        return not (self.RULE.fullmatch(text) or self._is_comment(text))

    def normalise_line(self, text: str, separator: str) -> str:
        if " #" in text and '"' not in text:
            text = _INLINE_COMMENT.sub("", text)
        return super().normalise_line(text, separator)

    def parse_table(self, header: bool | None) -> Table:
        rows = list(self.parse_rows(self.iter_lines(self._first_line), self.separator))
        if header is None:
            self.header, start = self._infer_header(rows)
        elif not header:
            self.header, start = _NO_HEADER, 0
        elif _has_values(rows[0]) and (comment := self._find_commented_header(rows[0])).line:
            self.header, start = comment, 0
        else:
            self.header, start = rows[0], 1

        ignored = [row.line for row in rows[:start] if row is not self.header]
        rows = rows[start:]
        while rows and len(rows[-1].cells) == 1 and _SENTENCE.match(rows[-1].cells[0]):
            ignored.append(rows.pop().line)
        if self.header.line and not _has_values(self.header):
            # Concatenated files repeat their header.
            rows = [row for row in rows if row.cells != self.header.cells]
        require(rows, f"{self.path}: no rows of numbers found below the header")
        ignored += [
            number
            for number, text in self.iter_lines(self._first_line)
            if number != self.header.line and self._is_comment(text)
        ]
        if ignored:
            listed = ", ".join(map(str, sorted(ignored)[:10]))
            rest = f" and {len(ignored) - 10:,} more" if len(ignored) > 10 else ""
            self.notes.append(f"Lines ignored as titles, units or comments: {listed}{rest}.")
        names = self._get_names()
        return Table(self.path, names, rows, self.header.line, self.separator, self.notes)

    def _is_comment(self, text: str) -> bool:
        """Return whether `text` starts with a comment marker that is not part of a row's cell."""
        marker = _COMMENT_MARKER.match(text)
        if not marker:
            return False
        if text[marker.end() :].startswith(" "):
            return True
        if not self._width:
            # The table's width is not known yet, and every row may have a label such as "#3".
            return not text.rstrip()[-1].isdigit()
        # Rows may be labelled "#3" or begin with "#N/A", and a header's first name may be "#".
        row = Row(0, self._split_comment(text, self.separator))
        return len(row.cells) != self._width or not (_has_values(row) or row.cells[0] == "#")

    def _split_comment(self, text: str, separator: str) -> list[str]:
        """Split `text` at `separator`, ignoring quotes, which may be unbalanced in a comment."""
        text = text.replace('"', "").strip().rstrip(separator)
        return [cell.strip() for cell in text.split(None if separator == " " else separator)]

    def _sample_rows(self) -> list[Row]:
        rows = self.parse_rows(self.iter_lines(self._first_line), self.separator)
        return list(islice(rows, _SAMPLE_LINES))

    def _find_separator(self) -> str:
        """Return the first of `_SEPARATORS` whose numeric row count exceeds half the maximum."""
        lines = (line for line in self.iter_lines(self._first_line) if self.has_cells(line[1]))
        sample = [
            (number, text[:_SAMPLE_CHARACTERS]) for number, text in islice(lines, _SAMPLE_LINES)
        ]
        rows = {
            x: [row for row in self.parse_rows(sample, x) if row.cells[1:]] for x in _SEPARATORS
        }
        # Fall back to 1 number per row, so that a non-numeric column is reported by location.
        for min_numbers in (2, 1):
            counts = {x: sum(_count_numbers(row) >= min_numbers for row in rows[x]) for x in rows}
            for separator, count in counts.items():
                if 2 * count > max(counts.values()):
                    return separator
        raise InputError(
            f"{self.path}: no rows of numbers found; write a row a line, with a column for each "
            "input and a last one for the target"
        )

    def _find_common_row_shape(self, rows: list[Row]) -> tuple[int, int]:
        """Return the most common (cell count, number count) among the `rows` that have numbers."""
        shapes = Counter((len(row.cells), _count_numbers(row)) for row in rows)
        candidates = [(cells, numbers) for cells, numbers in shapes if cells > 1 and numbers]
        return max(candidates or shapes, key=lambda shape: (shapes[shape], shape))

    def _infer_header(self, rows: list[Row]) -> tuple[Row, int]:
        """Return the header of `rows` and the index of the first data row."""
        shapes = ((len(row.cells), _count_numbers(row)) for row in rows)
        start = next(
            index
            for index, (cell_count, number_count) in enumerate(shapes)
            if cell_count == self._width and number_count >= self._number_count
        )
        # A mistyped or incomplete first row must be reported, and not ignored as a title.
        while start and _has_values(rows[start - 1]):
            start -= 1
        first, below = rows[start], rows[start + 1 : start + _SAMPLE_LINES]
        header = self._choose_header(rows[:start])
        if header.line:
            if len(first.cells) > self._width or len(header.cells) > self._width + 1:
                self._validate_first_row_width(header, first, below)
            return header, start

        if self._is_numbered_header(first, below):
            self.notes.append(f"Line {first.line} is read as pandas' numbered header.")
            return first, start + 1
        header = self._find_commented_header(first)
        if not header.line:
            self._require_data_row(first, below, len(rows) - start - 1)
        return header, start

    def _choose_header(self, above: list[Row]) -> Row:
        """Return whichever of the last 2 rows of `above` has more distinct column names."""

        def count_names(row: Row) -> int:
            return len(set(row.cells) - {""})

        candidates = [row for row in above[-2:] if len(row.cells) > 1 and not _has_values(row)]
        if len(candidates) == 2 and _is_prose(self.text[candidates[0].line - 1]):
            del candidates[0]
        if self.separator == " ":
            # Spaces also split a title into cells, so filter the candidates by cell count.
            widths = (self._width - 1, self._width)
            candidates = [row for row in candidates if len(self._drop_caption(row)) in widths]
        if len(candidates) == 2 and candidates[0].line + 1 < candidates[1].line:
            del candidates[0]
        return max(candidates, key=count_names, default=_NO_HEADER)

    def _drop_caption(self, header: Row) -> list[str]:
        """Return the header's cells without a leading caption, as in NIST's "Data: y x"."""
        has_caption = len(header.cells) == self._width + 1 and header.cells[0].endswith(":")
        return header.cells[1:] if has_caption else header.cells

    def _find_commented_header(self, first: Row) -> Row:
        """Return the first comment above the row `first` that has one name for each column."""
        for number, text in self.iter_lines(self._first_line, first.line):
            if not self._is_comment(text) or _is_prose(text):
                continue
            for separator in (self.separator, " "):
                # In "% fat,age", the marker is part of the first name.
                keeps_marker = text.lstrip(' "').startswith("%") and separator != " "
                names = text if keeps_marker else _COMMENT_MARKER.sub("", text, count=1)
                cells = self._split_comment(names, separator)
                if len(cells) == self._width and not _has_values(Row(number, cells)):
                    self.notes.append(
                        f"The column names are from the comment on line {number}; "
                        "--no-header ignores it."
                    )
                    return Row(number, cells)
        return _NO_HEADER

    def _is_numbered_header(self, first: Row, below: list[Row]) -> bool:
        """Return whether pandas wrote `first` as the names 0, 1, ... of unnamed columns."""
        columns = [index for index, cell in enumerate(first.cells) if is_number(cell)]
        numerals = [first.cells[index] for index in columns]
        if not below or numerals[:2] not in (["0", "1"], ["0"]):
            return False
        # Numbering starts again in each of several concatenated frames.
        expected = "0"
        for numeral in numerals:
            if numeral not in (expected, "0"):
                return False
            expected = str(int(numeral) + 1)
        if len(columns) < _count_numbers(below[0]):
            return True
        if len(columns) == 1:
            return False
        # pandas writes every float with a decimal point, which "0" and "1" lack.
        cells = (row.get_cell(index) for row in below for index in columns)
        if all(re.search(r"[.,e]|^$", cell) for cell in cells):
            return True
        raise self._create_ambiguous_header_error(first)

    def _require_data_row(self, first: Row, below: list[Row], rows_below: int) -> None:
        """Raise `InputError` if `first` may be a header, a title or TinyGP's settings line."""
        if not below:
            return
        skip_option = f"--skip-lines {first.line}"
        is_tinygp = first.cells[::4] == [str(self._width - 1), str(rows_below)]
        require(
            not (is_tinygp and len(first.cells) == 5),
            f"{self.path}, line {first.line}: this may be TinyGP's line of settings; give "
            f"{skip_option} to ignore it, or --no-header to read it as data",
        )
        self._validate_first_row_width(_NO_HEADER, first, below)
        for index, cell in enumerate(first.cells):
            if not is_number(cell) and not is_missing(cell) and is_number(below[0].get_cell(index)):
                raise self._create_ambiguous_header_error(first)

    def _validate_first_row_width(self, header: Row, first: Row, below: list[Row]) -> None:
        """Raise `InputError` if `first` has more cells than both `header` and most data rows."""
        if len(first.cells) <= max(self._width, len(header.cells)) or not below:
            return
        raise InputError(
            f"{self.path}, line {first.line}: this line has {len(first.cells)} cells, but most "
            f"have {self._width}; if it is not data, --skip-lines N ignores the first N lines"
        )

    def _create_ambiguous_header_error(self, row: Row) -> InputError:
        skip_option = f"--skip-lines {row.line - 1} " if row.line > self._first_line else ""
        return InputError(
            f"{self.path}, line {row.line}: {self.separator.join(row.cells)!r:.50} may be column "
            f"names or data; give {skip_option}--header or --no-header, or --skip-lines "
            f"{row.line} to ignore it"
        )

    def _get_names(self) -> list[str]:
        names = [" ".join(cell.split()) for cell in self._drop_caption(self.header)]
        if self.header.line and self.separator in " \t" and len(names) == self._width - 1:
            names.insert(0, "")  # R gives its column of row names no cell in the header.
        occurrences: Counter[str] = Counter()
        for index, name in enumerate(names):
            # Concatenated frames repeat their numbers, which pandas reads back as 0.1, 0.2, ...
            if name.isdigit() and occurrences[name]:
                names[index] = f"{name}.{occurrences[name]}"
            occurrences[name] += 1
        return names + [""] * (self._width - len(names))
