"""Launch counts on a CPU. If XLA does not fuse a kernel, the only symptom is a slowdown."""

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp.engine.devices import compile_for_mesh, use_devices
from jaxgp.engine.planning import plan_groups

pytestmark = pytest.mark.slow


def count_launches(function, arguments, trace_directory):
    """Count the compiled operations that one call of `function` launches."""
    jax.block_until_ready(function(*arguments))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(trace_directory, profiler_options=options):
        jax.block_until_ready(function(*arguments))
    profile = jax.profiler.ProfileData.from_file(str(next(trace_directory.rglob("*.xplane.pb"))))
    events = (event for plane in profile.planes for line in plane.lines for event in line.events)
    return sum("hlo_op" in dict(event.stats) for event in events)


@pytest.mark.filterwarnings("ignore:builtin type event_stats")
@pytest.mark.parametrize(
    ("make_cell", "max_launches"),
    [
        (lambda: jaxgp.circuit_cell(150, "gp", population=1000), 400),
        (lambda: jaxgp.ant_cell(method="tree", population=256), 400),
        (lambda: jaxgp.ant_cell(method="tree-adf", population=128), 400),
        (lambda: jaxgp.ant_cell(method="linear"), 400),
        # Trees are scored in 20 blocks. Without fusion, every node would need a launch.
        (lambda: jaxgp.regress_cell("pagie-1", "gp", population=1000, constants="uniform"), 1200),
    ],
    ids=["circuits", "tree", "tree-adf", "linear", "regress"],
)
def test_cpu_kernels_of_a_step_are_fused(make_cell, max_launches, tmp_path):
    with use_devices(jax.devices("cpu")[:1]) as mesh:
        (group,) = plan_groups([make_cell()], 0)
        slot = compile_for_mesh(mesh, group.search.start_run)(group.data, np.int32(0), np.int32(0))
        step = compile_for_mesh(mesh, group.search.step)
        assert 10 < count_launches(step, (group.data, slot), tmp_path) < max_launches
