"""Tables as LaTeX, for the booktabs package."""

import re

from jaxgp.report.document import Document, Table, detect_numeric_columns, format_rows
from jaxgp.report.formatting import format_value

# A table for `str.translate` of the characters that are special in LaTeX's text mode.
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_CELL_ESCAPES = LATEX_ESCAPES | str.maketrans(
    {"`": r"\textasciigrave{}", '"': r"{\ttfamily\char34}", "\n": " "}
    | {"[": "{[}", "*": "{*}"}  # After a row terminator, these would start its argument.
)
_LIGATURES = re.compile(r"([-',])(?=\1)")
_MINUS = re.compile(r"(?<!\w)-")
# A column that contains a longer string than this is typeset as a paragraph.
_MAX_LINE_LENGTH = 60


def get_named_tables(document: Document) -> dict[str, Table]:
    """Return the tables of `document`, keyed by `name` or else by the title's first 5 words."""
    tables: dict[str, Table] = {}
    for table in (block for block in document.blocks if isinstance(block, Table)):
        words = re.findall("[a-z0-9]{1,20}", table.title.lower())[:5]
        name = table.name or "-".join(words) or "table"
        tables[f"{name}-{len(tables)}" if name in tables else name] = table
    return tables


def format_tabular(table: Table) -> str:
    """Format `table` as a `tabular` environment, without a caption or a float."""
    is_numeric = detect_numeric_columns(table)
    rows = format_rows(table)
    alignments = [
        "r" if is_numeric[column] else _choose_text_alignment(rows, column)
        for column in range(len(table.header))
    ]
    header = [_escape_latex(format_value(name)) for name in table.header]
    body = [[_escape_latex(*pair) for pair in zip(row, is_numeric, strict=True)] for row in rows]
    header_line, *body_lines = (" & ".join(row) + r" \\" for row in [header, *body])
    lines = [f"% {_escape_latex(format_value(table.title))}"] if table.title else []
    lines += [rf"\begin{{tabular}}{{{''.join(alignments)}}}", r"\toprule", header_line, r"\midrule"]
    return "\n".join([*lines, *body_lines, r"\bottomrule", r"\end{tabular}", ""])


def _choose_text_alignment(rows: list[list[str]], column: int) -> str:
    is_long = any(len(row[column]) > _MAX_LINE_LENGTH for row in rows)
    return r"p{.4\linewidth}" if is_long else "l"


def _escape_latex(text: str, is_number: bool = False) -> str:
    text = _LIGATURES.sub(r"\1{}", text.translate(_CELL_ESCAPES))
    return _MINUS.sub("$-$", text) if is_number else text
