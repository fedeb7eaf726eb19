"""Interrupted experiments: `python -m tests.storage.checkpoint_samples ARCHIVE.zip` creates them.

`checkpoints-2.zip` is from commit 08c68ca. Never regenerate it: every later release must resume
it. Each sample has a directory `interrupted`, and `finished` from an uninterrupted experiment.

A restarted run gives the same results as a resumed one. To distinguish them, `MARKER` is added to
`too_deep` in each checkpoint, and to `seconds` in the minimiser's state.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import jaxgp
from jaxgp.circuits.minimiser.search import MultiStartAnnealer
from jaxgp.engine import planning, scheduler
from jaxgp.engine.loop import StopMonitor
from tests.engine import job
from tests.storage import sample_user_code as user

MARKER = 1_000_000
TREES = {"gates": 4, "max_size": 32, "budget": 64}
GP = {"population": 8, "budget": 64}
ANT = {"budget": 64, "max_actions": 40}
ANT_GP = ANT | GP | {"max_size": 128, "initial_depth": 3}


class Sample(NamedTuple):
    make_cell: Callable
    problem: object
    method: object
    settings: dict
    history: bool = False
    is_large_population: bool = False


def make_circuit_sample(method, settings, target="even-parity-4", **options):
    return Sample(jaxgp.circuit_cell, target, method, settings, **options)


def make_ant_sample(method, settings):
    return Sample(jaxgp.ant_cell, "foothills", method, settings)


def make_regression_sample(method, settings):
    return Sample(jaxgp.regress_cell, "keijzer-4", method, settings)


def make_user_sample(problem, method, settings):
    return Sample(jaxgp.evolve_cell, problem, method, settings)


OPERATORS = {
    "mutation": user.hoist,
    "crossover": user.swap_then_cross,
    "selection": user.truncate,
    "fitness": user.penalise_size,
    "measures": user.max_errors,
}
SAMPLES = {
    "circuits-goal-split": make_circuit_sample("goal-split", {}, "multiplier-4"),
    "circuits-minimise-search": make_circuit_sample(
        "goal-split", {"minimise_steps": 10}, "multiplier-4"
    ),
    "circuits-minimise": make_circuit_sample("goal-split", {"minimise_steps": 4000}),
    "circuits-graph-climb": make_circuit_sample("graph-climb", {"budget": 400, "max_gates": 16}),
    "circuits-rgat": make_circuit_sample("rgat", TREES | {"budget": 4000}, "even-parity-5"),
    "circuits-hill-climb": make_circuit_sample("hill-climb", TREES),
    "circuits-gp": make_circuit_sample("gp", TREES | GP),
    "circuits-gp-lexicase": make_circuit_sample(
        "gp", TREES | GP | {"selection": "lexicase", "down_sample": 0.5}
    ),
    "circuits-gp-nsga2": make_circuit_sample(
        "gp", TREES | GP | {"selection": "nsga2"}, history=True
    ),
    "circuits-gp-large": make_circuit_sample(
        "gp", TREES | GP | {"runs": 1}, is_large_population=True
    ),
    "circuits-cgp": make_circuit_sample("cgp", {"nodes": 16, "budget": 2000}, "multiplier-3"),
    "ants-splice-climb": make_ant_sample("splice-climb", ANT),
    "ants-linear": make_ant_sample("linear", ANT | {"population": 8, "budget": 200}),
    "ants-tree": make_ant_sample("tree", ANT_GP),
    "ants-tree-adf": make_ant_sample("tree-adf", ANT_GP),
    "ants-rgat": make_ant_sample("rgat", ANT | {"budget": 4000, "representation": "linear"}),
    "ants-hill-climb": make_ant_sample("hill-climb", ANT | {"max_size": 128, "initial_depth": 3}),
    "regression-gp": make_regression_sample("gp", GP | {"max_size": 32, "initial_depth": 3}),
    "regression-rgat": make_regression_sample(
        "rgat", {"budget": 4000, "max_size": 32, "initial_depth": 3}
    ),
    "regression-hill-climb": make_regression_sample(
        "hill-climb", {"budget": 64, "max_size": 32, "initial_depth": 3}
    ),
    "regression-cgp": make_regression_sample("cgp", {"nodes": 8, "budget": 2000}),
    "user-primitives-gp": make_user_sample(user.Cubic, "gp", GP),
    "user-primitives-cgp": make_user_sample(user.Cubic, "cgp", {"nodes": 8, "budget": 2000}),
    "user-space": make_user_sample(user.Packing, "gp", GP),
    "user-operators": make_circuit_sample("gp", TREES | GP | OPERATORS, history=True),
    "user-fitness-cgp": make_circuit_sample(
        "cgp", {"nodes": 16, "budget": 2000, "fitness": user.penalise_size}, "multiplier-3"
    ),
    "user-fitness-ants": make_ant_sample("tree", ANT_GP | {"fitness": user.penalise_first_case}),
    "user-method": make_circuit_sample(user.Brood, TREES),
    "user-method-graphs": make_circuit_sample(user.GraphSampling, {"budget": 64, "max_gates": 16}),
    "user-method-subclass": make_circuit_sample(user.Reseeded, TREES | GP),
}


def run_sample(name, output_directory):
    """Start or resume the sample experiment `name` in `output_directory`."""
    sample = SAMPLES[name]
    cell = sample.make_cell(sample.problem, sample.method, **{"runs": 2} | sample.settings)
    with (
        patch.object(planning, "LARGE_STATE_BYTES", 0)
        if sample.is_large_population
        else nullcontext()
    ):
        return job.run_job(output_directory, cells=[cell], history=sample.history)


def _interrupt_sample(name, output_directory):
    save_checkpoints = scheduler.save_checkpoints
    serialise_state = MultiStartAnnealer.serialise_state
    is_saved = False

    def save_marked_checkpoints(journal, group, pool):
        nonlocal is_saved
        slots_at = pool.fetch_slots

        def get_marked_slots(rows):
            slots = slots_at(rows)
            tally = slots.status.tally._replace(too_deep=slots.status.tally.too_deep + MARKER)
            return slots._replace(status=slots.status._replace(tally=tally))

        if name != "circuits-minimise":
            is_saved = (
                len(pool.active_slots) > 0 and pool.summary.steps[pool.active_slots].min() > 0
            )
            with patch.object(pool, "fetch_slots", get_marked_slots):
                save_checkpoints(journal, group, pool)

    def serialise_marked_state(annealer):
        nonlocal is_saved
        is_saved = annealer._state.epoch_count > 0
        with patch.object(annealer._state, "seconds", float(MARKER)):
            return serialise_state(annealer)

    with (
        patch.object(scheduler, "save_checkpoints", save_marked_checkpoints),
        patch.object(MultiStartAnnealer, "serialise_state", serialise_marked_state),
        patch.object(
            StopMonitor,
            "get_stop_reason",
            lambda _: jaxgp.Stopped("saved", 3) if is_saved else None,
        ),
        suppress(jaxgp.Stopped),
    ):
        run_sample(name, output_directory)
    assert is_saved and not (output_directory / "runs.csv").exists(), f"{name} ended too soon"


def main(archive_path):
    jaxgp.configure(1)
    job.commit_every_step()
    with tempfile.TemporaryDirectory() as root:
        for name in SAMPLES:
            run_sample(name, Path(root, name, "finished"))
            _interrupt_sample(name, Path(root, name, "interrupted"))
        for lock_path in list(Path(root).rglob(".jaxgp*")):
            lock_path.unlink()
        shutil.make_archive(archive_path.removesuffix(".zip"), "zip", root)


if __name__ == "__main__":
    main(sys.argv[1])
