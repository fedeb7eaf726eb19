"""Statistics of search runs, from plain arrays: success, cost, effort and comparisons."""

from jaxgp.stats.comparison import Comparison, apply_holm_correction, compare, vargha_delaney
from jaxgp.stats.cost import Difference, candidates_per_hit, candidates_per_solution, cost_ratio
from jaxgp.stats.estimate import Estimate, format_number
from jaxgp.stats.koza import EMeasure, KozaMinimum, e_measure, effort, koza_minimum
from jaxgp.stats.means import geometric_mean, mean, mean_of_ratios, median
from jaxgp.stats.metric import Metric
from jaxgp.stats.ranking import RankingEntry, rank
from jaxgp.stats.resampling import published_percentile, resample_studies
from jaxgp.stats.runs import Runs
from jaxgp.stats.success import Rates, SuccessCurve, success_curve, success_rate, success_rates
from jaxgp.stats.summary import final_averages, summarise

__all__ = [
    "Comparison",
    "Difference",
    "EMeasure",
    "Estimate",
    "KozaMinimum",
    "Metric",
    "RankingEntry",
    "Rates",
    "Runs",
    "SuccessCurve",
    "apply_holm_correction",
    "candidates_per_hit",
    "candidates_per_solution",
    "compare",
    "cost_ratio",
    "e_measure",
    "effort",
    "final_averages",
    "format_number",
    "geometric_mean",
    "koza_minimum",
    "mean",
    "mean_of_ratios",
    "median",
    "published_percentile",
    "rank",
    "resample_studies",
    "success_curve",
    "success_rate",
    "success_rates",
    "summarise",
    "vargha_delaney",
]
