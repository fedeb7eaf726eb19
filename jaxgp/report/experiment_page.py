"""An experiment's report: a summary for the terminal, and the full HTML page."""

import re
from pathlib import Path

from jaxgp.report.document import Block, Document, Picture, Text
from jaxgp.report.ranking import build_confirmation_blocks, build_ranking_blocks, rank_cells
from jaxgp.report.summaries import (
    build_program_listing,
    build_provenance_text,
    build_result_tables,
    build_statistics_legend,
    build_transposed_table,
    collect_notes,
    describe_best_program,
    format_title,
)
from jaxgp.storage.result import Result

_MAX_PROGRAM_LENGTH = 600
_INDEXED_PICTURE = re.compile(r"[a-z]+-\d+\.(svg|pdf)")


def summary_document(result: Result) -> Document:
    """Build the text-only summary `Document` of `result`, without importing Matplotlib.

    Args:
        result: The experiment's results.

    Returns:
        The statistics, with the best program if there is one cell, or else with the ranking.
    """
    blocks: list[Block] = [build_provenance_text(result), *map(Text, collect_notes(result))]
    cells = result.cells
    if len(cells) == 1:
        (cell,) = cells
        blocks += [build_transposed_table(cell), build_statistics_legend(cells)]
        blocks += [
            Text(describe_best_program(cell)),
            build_program_listing(cell, _MAX_PROGRAM_LENGTH),
        ]
    else:
        ranking = rank_cells(cells)
        blocks += [*build_result_tables(cells), build_statistics_legend(cells)]
        blocks += [
            *build_ranking_blocks(cells, ranking),
            *build_confirmation_blocks(result, ranking),
        ]
    return Document(format_title(result), blocks)


def write_report(result: Result, directory: Path | str) -> Path:
    """Write the HTML report of `result` to `directory`, and return the path of `report.html`."""
    # Matplotlib is slow to import, and a summary does not need it.
    from jaxgp.report.full_page import build_full_document
    from jaxgp.report.saving import FIGURES_DIRECTORY, save

    document = build_full_document(result)
    page = save(document, directory, columns=False)
    # Remove stale figures: after further runs, the new best program may have no figure.
    picture_names = {block.name for block in document.blocks if isinstance(block, Picture)}
    for path in Path(directory, FIGURES_DIRECTORY).iterdir():
        if _INDEXED_PICTURE.fullmatch(path.name) and path.stem not in picture_names:
            path.unlink()
    return page
