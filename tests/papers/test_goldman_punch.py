import csv

import numpy as np

from jaxgp.circuits.truth_table import unpack_rows
from jaxgp.papers.goldman_punch import PUBLISHED, build_truth_table, evaluate_claims
from jaxgp.stats import Runs


def test_published_medians_match_the_optimal_mutation_rates(shared):
    with open(shared / "papers" / "goldman_punch.csv", encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: -int(row["median"]))
    best = {(row["problem"], row["mutation"]): row for row in rows}
    assert {
        key: (
            float(x["rate"]) if x["rate"] else None,
            int(x["median"]),
            int(x["median_active_nodes"]),
        )
        for key, x in best.items()
    } == PUBLISHED


def test_the_decoder_inverts_the_encoder():
    encode, decode = build_truth_table("encode"), build_truth_table("decode")
    on, care = (unpack_rows(x, encode.rows) for x in (encode.on, encode.care))
    rows = np.flatnonzero(care.all(axis=0))
    assert rows.tolist() == [1 << k for k in range(16)] and care.sum() == 64
    numbers = [1, 2, 4, 8] @ on[:, rows]
    assert numbers.tolist() == list(range(16))
    assert ((1 << np.arange(16)) @ unpack_rows(decode.on, 16)[:, numbers] == rows).all()


def test_a_median_verdict_depends_on_its_confidence_interval():
    def get_outcome(low, high, runs=50):
        data = Runs(np.geomspace(low, high, runs).astype(int), np.ones(runs, bool))
        return evaluate_claims({("parity", "single"): data})[0].outcome

    assert get_outcome(500, 4000) == "holds"
    assert get_outcome(2000, 16_000) == get_outcome(100, 800) == "fails"
    assert get_outcome(1000, 8000) == get_outcome(1300, 1400, runs=19) == "cannot tell"
