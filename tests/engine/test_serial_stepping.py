"""Serial stepping produces the same runs as batched stepping, with one launch for many steps."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp.ants.page_based import PageBasedGP
from jaxgp.ants.problem import AntProblem
from jaxgp.engine import step_loop
from jaxgp.engine.devices import compile_for_mesh, use_devices
from jaxgp.engine.planning import plan_groups
from jaxgp.engine.serial_stepping import MAX_SLOT_BYTES, get_max_serial_runs, step_each_run
from tests.backend.test_kernels import count_launches
from tests.engine import job

SEARCHES = {
    "linear": {"method": "linear", "bias": "both", "population": 20},
    "splice-climb": {"method": "splice-climb"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SEARCHES)
def test_serial_and_batched_runs_are_equal(name, monkeypatch):
    cell = jaxgp.ant_cell("generated-1x1", runs=40, budget=1500, **SEARCHES[name])

    def run_with_threshold(threshold):
        monkeypatch.setattr(AntProblem, "serial_threshold", threshold)
        step_loop.compile_step_loop.cache_clear()
        return job.run_job(cells=[cell], batch=8).runs

    batched_runs = run_with_threshold(0)
    # Runs finish at many different steps, so a pool starts batched and ends serial.
    assert len({run["steps"] for run in batched_runs}) > 10
    assert run_with_threshold(6) == batched_runs
    step_loop.compile_step_loop.cache_clear()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:builtin type event_stats")
@pytest.mark.parametrize("name", SEARCHES)
def test_kernel_launch_count_is_independent_of_the_serial_step_count(name, tmp_path):
    with use_devices(jax.devices("cpu")[:1]) as mesh:
        (group,) = plan_groups([jaxgp.ant_cell(**SEARCHES[name])], 0)
        search = group.search
        runs = np.arange(2, dtype=np.int32)
        slots = compile_for_mesh(mesh, jax.vmap(search.start_run, (None, 0, 0)))(
            group.data, 0 * runs, runs
        )
        step_slots_serially = compile_for_mesh(
            mesh, lambda *arguments: step_each_run(search.step, *arguments)
        )
        one_step_launches, many_step_launches = (
            count_launches(
                step_slots_serially, (group.data, slots, np.int32(steps)), tmp_path / str(steps)
            )
            for steps in (1, 30)
        )
        assert one_step_launches == many_step_launches
        assert step_slots_serially(group.data, slots, np.int32(30)).status.steps.tolist() == [
            30,
            30,
        ]


def test_user_methods_and_large_slots_never_step_serially():
    @dataclass(frozen=True)
    class UserMethod(PageBasedGP):
        pass

    (builtin_group,), (user_group,) = (
        plan_groups([jaxgp.ant_cell(method=method(), representation="linear")], 0)
        for method in (PageBasedGP, UserMethod)
    )
    assert get_max_serial_runs(builtin_group.example, MAX_SLOT_BYTES) > 1
    assert (
        get_max_serial_runs(builtin_group.example, MAX_SLOT_BYTES + 1)
        == get_max_serial_runs(user_group.example, 1)
        == 0
    )
