"""Wilson and Heywood's study: its entry point, tables and figures."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from jaxgp import stats
from jaxgp.papers.study import Findings, Request, Rounded, convert_to_records, format_ant_title
from jaxgp.papers.verdicts import estimate_cost
from jaxgp.papers.wilson_heywood import claims, instructions, published
from jaxgp.papers.wilson_heywood.experiment import (
    ALL_CONFIGURATIONS,
    BOTH_BIASED,
    CROSSOVER_BIASED,
    HYPER,
    RESAMPLE_COUNT,
    THOUGHTFUL,
    AntConfiguration,
    Sample,
    get_tournament_limit,
)
from jaxgp.report.document import Block, Heading, Picture, Table, Text
from jaxgp.report.formatting import Count, format_count

type Samples = Mapping[AntConfiguration, Sample]

_QUICK_NOTE = (
    f" The full study allows {published.MAX_TOURNAMENTS:,}, so fewer runs solve here, and their "
    "mean tournament and mean E are too low to judge the paper's by."
)
_VARIANTS_NOTE = (
    "An ant's program loads actions into registers and fetches them, and crossover exchanges whole "
    "pages of it. A thoughtful ant acts only when it fetches, and a hyper ant when it loads too. "
    "Biased ants are thoughtful ones whose crossover, or both that and mutation, favours the "
    "instructions that ate food."
)
_CONFIGURATION_COLUMNS = ["ants", "registers", "pages"]
_TOURNAMENT_STATISTICS = ("min_tournament", "mean_tournament")
_E_STATISTICS = ("min_e", "mean_e")
_TABLES = {
    1: ("tournament at which hyper ants solve", [HYPER], _TOURNAMENT_STATISTICS),
    2: ("tournament at which thoughtful ants solve", [THOUGHTFUL], _TOURNAMENT_STATISTICS),
    3: ("E-measure", [HYPER, THOUGHTFUL], _E_STATISTICS),
    4: (
        "solving tournament with biased mutation and crossover",
        [BOTH_BIASED],
        _TOURNAMENT_STATISTICS,
    ),
    5: ("solving tournament with biased crossover", [CROSSOVER_BIASED], _TOURNAMENT_STATISTICS),
    6: ("E-measure with biased operators", [BOTH_BIASED, CROSSOVER_BIASED], _E_STATISTICS),
}


def run_study(request: Request) -> Findings:
    """Run the sixteen cells and the credit analysis, and build the report."""
    cells = [configuration.make_cell(request) for configuration in ALL_CONFIGURATIONS]
    results = dict(zip(ALL_CONFIGURATIONS, request.run_ant_cells(cells), strict=True))
    samples = {
        configuration: Sample(cell.data, cell.column("steps"))
        for configuration, cell in results.items()
    }
    credits = instructions.compute_final_credits(request, results)
    run = instructions.find_median_run(results[instructions.FOLLOWED_CONFIGURATION])
    history = instructions.trace_best_individuals(request, run)

    is_compared = request.is_san_mateo
    main = _build_main_table(samples, is_compared)
    fractions = instructions.build_early_fraction_table(credits)
    tables = [_build_paper_table(number, samples, is_compared) for number in _TABLES]
    blocks = [
        Text(_VARIANTS_NOTE),
        main,
        Text(
            "The mean tournament is the one at which a run solves, over the runs that did. Effort "
            "is the ants needed for a 99% chance of a solution. It and the candidates count the "
            "ants that are new: the first population, and two a tournament. E is the paper's own "
            "measure of effort, which charges four."
        ),
        Heading("The paper's tables"),
        Text(_describe_resampling(samples, request)),
        *tables,
        Heading("Credit by instruction"),
        *_build_credit_figures(history, run),
        fractions,
        Text(
            "Each part begins at the first instruction, and on a trail with San Mateo's rules so "
            "does the ant after each meal. The share of actions shows how much of the lead comes "
            "from early instructions being run more often."
        ),
    ]
    return Findings(
        format_ant_title("Wilson and Heywood: page-based linear ants", request),
        f"Each of {len(cells)} cells made {format_count(request.runs, 'run')} of at most "
        f"{get_tournament_limit(request):,} tournaments." + (_QUICK_NOTE if request.quick else ""),
        claims.evaluate_claims(samples, credits, is_compared),
        blocks,
        {"compared_with_paper": is_compared, "followed_run": run}
        | {str(table.name): convert_to_records(table) for table in (main, *tables, fractions)},
        [instructions.build_history_table(history)],
    )


def _build_main_table(samples: Samples, is_compared: bool) -> Table:
    rows = []
    for configuration, sample in samples.items():
        run_count = sample.solved.size
        solved_count = int(sample.solved.sum())
        mean = stats.mean(sample.tournaments[sample.solved])
        row = [*configuration, Count(run_count), Count(solved_count)]
        row += [stats.success_rate(solved_count, run_count), mean._replace(low=max(mean.low, 0.0))]
        if is_compared:
            row.append(Count(published.STATISTICS[configuration].mean_tournament))
        rows.append([*row, estimate_cost(sample.runs), sample.effort])
    header = [*_CONFIGURATION_COLUMNS, "runs", "solved", "success rate", "mean tournament"]
    if is_compared:
        header.append("mean tournament paper")
    return Table("All cells", [*header, "candidates per solution", "effort"], rows, "table")


def _build_paper_table(number: int, samples: Samples, is_compared: bool) -> Table:
    """Build the replication of the paper's Table `number`."""
    subject, variants, names = _TABLES[number]
    rows = []
    for name, (configuration, sample) in product(names, samples.items()):
        if configuration.variant not in variants:
            continue
        row: list[Any] = [*configuration, "mean" if name.startswith("mean") else "minimum"]
        row += [Rounded(sample.compute_statistic(name)), sample.summarise_resampled_statistic(name)]
        if is_compared:
            value = getattr(published.STATISTICS[configuration], name)
            row += [Count(value), round(sample.compute_percentile(name, value))]
        rows.append(row)
    header = [*_CONFIGURATION_COLUMNS, "statistic", "all runs", f"studies of {published.RUN_COUNT}"]
    if is_compared:
        header += ["paper", "percentile"]
    return Table(f"Table {number}: {subject}", header, rows, f"table_{number}")


def _describe_resampling(samples: Samples, request: Request) -> str:
    text = (
        f"A minimum falls as runs are added, and the paper's cells have {published.RUN_COUNT}. So "
        f"each figure is also given for {RESAMPLE_COUNT:,} studies of that size, drawn from our "
        "runs with replacement: their median, and the range of the middle 95%."
    )
    if request.runs < 5 * published.RUN_COUNT:
        text += f" Drawn from only {format_count(request.runs, 'run')}, those ranges are rough."
    if not request.is_san_mateo:
        return text
    percentiles = [
        sample.compute_percentile(name, value)
        for configuration, sample in samples.items()
        for name, value in published.STATISTICS[configuration]._asdict().items()
    ]
    return (
        f"{text} The percentile is the share of them that fall below the paper's figure. Of its "
        f"{len(percentiles)} figures, "
        f"{sum(2.5 <= percentile <= 97.5 for percentile in percentiles)} lie in that range. Its "
        f"Table 3 also quotes Koza's efforts: {published.KOZA_EFFORTS['tree']:,} without an ADF "
        f"and {published.KOZA_EFFORTS['tree-adf']:,} with one."
    )


def _build_credit_figures(
    history: Sequence[instructions.BestSoFarInterval], run: int
) -> list[Block]:
    configuration = instructions.FOLLOWED_CONFIGURATION
    caption_suffix = (
        f"of the best ant at each tournament of run {run}, the run of median length among "
        f"thoughtful ants with {configuration.registers} registers and {configuration.pages} "
        "pages. The last ant is drawn wider, since the run ends with it."
    )
    return [
        Picture(
            "fitness-change",
            f"The paper's Figure 1: the food eaten by each instruction {caption_suffix}",
            partial(instructions.draw_credit_history, history, "food", "Food eaten"),
        ),
        Picture(
            "non-repeating-path",
            "The paper's Figure 2: the non-repeating path added by each instruction "
            f"{caption_suffix}",
            partial(instructions.draw_credit_history, history, "path", "Path added"),
        ),
    ]
