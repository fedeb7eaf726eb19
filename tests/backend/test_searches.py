"""Complete searches on an emulated GPU, and the fallbacks for kernels that fail."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp.backend import jax_internals
from jaxgp.backend.cuda import launcher, nvrtc, scalar_ops
from jaxgp.backend.layouts import KERNELS_VARIABLE, Layout
from jaxgp.core import genomes
from jaxgp.engine import devices, planning, serial_stepping, step_loop
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.sampling import counter
from tests import pinned
from tests.backend import host

pytestmark = pytest.mark.skipif(not host.HAS_COMPILER, reason="needs g++")

# The kernels that each case must launch. A sort in user code excludes only its own function.
KERNELS = {
    "sample": {"sample"},
    "gp": {"breed"},
    "gp, deep trees": {"breed"},
    "gp, own operators": {"breed"},
    "gp, own sorts": {"vary", "score"},
    "gp, wide table": {"vary", "score"},
    "gp, sampled lexicase": {"lexicase", "vary", "score"},
    "gp, size-fair": {"breed"},
    "tree, nsga2": {"fronts", "walk"},
    "hill-climb": {"run"},
    "cgp": {"run"},
    "graph-climb": {"run"},
    "tree": {"draw", "vary", "walk"},
    "linear": {"run"},
    "splice-climb": {"run"},
    "own language": {"vary", "evaluate"},
    "own language, actions": {"breed"},
}


@contextmanager
def record_launches():
    """Emulate a GPU, and yield the set of the names of the kernels that it launches."""
    names = set()

    def record_launch(kernel, *arguments):
        names.add(kernel.name.rpartition("_")[0])
        return host.launch_on_host(kernel, *arguments)

    with host.emulate_gpu(record_launch):
        yield names


@pytest.fixture
def launched_kernels():
    with record_launches() as names:
        yield names


def assert_pinned_digest(name, **execution):
    assert pinned.compute_digest(name, device="gpu", **execution) == pinned.load_pinned_digest(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", pinned.CASES)
def test_kernels_reproduce_the_pinned_digests(name, launched_kernels, caplog):
    assert_pinned_digest(name)
    assert not caplog.messages
    assert launched_kernels >= KERNELS.get(name, set())
    assert bool(launched_kernels) != name.startswith("goal-split")


@pytest.mark.slow
def test_slots_are_refilled_and_runs_resumed(launched_kernels, tmp_path):
    with pytest.raises(jaxgp.Stopped):
        pinned.compute_digest("hill-climb", device="gpu", batch=16, out=tmp_path, max_time=0)
    assert_pinned_digest("hill-climb", batch=16, out=tmp_path)


def test_the_sampling_batch_size_adapts_to_the_sample_count(launched_kernels):
    stream = counter.SampleStream(None, 256, 4096, {})
    with devices.use_devices(jax.devices()):
        assert 30_001 > counter.get_batch_size(stream, 30_001) > stream.lanes
        assert counter.get_batch_size(stream, 1000) == 1024


def test_gpu_slot_count_is_limited_by_candidates_and_memory(launched_kernels):
    (group,) = planning.plan_groups([jaxgp.circuit_cell(150, "gp", population=64)], 0)
    large = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 60 << 30, "bytes_in_use": 0})
    without_stats = SimpleNamespace(memory_stats=lambda: None)
    assert group.count_slots(10**6, [large], ExecutionOptions()) * 64 == 1 << 20
    assert 1000 < group.count_slots(10**6, [without_stats], ExecutionOptions()) < 1 << 14
    assert group.count_slots(10**6, [large], ExecutionOptions(memory=0.01)) < 64


def test_a_gpu_never_packs_a_population(launched_kernels):
    (group,) = planning.plan_groups([jaxgp.circuit_cell(150, "gp", population=10**6)], 0)
    assert not group.adapt_to_devices(1, jax.devices()).is_large


def assert_xla_fallback(name, caplog, reason):
    assert_pinned_digest(name)
    (line,) = caplog.messages
    assert reason in line and KERNELS_VARIABLE in line and "\n" not in line


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sample", "gp"])
def test_kernels_that_fail_to_compile_fall_back_to_xla(name, caplog):
    def raise_launch_error(*_):
        raise OSError("libnvrtc.so.13: no such file\nand more")

    with host.emulate_gpu(raise_launch_error):
        assert_xla_fallback(name, caplog, "libnvrtc.so.13")


def test_kernels_that_fail_to_load_fall_back_to_xla(caplog, monkeypatch):
    monkeypatch.setattr(nvrtc, "compile_to_ptx", lambda *_: '// A CPU has no way to run "PTX".\n')
    with host.emulate_gpu(launcher.launch_kernel):
        assert_xla_fallback("sample", caplog, "cannot be built or loaded")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sample", "splice-climb"])
def test_kernels_with_mismatched_results_fall_back_to_xla(name, caplog, monkeypatch):
    monkeypatch.setitem(scalar_ops.EXPRESSIONS["u"], "xor", "a | b")
    with host.emulate_gpu():
        assert_xla_fallback(name, caplog, "differ")


def run_regression(method, **settings):
    return jaxgp.regress("keijzer-4", method, runs=8, budget=300, device="gpu", **settings)


# 5 functions and 32 nodes, to limit the g++ compile time of the kernel.
SMALL_SETTINGS = {"functions": "add,mul,div,exp,log", "constants": "uniform", "max_size": 32}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gp", "hill-climb"])
def test_regression_passes_verification_despite_rounding(method, launched_kernels, caplog):
    result = run_regression(
        method, **SMALL_SETTINGS, **{"population": 100} if method == "gp" else {}
    )
    assert "summarise" in launched_kernels and not caplog.messages
    (problem,) = jaxgp.regress_cell("keijzer-4", **SMALL_SETTINGS).task.problems()
    best = genomes.stack_genomes(*(problem.space.from_text(run["best"]) for run in result.runs))
    cpu_errors = jax.jit(launcher.bind_layout(Layout.BLOCKS, problem.score))(best).errors.tolist()
    gpu_errors = [events[-1][1] for _, events in result.only_cell.histories()]
    assert gpu_errors == pytest.approx(cpu_errors, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "name", "formula"),
    [
        (scalar_ops.INEXACT_EXPRESSIONS, "log", "log2f(a)"),
        (scalar_ops.EXPRESSIONS["u"], "xor", "a | b"),
    ],
)
def test_verification_with_tolerance_detects_an_incorrect_operation(
    table, name, formula, caplog, monkeypatch
):
    monkeypatch.setitem(table, name, formula)
    with host.emulate_gpu():
        run_regression("gp", population=100, **SMALL_SETTINGS)
    assert ["differ" in line for line in caplog.messages] == [True]


@pytest.mark.slow
def test_only_the_kernel_that_exceeds_local_memory_falls_back_to_xla(launched_kernels, caplog):
    def run_search(device):
        settings = {"max_size": 16_000, "population": 8, "generations": 2, "runs": 2}
        return jaxgp.ant("foothills", "tree", device=device, **settings).runs

    actual = run_search("gpu")
    assert "vary" in launched_kernels and "walk" not in launched_kernels
    assert ["walk" in line and "bytes" in line for line in caplog.messages] == [True]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(KERNELS_VARIABLE, "0")
        step_loop.compile_step_loop.cache_clear()
        assert actual == run_search("gpu")


@pytest.mark.slow
def test_the_environment_variable_disables_gpu_kernels(launched_kernels, caplog, monkeypatch):
    monkeypatch.setenv(KERNELS_VARIABLE, "0")
    assert_pinned_digest("hill-climb")
    assert not launched_kernels and not caplog.messages


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


ATTRIBUTE_AND_DIGEST_CHECK = """
import jax, numpy, jaxgp
from tests import pinned
text = jax.jit(jaxgp.trees.size).lower(numpy.zeros((9, 512), "uint8")).as_text()
is_pinned = pinned.compute_digest("hill-climb") == pinned.load_pinned_digest("hill-climb")
print("xla_cpu_small_call" in text, is_pinned)
"""


@pytest.mark.slow
def test_the_environment_variable_disables_the_cpu_fusion_attribute(monkeypatch):
    assert run_python(ATTRIBUTE_AND_DIGEST_CHECK) == "True True\n"
    monkeypatch.setenv(KERNELS_VARIABLE, "off")
    assert run_python(ATTRIBUTE_AND_DIGEST_CHECK) == "False True\n"


@pytest.mark.slow
def test_missing_private_jax_apis_do_not_change_results():
    setup_code = """
import sys, jax
for name in ("jax.experimental.xla_metadata", "jax.extend.core", "jax._src.distributed"):
    sys.modules[name] = None
from jaxgp.backend import jax_internals
jax_internals._CPU_COMPILER_OPTIONS["xla_no_such_option"] = 1
"""
    assert run_python(setup_code + ATTRIBUTE_AND_DIGEST_CHECK) == "False True\n"


def test_private_jax_apis_are_used_in_one_module():
    package = pinned.DIGESTS_PATH.parents[1] / "jaxgp"
    markers = (
        "jax._src",
        "jax.experimental",
        "jax.extend",
        "jax.interpreters",
        "jax.core",
        '"xla_',
    )
    matching_files = [
        x for x in package.rglob("*.py") if any(marker in x.read_text() for marker in markers)
    ]
    assert [str(path) for path in matching_files] == [jax_internals.__file__]


@pytest.mark.slow
def test_selecting_the_cpu_loads_no_cuda_plugin(tmp_path):
    for name in ("jax_cuda13_plugin", "jax_plugins/xla_cuda13"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "__init__.py").write_text("print('LOADED')\ninitialize = str\n")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import jaxgp.cli; jaxgp.cli.main()"
    for device, loads in (("auto", 2), ("cpu", 0)):
        output = run_python(code, "sample", "--samples=10", f"--device={device}")
        assert min(output.count("LOADED"), 2) == loads


@dataclass(frozen=True)
class RandomWalk(jaxgp.Method):
    def init(self, problem, key, tally):
        first = jaxgp.first_population(problem, key, 1)
        return first[0], tally.evaluate(problem, first)[1]

    def step(self, problem, key, state, tally):
        child = problem.space.mutate_point(key, state).genome
        return child, tally.evaluate(problem, child[None])[1]


@pytest.mark.slow
@pytest.mark.parametrize(("min_runs", "is_serial"), [(8, True), (9, False)])
def test_user_serial_method_uses_one_kernel_from_min_user_runs(min_runs, is_serial, monkeypatch):
    monkeypatch.setattr(serial_stepping, "MIN_USER_RUNS", min_runs)
    search = partial(jaxgp.circuit, 110, RandomWalk, runs=8, budget=100, max_size=64)
    expected = search().runs
    with record_launches() as launched_kernels:
        assert search(device="gpu").runs == expected
    assert ("run" in launched_kernels) == is_serial


@pytest.mark.slow
def test_gpu_slot_count_includes_the_memory_of_user_scoring(launched_kernels):
    class ManyRows(pinned.Polynomial):
        def score(self, genome):
            return (self.space.evaluate(genome, np.ones((50_000, 2), np.int32)) != 0).sum()

    (group,) = planning.plan_groups([jaxgp.evolve_cell(ManyRows, "gp", population=100)], 0)
    gpu = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 9 << 30})
    assert 1 <= group.count_slots(10**6, [gpu], ExecutionOptions()) * 100 * 50_000 * 4 < 9 << 30
