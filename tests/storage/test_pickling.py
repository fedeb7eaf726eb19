"""Results can be pickled, as a process pool requires."""

import pickle

import pytest

import jaxgp
from tests.engine import job


def round_trip_pickle(value):
    return pickle.loads(pickle.dumps(value))


def read_contents(cell):
    histories = [(run, history.tolist()) for run, history in cell.histories()]
    return cell.label, cell.settings, cell.runs, cell.best, cell.summary, histories


@pytest.mark.slow
def test_results_and_cells_round_trip(finished_directory):
    def get_errors(problem, genome):
        return problem.score(genome).errors

    cells = [job.make_cell(target="adder-1", runs=3), job.make_cell(fitness=get_errors, runs=2)]
    for result in (jaxgp.load(finished_directory), job.run_job(cells=cells)):
        copy = round_trip_pickle(result)
        assert (copy.manifest, copy.device) == (result.manifest, result.device)
        assert list(map(read_contents, copy.cells)) == list(map(read_contents, result.cells))
        assert read_contents(round_trip_pickle(result.cells[-1])) == read_contents(result.cells[-1])


def test_sampling_results_round_trip():
    rules, sizes = jaxgp.sample_circuits(500, 2), jaxgp.sample_sizes(17, [1, 2], 500)
    for histogram in (rules, sizes):
        assert round_trip_pickle(round_trip_pickle(histogram)).as_dict() == histogram.as_dict()
    assert any(round_trip_pickle(rules).example(rule) for rule in range(256))
