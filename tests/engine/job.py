"""A 24-run experiment that the tests share, so that it is compiled only once.

As a script it takes the settings as JSON. With `pause`, it prints "stored" after the first commit
that holds that many runs, and continues once its standard input is closed.
"""

import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import jaxgp
from jaxgp.engine import distributed, loop, planning
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.runner import run_experiment
from jaxgp.storage.journal import Journal

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = {"target": 232, "method": "hill-climb", "gates": 4, "max_size": 32, "budget": 60}
RUNS = 24


def run_job(out=None, seed=1, **changes):
    """Run the experiment with `SETTINGS` overridden by `changes`, without writing a report."""
    settings = SETTINGS | {"runs": RUNS, "batch": 4, "device": "cpu"} | changes
    options = {x.name: settings.pop(x.name) for x in fields(ExecutionOptions) if x.name in settings}
    cells = settings.pop("cells", None) or [jaxgp.circuit_cell(**settings)]
    return run_experiment(cells, seed, ExecutionOptions(out, **options))


def make_cell(**changes):
    return jaxgp.circuit_cell(**SETTINGS | {"runs": RUNS} | changes)


def commit_every_step(patch=setattr):
    patch(loop, "CHUNK_SECONDS", 0.0)
    patch(loop, "COMMIT_SECONDS", 0.0)
    patch(loop, "MAX_SAVE_FRACTION", 1e9)


def read_files(directory):
    """Return the bytes of every file in `directory`, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def read_tables(directory):
    names = ("runs", "curves", "history", "generations", "fronts")
    paths = (Path(directory) / f"{name}.csv" for name in names)
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def start_process(out, environment=None, **settings):
    arguments = json.dumps({"out": str(out), **settings})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "tests.engine.job", arguments]
    return subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes)


def wait_until_stored(process):
    assert process.stdout.readline() == "stored\n", process.communicate()[1]


def wait_for_exit(process):
    """Wait for `process` to exit, and return its exit status and standard error."""
    stderr = process.communicate(timeout=100)[1]
    return process.returncode, stderr


def _pause_after_runs(run_count):
    commit = Journal.commit

    def commit_and_pause_process(journal):
        commit(journal)
        if len(journal.list_stored_runs(0, 0)) >= run_count:
            Journal.commit = commit
            print("stored", flush=True)
            sys.stdin.read()

    Journal.commit = commit_and_pause_process
    commit_every_step()


def main(settings):
    jaxgp.configure(settings.pop("cores", 1))
    if "max_missed_heartbeats" in settings:
        distributed.MAX_MISSED_HEARTBEATS = settings.pop("max_missed_heartbeats")
    if "large_state_bytes" in settings:
        planning.IDLE_CORES_LARGE_STATE_BYTES = settings.pop("large_state_bytes")
    if "pause" in settings:
        _pause_after_runs(settings.pop("pause"))
    try:
        print(len(run_job(**settings).runs))
    except (jaxgp.Stopped, jaxgp.InputError) as error:
        print(error, file=sys.stderr)
        sys.exit(getattr(error, "status", 2))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
