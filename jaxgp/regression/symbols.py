"""Convert column names to symbols for Python, SymPy and LaTeX."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files

from jaxgp.report.latex import LATEX_ESCAPES

# The names that the exported expressions and the exported Python module use themselves.
_RESERVED = re.compile(
    r"_.*|np|float|abs|sin|cos|exp|log|sqrt|protected_div|protected_log|part[0-9]+"
)


def choose_symbols(names: Sequence[str]) -> list[str]:
    """Choose a distinct identifier for each column.

    Args:
        names: The names of the columns.

    Returns:
        Each name that is a valid identifier, and for the others `x` with the column's index.
    """
    symbols: list[str] = []
    for index, name in enumerate(names):
        if _is_valid_identifier(name) and name not in symbols:
            symbols.append(name)
        else:
            symbols.append(choose_unused_name(f"x{index}", names))
    return symbols


def choose_unused_name(name: str, used_names: Collection[str]) -> str:
    """Return `name`, with underscores appended until it is not among `used_names`."""
    while name in used_names:
        name += "_"
    return name


def is_word(name: str) -> bool:
    """Return whether `name` has a letter and cannot be mistaken for a number in an equation."""
    return any(map(str.isalpha, name)) and not re.match(r"[-+.]?\d", name)


def format_sympy_symbol(symbol: str) -> str:
    """Return text that `sympy.sympify` reads as `symbol`, even if that is a name like `E`."""
    return f"Symbol({symbol!r})" if symbol in _load_sympy_names() else symbol


def format_latex_name(name: str) -> str:
    """Return LaTeX for math mode that typesets `name` as one variable."""
    if match := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        letter, subscript = match.groups()
        return f"{letter}_{{{subscript}}}" if subscript else letter
    printable = "".join(character if character.isprintable() else " " for character in name)
    text = rf"\textrm{{{printable.translate(LATEX_ESCAPES)}}}"
    return f"({text})" if re.search(r"[-+=]", name) else text


def _is_valid_identifier(name: str) -> bool:
    # Python normalises identifiers, so two other names could become the same one.
    is_normalised = unicodedata.is_normalized("NFKC", name)
    is_reserved = keyword.iskeyword(name) or _RESERVED.fullmatch(name)
    return name.isidentifier() and is_normalised and not is_reserved


@cache
def _load_sympy_names() -> frozenset[str]:
    """Load the names that `sympy.sympify` resolves to its own constants and functions."""
    return frozenset(files(__package__).joinpath("sympy_names.txt").read_text("utf-8").split())
