"""Koza's tree ants, with and without an automatically defined function (ADF)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxgp import stats
from jaxgp.ants.catalogue import is_available, load_trail
from jaxgp.ants.domain import ant_cell
from jaxgp.ants.trail import Trail
from jaxgp.papers import verdicts
from jaxgp.papers.study import (
    Findings,
    Request,
    Rounded,
    build_rejections_table,
    convert_to_records,
    format_ant_title,
)
from jaxgp.papers.verdicts import Verdict
from jaxgp.papers.wilson_heywood.published import KOZA_EFFORTS, KOZA_METHODS
from jaxgp.report.document import Block, Heading, Picture, Table, Text
from jaxgp.report.figures import new_figure
from jaxgp.report.formatting import Count, format_count
from jaxgp.stats import Runs
from jaxgp.storage.result import CellResult

TEXTBOOK_TRAILS = ("santa-fe", "los-altos")
GENERATIONS, QUICK_GENERATIONS = 50, 20
_UNCHECKED_SETTINGS_NOTE = (
    "The population of 4,000, the 50 generations and the two published efforts come from Wilson "
    "and Heywood's paper. These settings are not checked against Koza's books: the functions "
    "IF-FOOD-AHEAD and a two-argument PROGN; one ADF with no arguments, crossed only with other "
    "ADFs; ramped half-and-half to depth 6; tournaments of 7; 90% crossover; and the depth limit "
    "of 17. Nor are PROGN3 and the population of 500 on a torus. The size limit is ours."
)


def run_study(request: Request) -> Findings:
    """Run tree GP with and without an ADF, and in a full study on the textbook trails too."""
    generations = QUICK_GENERATIONS if request.quick else GENERATIONS
    limits: dict[str, Any] = {"runs": request.runs, "generations": generations}
    cells = [ant_cell(request.trail, method, **limits) for method in KOZA_METHODS]
    results = dict(zip(KOZA_METHODS, request.run_ant_cells(cells), strict=True))
    textbook = [
        request.run_cells(trail.name, [ant_cell(trail, "tree", **limits)])[0]
        for trail in _load_textbook_trails(request)
    ]
    is_compared = request.is_san_mateo
    all_results = [*results.values(), *textbook]
    main_table = _build_effort_table(
        "Trees with and without an ADF", "table", list(results.values()), is_compared
    )
    others = (
        [_build_effort_table("The textbook trails", "textbook", textbook, False)]
        if textbook
        else []
    )
    rejected = build_rejections_table({cell.label: [cell] for cell in all_results})
    blocks: list[Block] = [
        main_table,
        *others,
        Text(
            "An ADF is an automatically defined function: a second tree that the main one calls. "
            "Effort is the ants needed for a 99% chance of a solution. Koza's minimum is his own "
            "estimate of that, which is biased low, and the generation is where it occurs."
        ),
        Picture(
            "success",
            "The fraction of runs solved by each generation, with its 95% interval as a band.",
            lambda: _draw_success_curves(all_results),
        ),
        Heading("Settings and limits"),
        Text(_UNCHECKED_SETTINGS_NOTE),
        rejected,
    ]
    runs = {method: cell.data for method, cell in results.items()}
    return Findings(
        format_ant_title("Koza: tree ants", request),
        f"Each method made {format_count(request.runs, 'run')} of at most {generations} "
        "generations after the first. A full study of San Mateo adds Santa Fe and Los Altos, "
        "where they have been downloaded.",
        evaluate_claims(runs, cells[0].method.generation, is_compared),
        blocks,
        {"compared_with_paper": is_compared}
        | {str(table.name): convert_to_records(table) for table in (main_table, *others, rejected)},
    )


def _load_textbook_trails(request: Request) -> list[Trail]:
    is_requested = request.is_san_mateo and not request.quick
    return [load_trail(name) for name in TEXTBOOK_TRAILS if is_requested and is_available(name)]


def evaluate_claims(runs: Mapping[str, Runs], population: int, is_san_mateo: bool) -> list[Verdict]:
    """Test whether an ADF lowers the effort and, on San Mateo, whether efforts match Koza's."""
    efforts = {method: stats.effort(*data[:2], population) for method, data in runs.items()}
    gain = verdicts.divide_estimates(efforts["tree"], efforts["tree-adf"])
    adf = Verdict(
        "adf-helps",
        "An ADF lowers the effort.",
        verdicts.evaluate_greater_than_claim(gain, 1),
        f"The effort without one is {gain} times that with one.",
    )
    matches = [
        Verdict(
            f"{method}-effort",
            f"The effort {KOZA_METHODS[method]} is about {published:,}.",
            verdicts.evaluate_agreement_claim(efforts[method], published),
            f"Ours is {efforts[method]}, under settings that are partly unchecked.",
        )
        for method, published in KOZA_EFFORTS.items()
        if is_san_mateo
    ]
    return [verdict.apply_min_run_count(*runs.values()) for verdict in (adf, *matches)]


def _build_effort_table(title: str, name: str, cells: list[CellResult], is_compared: bool) -> Table:
    rows = []
    for cell in cells:
        method = cell.settings["method"]["name"]
        population = cell.settings["generation"]
        run_count = np.size(cell.data.solved)
        solved_count = int(np.count_nonzero(cell.data.solved))
        minimum = stats.koza_minimum(*cell.data[:2], population)
        row = [
            *(cell.settings["problem"]["name"], method, Count(population)),
            *(Count(run_count), Count(solved_count), stats.success_rate(solved_count, run_count)),
            stats.effort(*cell.data[:2], population),
            Rounded(minimum.value),
            round(minimum.evaluations / population) - 1 if solved_count else None,
        ]
        rows.append([*row, Count(KOZA_EFFORTS[method])] if is_compared else row)
    header = ["trail", "method", "population", "runs", "solved", "success rate", "effort"]
    header += ["Koza minimum", "generation"]
    return Table(title, [*header, "published"] if is_compared else header, rows, name)


def _draw_success_curves(cells: list[CellResult]) -> Any:
    figure, axes = new_figure()
    for cell in cells:
        method = cell.settings["method"]
        generations = np.arange(method["generations"] + 1)
        solved_at = cell.column("steps")[cell.column("solved")]
        solved = np.searchsorted(np.sort(solved_at), generations, side="right")
        rate = stats.success_rates(solved, cell.settings["runs"])
        label = f"{cell.settings['problem']['name']}, {KOZA_METHODS[method['name']]}"
        (line,) = axes.step(generations, rate.value, where="post", label=label)
        band = {"step": "post", "color": line.get_color(), "alpha": 0.15, "linewidth": 0}
        axes.fill_between(generations, *rate[1:], **band)
    axes.set(xlabel="Generation", ylabel="Runs solved", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
