"""Readers for truth-table files, selected by suffix and by keywords."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxgp.base.errors import require
from jaxgp.circuits.formats.lines import read_pla, read_plu, read_truth
from jaxgp.circuits.formats.signatures import reject_unsupported_format
from jaxgp.circuits.formats.spreadsheet import read_spreadsheet
from jaxgp.circuits.truth_table import TruthTable
from jaxgp.io.text_file import read_text

# The file size limit, which admits a complete table of 20 inputs and 256 outputs.
MAX_BYTES = 600_000_000

READERS = {".pla": read_pla, ".truth": read_truth, ".plu": read_plu}
BLIF_KEYWORD = re.compile(r"^[ \t]*\.(names|inputs|outputs)[ \t]", re.MULTILINE)
PLA_KEYWORD = re.compile(r"^[ \t]*\.[io][ \t]+[0-9]", re.IGNORECASE | re.MULTILINE)


def read_table(path: Path, inputs: int | None = None, outputs: Sequence[str] = ()) -> TruthTable:
    """Read the `outputs` of the table at `path`. `inputs` is a spreadsheet's input count."""
    reject_unsupported_format(path, "table")
    text = read_text(path, MAX_BYTES)
    # Notepad saves table.plu as table.plu.txt.
    extension = Path(path.name.lower().removesuffix(".txt")).suffix
    if extension in READERS or PLA_KEYWORD.search(text):
        table = READERS.get(extension, read_pla)(path, text, outputs)
    else:
        require(
            extension != ".blif" and not BLIF_KEYWORD.search(text),
            f"{path}: this is a BLIF circuit, not a truth table; pass it as --start, beside a "
            "target that ABC can write: read_blif FILE; collapse; write_pla table.pla",
        )
        table = read_spreadsheet(path, text, inputs, outputs)
    return replace(table, source=path.absolute())
