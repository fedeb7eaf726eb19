"""The formats of numbers, Booleans and missing values in the cells of a data file."""

import math
import re

# Spreadsheet errors, such as #N/A and #DIV/0!, are missing values too.
_MISSING = re.compile(r"[?.-]?|--+|[+-]?nan|n/?a|<na>|null|none|#N/A|#[A-Z/0]+[!?]", re.IGNORECASE)
_BOOLEANS = {"true": 1.0, "false": 0.0}
_GROUP_SEPARATORS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\u2019"
_MINUS_SIGNS = "\N{MINUS SIGN}\N{EN DASH}"


class NumberFormat:
    """Numbers with one decimal mark. The other mark, or a space, may group the thousands."""

    def __init__(self, name: str, decimal_mark: str, other_mark: str) -> None:
        sign = f"[-+{_MINUS_SIGNS}]?"
        grouping = other_mark + _GROUP_SEPARATORS
        integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)"
        mantissa = rf"(?:{integer}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
        self.name = name
        self.matches = re.compile(rf"{sign}{mantissa}(?:[eE]{sign}\d+)?").fullmatch
        self._to_python = str.maketrans(decimal_mark + _MINUS_SIGNS, ".--", grouping)

    def parse_cell(self, cell: str) -> float:
        """Return the value of `cell`, or NaN if it is neither a number nor a Boolean."""
        if self.matches(cell):
            return float(cell.translate(self._to_python))
        return _BOOLEANS.get(cell.lower(), math.nan)


POINT = NumberFormat("point", ".", ",")
COMMA = NumberFormat("comma", ",", ".")
NUMBER_FORMATS = {"point": POINT, "comma": COMMA}


def is_number(cell: str) -> bool:
    """Return whether `cell` is a Boolean, or a number with either decimal mark."""
    return bool(POINT.matches(cell) or COMMA.matches(cell)) or cell.lower() in _BOOLEANS


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or marks a missing value."""
    return bool(_MISSING.fullmatch(cell))
