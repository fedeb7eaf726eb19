"""Compares translated kernels with XLA, under the address and undefined-behaviour sanitizers."""

import subprocess
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxgp.backend.cuda import launcher, nvrtc, primitive_rules, scalar_ops
from jaxgp.backend.cuda.code_builder import UnsupportedOperationError
from jaxgp.backend.cuda.launcher import call_as_kernel
from jaxgp.backend.cuda.translator import translate_kernel
from jaxgp.backend.layouts import Layout, layout_context
from tests.backend import host
from tests.backend.random_programs import (
    DTYPES,
    apply_all_arithmetic,
    generate_program,
    get_edge_values,
)

pytestmark = pytest.mark.skipif(not host.HAS_COMPILER, reason="needs g++")

SEED_COUNT = 60
PROGRAMS_PER_TEST = 10
LANE_COUNT = 24
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# Each buffer is allocated with its exact size, so the sanitizer detects out-of-bounds access.
BUFFERS = """
#include <stdio.h>
#include <stdlib.h>
#include <vector>
void run(void (*kernel)(void**), std::vector<size_t> operands, std::vector<size_t> results) {
  std::vector<void*> all;
  for (size_t size : operands) { all.push_back(malloc(size)); fread(all.back(), 1, size, stdin); }
  for (size_t size : results) all.push_back(malloc(size));
  kernel(all.data());
  for (size_t k = 0; k < results.size(); k++)
    fwrite(all[operands.size() + k], 1, results[k], stdout);
  for (void* buffer : all) free(buffer);
}
"""


def trace_launch(function, arguments, rounding=False):
    """Return the specification of a kernel launch over the first axis of `arguments`."""
    with layout_context(Layout.THREADS):
        kernel = partial(call_as_kernel, "test", function, rounding=rounding)
        jaxpr = jax.make_jaxpr(jax.vmap(kernel))(*arguments)
    (equation,) = jaxpr.eqns
    return equation.params["threads"]


def run_with_sanitizers(programs, directory, rounding=False):
    fragments, calls, all_operands, result_types = [host.CUDA_SHIM, BUFFERS], [], [], []
    for index, (function, arguments) in enumerate(programs):
        launch = trace_launch(function, arguments, rounding)
        kernel, results = translate_kernel(launch), launch.get_result_types()
        operands = [np.uint32(len(arguments[0])), *arguments, *kernel.tables]
        sizes = [",".join(str(x.size * x.dtype.itemsize) for x in xs) for xs in (operands, results)]
        fragments.append(
            f"namespace n{index} {{ {host.generate_grid_source(kernel, len(operands + results))} }}"
        )
        calls.append(f"run(n{index}::run_{kernel.name}, {{{sizes[0]}}}, {{{sizes[1]}}});")
        all_operands += operands
        result_types += results
    source = "\n".join([*fragments, "int main() {", *calls, "}"])
    subprocess.run(
        [*host.COMPILER, *SANITIZERS, "-o", directory / "run"], input=source, text=True, check=True
    )
    process = subprocess.run(
        [directory / "run"],
        input=b"".join(x.tobytes() for x in all_operands),
        capture_output=True,
        # LeakSanitizer needs the ptrace permission, which containers often deny.
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert process.returncode == 0, process.stderr.decode()
    ends = np.cumsum([x.size * x.dtype.itemsize for x in result_types])
    parts = np.split(np.frombuffer(process.stdout, np.uint8), ends[:-1])
    return [
        part.view(x.dtype).reshape(x.shape) for part, x in zip(parts, result_types, strict=True)
    ]


def assert_programs_match_xla(programs, directory):
    all_results = iter(run_with_sanitizers(programs, directory))
    for program_index, (function, arguments) in enumerate(programs):
        compiled = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
        results = [next(all_results) for _ in jax.eval_shape(compiled, *(x[0] for x in arguments))]
        for lane, lane_arguments in enumerate(zip(*arguments, strict=True)):
            actual, expected = [x[lane] for x in results], jax.device_get(compiled(*lane_arguments))
            for result_index, pair in enumerate(zip(actual, expected, strict=True)):
                np.testing.assert_array_equal(
                    *pair, f"program {program_index}, {result_index}", strict=True
                )


def make_edge_value_program(dtype):
    return apply_all_arithmetic, [x.reshape(-1) for x in np.meshgrid(*[get_edge_values(dtype)] * 2)]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arithmetic_matches_xla_on_every_pair_of_edge_values(dtype, tmp_path):
    assert_programs_match_xla([make_edge_value_program(dtype)], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, SEED_COUNT, PROGRAMS_PER_TEST))
def test_random_programs_match_xla(first, tmp_path):
    seeds = range(first, first + PROGRAMS_PER_TEST)
    assert_programs_match_xla([generate_program(seed, LANE_COUNT) for seed in seeds], tmp_path)


def apply_inexact_arithmetic(a, b):
    binary = [lax.div, lax.pow, lax.atan2, lax.rem]
    unary = [
        getattr(lax, x) for x in scalar_ops.INEXACT_EXPRESSIONS if getattr(lax, x) not in binary
    ]
    powers = [lax.integer_pow(a, exponent) for exponent in (-2, 0, 5)]
    return [f(a) for f in unary] + [f(a, b) for f in binary] + powers


def apply_inexact_reductions(x, indices):
    folds = [x.sum(), x.prod(), lax.cumsum(x), lax.cumprod(x)]
    return [*folds, x.at[indices].add(x), x.at[indices].multiply(x), x.at[indices].subtract(-x)]


@pytest.mark.slow
def test_inexact_operations_are_close_to_xla_if_rounding_is_allowed(tmp_path):
    random = np.random.default_rng(0)
    numbers = [0, np.inf, -np.inf, np.nan, 1, -1, 2, *random.normal(size=9) * 3]
    programs = [
        (apply_inexact_arithmetic, [x.ravel() for x in np.meshgrid(*[np.float32(numbers)] * 2)]),
        (
            apply_inexact_reductions,
            [1 + random.random((5, 12), "f4"), random.integers(-20, 20, (5, 12), "i4")],
        ),
    ]
    expected = [x for f, arguments in programs for x in jax.jit(jax.vmap(f))(*arguments)]
    actual = run_with_sanitizers(programs, tmp_path, rounding=True)
    for index, (result, reference) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(
            result, reference, rtol=1e-5, atol=1e-7, err_msg=f"result {index}"
        )


@pytest.mark.parametrize("group_size", [32, 256])
def test_reduce_across_group_returns_the_sum_in_every_thread(group_size, monkeypatch):
    monkeypatch.setattr(launcher, "launch_kernel", host.launch_on_host)
    values = np.random.default_rng(0).integers(0, 1000, (3, group_size, 2), np.int32)
    sum_group = partial(launcher.reduce_across_group, jnp.add, group_size=group_size)
    kernel = partial(call_as_kernel, "sum", sum_group, group_size=group_size)
    expected = np.broadcast_to(values.sum(axis=1, keepdims=True), values.shape)
    np.testing.assert_array_equal(jax.jit(jax.vmap(jax.vmap(kernel)))(values), expected)


@pytest.mark.parametrize(
    ("capabilities", "expected"), [(["7.0"], 70), (["9.0", "6.1"], 61), (["12.0"], 75), ([], 75)]
)
def test_the_ptx_target_supports_the_lowest_compute_capability(capabilities, expected, monkeypatch):
    devices = [SimpleNamespace(compute_capability=capability) for capability in capabilities]
    monkeypatch.setattr(jax, "local_devices", lambda: devices)
    assert nvrtc.choose_architecture() == expected


def test_the_rounding_option_is_scoped_to_its_kernel():
    def call_inner_kernel(x):
        return call_as_kernel("inner", jnp.exp, x, rounding=True)

    arguments = [np.ones(2, np.float32)]
    assert "expf" in translate_kernel(trace_launch(call_inner_kernel, arguments)).source
    with pytest.raises(UnsupportedOperationError, match="log"):
        trace_launch(lambda x: jnp.log(call_inner_kernel(x)), arguments)


@pytest.mark.slow
def test_the_generated_programs_cover_every_operation(monkeypatch):
    used = set()

    def record_rule_use(name, rule):
        return lambda op: used.add(name) or rule(op)

    class RecordingDict(dict):
        def __getitem__(self, name):
            used.add((id(self), name))
            return super().__getitem__(name)

    for name, rule in primitive_rules.RULES.items():
        monkeypatch.setitem(primitive_rules.RULES, name, record_rule_use(name, rule))
    for kind, formulas in scalar_ops.EXPRESSIONS.items():
        monkeypatch.setitem(scalar_ops.EXPRESSIONS, kind, RecordingDict(formulas))
    for program in (
        *map(make_edge_value_program, DTYPES),
        *(generate_program(n, 2) for n in range(SEED_COUNT)),
    ):
        trace_launch(*program)
    formulas = {(id(x), name) for x in scalar_ops.EXPRESSIONS.values() for name in x}
    # JAX emits reshard only under a mesh, which the tests of complete searches cover.
    assert (formulas | set(primitive_rules.RULES)) - used == {"reshard", "exchange"}


def test_the_sanitizers_detect_an_out_of_bounds_index(tmp_path, monkeypatch):
    monkeypatch.setattr(
        primitive_rules,
        "_clamp_start",
        lambda op, start, index, max_start: start.get_element(index),
    )
    program = (
        (lambda x, i: [lax.dynamic_slice(x, [i], [1])]),
        [np.ones((2, 32), "i4"), np.int32([0, 32])],
    )
    with pytest.raises(AssertionError, match="heap-buffer-overflow"):
        run_with_sanitizers([program], tmp_path)


def test_operands_may_be_batched_along_any_subset_of_axes(monkeypatch):
    monkeypatch.setattr(launcher, "launch_kernel", host.launch_on_host)
    rows, columns, matrix = (
        np.arange(7),
        np.arange(50).reshape(2, 25),
        np.arange(175).reshape(25, 7),
    )

    def compute_table(rows, columns, matrix):
        def compute_row(row, row_values):
            cell = launcher.wrap_gpu_kernel(
                "cell", lambda column, value: row * column.sum() - value + rows[3]
            )
            return jax.vmap(cell, (1, 0))(columns, row_values)

        return jax.vmap(compute_row, (0, 1))(rows, matrix)

    threaded = jax.jit(launcher.bind_layout(Layout.THREADS, compute_table))
    assert threaded.lower(rows, columns, matrix).as_text().count("host_kernel") == 1
    np.testing.assert_array_equal(
        threaded(rows, columns, matrix), compute_table(rows, columns, matrix)
    )


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (jnp.sort, "sort"),
        (jnp.sum, "order"),
        (jnp.exp, "exp"),
        (jnp.sqrt, "sqrt"),
        (lambda x: jnp.int32(x / x[0]), "div"),
        (lambda x: [x[0] + index for index in range(511)], "513 parameters"),
        (lambda x: x.astype(jnp.float16), "float16"),
        (lambda x: jax.debug.print("{}", x), "effects"),
        (lambda x: jnp.zeros(20_000).at[x[0].astype(int)].set(1)[x[1].astype(int)], "bytes"),
    ],
)
def test_unsupported_and_inexact_operations_are_rejected(function, reason):
    with pytest.raises(UnsupportedOperationError, match=reason):
        trace_launch(function, [np.ones((2, 9), np.float32)])
