"""The content of an experiment's HTML page."""

from collections.abc import Sequence
from functools import partial

from jaxgp.base.errors import InputError
from jaxgp.core.domain import get_problem_domain
from jaxgp.report.comparing import compare_cells, count_pairs, group_comparable_cells
from jaxgp.report.curves import PROGRESS_SECTION, draw_costs
from jaxgp.report.document import Block, Document, Heading, Picture, Text
from jaxgp.report.figures import MARKERS
from jaxgp.report.panels import Section, draw_panels
from jaxgp.report.populations import FRONTS_SECTION, GENERATIONS_SECTION
from jaxgp.report.ranking import (
    RankingRow,
    build_confirmation_blocks,
    build_ranking_blocks,
    rank_cells,
)
from jaxgp.report.settings import build_settings_tables, group_by
from jaxgp.report.summaries import (
    build_comparison_blocks,
    build_program_listing,
    build_provenance_text,
    build_result_tables,
    build_statistics_legend,
    collect_notes,
    describe_best_program,
    format_title,
    get_best_program_sort_key,
)
from jaxgp.storage.result import CellResult, Result

# These bound the size and rendering time of a large sweep's page. The tables have every cell.
_MAX_SECTION_FIGURE_COUNT = 6
_MAX_SOLUTION_COUNT = 6
_MAX_PAIR_COUNT = 400
_MAX_PROGRAM_LENGTH = 4_000

SECTIONS = [PROGRESS_SECTION, GENERATIONS_SECTION, FRONTS_SECTION]


def build_full_document(result: Result) -> Document:
    """Build the `Document` for the HTML report of `result`: notes, statistics and settings."""
    blocks: list[Block] = [build_provenance_text(result), *map(Text, collect_notes(result))]
    blocks += build_result_blocks(result.cells, result)
    blocks += [Heading("Configuration"), *build_settings_tables(result)]
    return Document(format_title(result), blocks)


def build_result_blocks(cells: list[CellResult], result: Result | None = None) -> list[Block]:
    """Build the tables, ranking, figures, comparisons and program listings for `cells`.

    If `result` is given, also include the command that reruns its top cells with a new seed.
    """
    ranking = rank_cells(cells)
    blocks: list[Block] = [Heading("Results"), *build_result_tables(cells)]
    blocks += [build_statistics_legend(cells), *_build_cost_pictures(cells)]
    if ranking:
        blocks += [Heading("Ranking"), *build_ranking_blocks(cells, ranking)]
        if result:
            blocks += build_confirmation_blocks(result, ranking)
    for section in SECTIONS:
        blocks += _build_section_blocks(section, cells, ranking)
    return [*blocks, *_build_pair_blocks(cells), *_build_best_program_blocks(cells)]


def _build_cost_pictures(cells: list[CellResult]) -> list[Block]:
    caption = "The cost of a solution in each cell, with its 95% interval. Left is better."
    groups = group_by(cells, lambda cell: cell.summary["unit"])
    return [
        Picture(f"costs-{index}" if index else "costs", caption, partial(draw_costs, group))
        for index, group in enumerate(group for group in groups if len(group) > 2)
    ]


def _build_section_blocks(
    section: Section, cells: list[CellResult], ranking: Sequence[RankingRow]
) -> list[Block]:
    positions = {x.cell: k for k, x in enumerate(ranking)}
    pictures: list[Block] = []
    for group_index, indices in enumerate(group_comparable_cells(cells)):
        top_indices = sorted(indices, key=lambda k: positions.get(k, 0))[: len(MARKERS)]
        group = [cells[k] for k in sorted(top_indices)]
        problem = group[0].settings["problem"]["name"]
        caption = f"On {problem}. Bands are 95% intervals. {section.caption(group)}"
        if len(group) < len(indices):
            caption += f" These are the {len(group)} highest ranked of its {len(indices)} cells."
        if panels := section.panels(group):
            draw = partial(draw_panels, group, panels)
            pictures.append(Picture(f"{section.name}-{group_index}", caption, draw))
    if len(pictures) > _MAX_SECTION_FIGURE_COUNT:
        message = f"These are the first {_MAX_SECTION_FIGURE_COUNT} of {len(pictures)} figures."
        pictures[_MAX_SECTION_FIGURE_COUNT:] = [Text(message)]
    return [Heading(section.heading), *pictures] if pictures else []


def _build_pair_blocks(cells: list[CellResult]) -> list[Block]:
    pair_count = count_pairs(cells)
    if not pair_count:
        return []
    heading = Heading("Comparisons")
    if pair_count > _MAX_PAIR_COUNT:
        reason = (
            f"{pair_count:,} pairs are too many for a page, which shows up to {_MAX_PAIR_COUNT}"
        )
        return [heading, Text(f"{reason}; `jaxgp compare` gives them.")]
    comparisons, message = compare_cells(cells)
    scope = Text(f"Each pair is two cells on the same problem. {message}".rstrip())
    return [heading, scope, *build_comparison_blocks(comparisons, [x.label for x in cells])]


def _build_best_program_blocks(cells: list[CellResult]) -> list[Block]:
    blocks: list[Block] = [Heading("Best programs")]
    shown = cells
    groups = group_by(cells, lambda cell: cell.problem_key)
    if len(cells) > _MAX_SOLUTION_COUNT:
        shown = [
            min(group, key=get_best_program_sort_key) for group in groups[:_MAX_SOLUTION_COUNT]
        ]
        scope = "each problem" if len(shown) == len(groups) else f"the first {len(shown)} problems"
        blocks.append(Text(f"This is the best program for {scope}; runs.csv has every run's."))
    return blocks + [
        block for cell in shown for block in _build_program_blocks(cell, cells.index(cell))
    ]


def _build_program_blocks(cell: CellResult, cell_index: int) -> list[Block]:
    """Return the listing and figure of the best program of `cell`, or the rendering error."""
    description = Text(f"{cell.label}. {describe_best_program(cell)}")
    listing = build_program_listing(cell, _MAX_PROGRAM_LENGTH)
    try:
        drawing = get_problem_domain(cell.settings["problem"]).render_solution(cell, cell_index)
    except InputError as error:
        drawing = [Text(f"This program is not drawn: {error}.")]
    return [description, listing, *drawing]
