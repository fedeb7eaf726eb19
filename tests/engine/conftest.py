import pytest

from jaxgp.engine.result_writer import ResultWriter
from tests.engine import job


@pytest.fixture(scope="session")
def finished_directory(tmp_path_factory):
    """Return the directory of the shared experiment, run without interruption. It is read-only."""
    directory = tmp_path_factory.mktemp("finished")
    solved = [run["solved"] for run in job.run_job(directory).runs]
    assert any(solved) and not all(solved)
    return directory


@pytest.fixture
def start_process():
    """Return a function that starts the shared experiment in a process, killed at teardown."""
    processes = []

    def start_job(*arguments, **settings):
        processes.append(job.start_process(*arguments, **settings))
        return processes[-1]

    yield start_job
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def completed_runs(monkeypatch):
    """Collect the (run, part) of each search that finishes in this process during the test."""
    runs = []
    add_runs = ResultWriter.add_runs

    def record_runs(writer, group, finished, device):
        pairs = zip(finished.status.run.tolist(), finished.status.variant, strict=True)
        runs.extend((run, group.members[variant][1]) for run, variant in pairs)
        add_runs(writer, group, finished, device)

    monkeypatch.setattr(ResultWriter, "add_runs", record_runs)
    return runs
