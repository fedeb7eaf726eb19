"""The tally's counters, compared with a loop over single candidates."""

from random import Random

import jax
import jax.numpy as jnp
import numpy as np

from jaxgp import Score, Tally
from jaxgp.core.problem import Problem
from jaxgp.core.space import ACCEPTED, INVALID, TOO_DEEP, TOO_LARGE


class PresetScoreProblem(Problem):
    """A problem that is also its own space. A genome is the array `[errors, work, size]`."""

    space = property(lambda self: self)

    def draw(self, key):
        return jnp.zeros(3, jnp.int32)

    def size(self, genome):
        return genome[..., 2]

    def score(self, genome):
        return Score(genome[0], genome[1])


PROBLEM = PresetScoreProblem()
evaluate = jax.jit(lambda tally, genomes, verdicts: tally.evaluate(PROBLEM, genomes, verdicts)[1])


def tally_in_batches(budget, genomes, verdicts, batch_size):
    tally = Tally.start(PROBLEM, budget)
    for start in range(0, len(genomes), batch_size):
        tally = evaluate(
            tally, genomes[start : start + batch_size], verdicts[start : start + batch_size]
        )
    return jax.device_get(tally)


def test_candidates_count_in_order_up_to_a_solution_or_the_budget():
    random, end_conditions = Random(0), set()
    for _ in range(150):
        budget = random.choice([1, 5, 6, 23, 39, 40, 41, 2_000_000_000])
        genomes = np.int32([[random.randrange(30), random.getrandbits(31), n] for n in range(40)])
        verdicts = random.choices([ACCEPTED, TOO_DEEP, TOO_LARGE, INVALID], k=40)
        counted = []
        for genome in genomes[:budget].tolist():
            counted.append(genome)
            if genome[0] == 0:
                break
        best = min(counted, key=lambda genome: genome[0])
        end_conditions.add(end_condition := (best[0] == 0, len(counted) == budget))

        tally = tally_in_batches(budget, genomes, np.int32(verdicts), batch_size=5)
        assert (tally.evaluations, tally.finished) == (len(counted), any(end_condition))
        assert (tally.best.tolist(), tally.errors, tally.size) == (best, best[0], best[2])
        assert int(tally.work.high) << 32 | int(tally.work.low) == sum(x[1] for x in counted)
        rejected = [verdicts[: len(counted)].count(x) for x in (TOO_DEEP, TOO_LARGE, INVALID)]
        assert [tally.too_deep, tally.too_large, tally.invalid] == rejected
    assert len(end_conditions) == 4


def test_work_counter_of_one_batch_may_exceed_32_bits():
    genomes = np.tile(np.int32([1, 270_255, 1]), (100_000, 1))
    work = tally_in_batches(10**6, genomes, np.zeros(len(genomes), np.int32), len(genomes)).work
    assert int(work.high) << 32 | int(work.low) == 270_255 * 100_000


def test_history_keeps_the_last_improvement_in_each_logarithmic_bucket():
    genomes = np.int32([[100 - number, 1, number] for number in range(1, 41)])
    history = tally_in_batches(40, genomes, np.zeros(40, np.int32), batch_size=1).history
    expected = [1, 2, 3, 5, 7, 11, 15, 23, 31, 40]
    assert history[history[:, 0] > 0].tolist() == [
        [evaluation, 100 - evaluation, evaluation] for evaluation in expected
    ]


def test_counters_do_not_overflow_at_the_maximum_budget():
    tally = Tally.start(PROBLEM, 2_000_000_000)._replace(evaluations=jnp.int32(1_999_999_998))
    tally = evaluate(tally, np.int32([[9 - n, 1, 1] for n in range(5)]), np.zeros(5, np.int32))
    assert (tally.evaluations, tally.errors, tally.finished) == (2_000_000_000, 8, True)
    assert [2_000_000_000, 8, 1] in tally.history.tolist()
