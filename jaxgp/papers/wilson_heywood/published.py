"""The results that Wilson and Heywood published.

G. Wilson and M. Heywood, "Crossover Context in Page-Based Linear Genetic Programming" (2002),
Tables 1 to 6. Koza's efforts are as their Table 3 quotes them.
"""

from typing import NamedTuple

RUN_COUNT, MAX_TOURNAMENTS = 20, 50_000
KOZA_EFFORTS = {"tree": 272_000, "tree-adf": 136_000}
KOZA_METHODS = {"tree": "without an ADF", "tree-adf": "with an ADF"}


class Statistics(NamedTuple):
    """The minimum and mean of the solving tournament and of E, over a study's solved runs."""

    min_tournament: float
    mean_tournament: float
    min_e: float
    mean_e: float


# By variant of ant, registers and pages.
STATISTICS = {
    ("hyper", 4, 16): Statistics(1823, 6173, 174_000, 280_000),
    ("hyper", 4, 32): Statistics(2237, 13901, 436_000, 574_000),
    ("hyper", 8, 16): Statistics(1799, 9217, 153_000, 278_000),
    ("hyper", 8, 32): Statistics(915, 11413, 167_000, 276_000),
    ("thoughtful", 4, 16): Statistics(1497, 7086, 98_000, 159_000),
    ("thoughtful", 4, 32): Statistics(310, 6744, 74_000, 117_000),
    ("thoughtful", 8, 16): Statistics(282, 5794, 57_000, 148_000),
    ("thoughtful", 8, 32): Statistics(2555, 10207, 130_000, 247_000),
    ("both biased", 4, 16): Statistics(582, 8795, 134_000, 209_000),
    ("both biased", 4, 32): Statistics(1953, 8937, 116_000, 264_000),
    ("both biased", 8, 16): Statistics(1589, 6606, 132_000, 221_000),
    ("both biased", 8, 32): Statistics(1324, 11929, 160_000, 275_000),
    ("crossover biased", 4, 16): Statistics(619, 5186, 71_000, 148_000),
    ("crossover biased", 4, 32): Statistics(792, 7350, 112_000, 175_000),
    ("crossover biased", 8, 16): Statistics(2488, 7747, 111_000, 247_000),
    ("crossover biased", 8, 32): Statistics(2000, 9885, 160_000, 272_000),
}
