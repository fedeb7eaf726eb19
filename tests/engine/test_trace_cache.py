import os
import subprocess
import sys
from dataclasses import dataclass

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp.core.cases import FailureMask
from jaxgp.engine import step_loop, trace_cache
from jaxgp.engine.planning import plan_groups
from jaxgp.engine.trace_cache import build_cache_key, cache_shapes
from jaxgp.methods.hill_climbing import HillClimbing
from tests import pinned
from tests.engine import job

ARRAY = np.zeros(1, np.int32)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """Enable the cache, with one small file in place of jaxgp's sources."""
    (tmp_path / "sources").mkdir()
    (tmp_path / "sources" / "kernel.py").write_text("steps = 1")
    monkeypatch.setattr(trace_cache, "_SOURCE_DIRECTORY", tmp_path / "sources")
    monkeypatch.setattr(trace_cache, "_START_TIME_MARGIN_SECONDS", -1e6)
    monkeypatch.setattr(trace_cache, "IMPORTED_MODULES", set())
    monkeypatch.setattr(trace_cache, "_cache_directory", tmp_path / "traced")
    clear_memory_caches()
    yield tmp_path / "traced"
    clear_memory_caches()


def clear_memory_caches():
    step_loop.compile_step_loop.cache_clear()
    step_loop._trace_slot_shapes.cache_clear()
    trace_cache._compute_sources_digest.cache_clear()


def is_traced(key_data="key"):
    calls = []
    shapes = cache_shapes(lambda x: calls.append(x) or (FailureMask(x, 7), None), key_data, ARRAY)
    assert shapes == (FailureMask(jax.ShapeDtypeStruct((1,), np.int32), 7), None)
    return bool(calls)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gp", "linear", "sample"])
def test_cached_code_reproduces_the_pinned_runs_without_tracing(name, cache_directory, monkeypatch):
    assert pinned.compute_digest(name, device="cpu") == pinned.load_pinned_digest(name)
    clear_memory_caches()
    monkeypatch.setattr(step_loop.SearchKernel, "resolve_variant", None)
    monkeypatch.setattr("jaxgp.sampling.counter._compute_outcomes", lambda *_: 1 / 0)
    assert pinned.compute_digest(name, device="cpu") == pinned.load_pinned_digest(name)


def test_source_change_causes_a_cache_miss(cache_directory):
    assert is_traced() and not is_traced()
    (trace_cache._SOURCE_DIRECTORY / "kernel.py").write_text("steps = 2")
    clear_memory_caches()
    assert is_traced()


def test_sources_modified_after_process_start_disable_the_cache(cache_directory, monkeypatch):
    assert is_traced()
    monkeypatch.setattr(trace_cache, "_START_TIME_MARGIN_SECONDS", 2)
    assert is_traced() and is_traced("other") and len(os.listdir(cache_directory)) == 1


def test_variables_settings_and_shapes_each_change_the_key(cache_directory, monkeypatch):
    keys = [
        build_cache_key(1, (ARRAY,)),
        build_cache_key(1.0, (ARRAY,)),
        build_cache_key(True, (ARRAY,)),
        build_cache_key(1, ([ARRAY],)),
    ]
    keys += [build_cache_key(1, (ARRAY.repeat(2),)), build_cache_key(1, (ARRAY.astype(np.uint32),))]
    with jax.numpy_rank_promotion("raise"):
        keys.append(build_cache_key(1, (ARRAY,)))
    for variable in ("JAXGP_KERNELS", "XLA_FLAGS"):
        monkeypatch.setenv(variable, "other")
        keys.append(build_cache_key(1, (ARRAY,)))
    assert len(set(keys)) == len(keys)


def test_searches_share_a_cache_key_only_if_only_traced_data_differs(cache_directory, monkeypatch):
    monkeypatch.setattr(step_loop.SearchKernel, "infer_slot_shapes", lambda *_: None)

    def build_key(target=150, method="gp", seed=0, **settings):
        (group,) = plan_groups([jaxgp.circuit_cell(target, method, **settings)], seed)
        return build_cache_key(group.search.advance_slots, (group.data,))

    assert build_key() == build_key(110, seed=1, crossover_rate=0.5)
    keys = [
        build_key(),
        build_key("even-parity-4"),
        build_key(method="rgat"),
        build_key(population=52),
        build_key(max_size=99),
    ]
    keys += [
        build_key(selection="tournament"),
        build_key(gate_set="and,or,not"),
        build_key(mutation="point"),
    ]
    assert len(set(keys)) == len(keys)


def test_closure_values_change_the_key(cache_directory):
    tables = [np.arange(5000), np.arange(5000) % 4999]
    functions = [step_loop.bind_layout(x, y) for x in step_loop.Layout for y in tables]
    assert len({build_cache_key(x, ()) for x in functions}) == len(functions)


def test_container_types_and_nesting_change_the_key(cache_directory):
    values = [(1, 2), [1, 2], ((1, 2),), ((1,), 2), (1.0, 2), ("1", 2), {1: 2}, {"1": 2}]
    values += [frozenset([1, 2]), FailureMask(1, 2), FailureMask, repr(FailureMask), np.int32(1)]
    values += [np.array([1, 2], dtype) for dtype in (np.int32, np.uint32)]
    assert len({build_cache_key(value, ()) for value in values}) == len(values)


def test_user_code_and_user_imports_bypass_the_cache(cache_directory):
    @dataclass(frozen=True)
    class UserMethod(HillClimbing):
        pass

    assert all(
        is_traced(key_data)
        for key_data in (UserMethod(), UserMethod, clear_memory_caches, object())
    )
    trace_cache.IMPORTED_MODULES.add("mine")
    assert is_traced() and not cache_directory.exists()


def test_corrupt_entry_is_recreated(cache_directory):
    assert is_traced()
    [entry] = cache_directory.iterdir()
    original = entry.read_bytes()
    for corrupt in (b"", original[:-1], original[:9] + bytes([original[9] ^ 1]) + original[10:]):
        entry.write_bytes(corrupt)
        assert is_traced() and entry.read_bytes() == original


def test_least_recently_used_entries_are_evicted(cache_directory, monkeypatch):
    assert is_traced("used") and is_traced("unused")
    monkeypatch.setattr(
        trace_cache, "MAX_CACHE_BYTES", sum(x.stat().st_size for x in cache_directory.iterdir())
    )
    for entry in cache_directory.iterdir():
        os.utime(entry, (0, 0))
    assert not is_traced("used") and is_traced("new")
    assert not is_traced("used") and is_traced("unused")


@pytest.mark.slow
def test_second_command_reuses_the_cache_entries(tmp_path):
    def run_command(*options):
        command = [sys.executable, "-m", "jaxgp", "circuit", "150", "--runs", "2", *options]
        environment = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        environment["XDG_CACHE_HOME"] = str(tmp_path)
        output = subprocess.check_output(command, cwd=job.ROOT, env=environment)
        return output, sorted(tmp_path.glob("jaxgp/traced/*")), sorted(tmp_path.glob("**/*-cache"))

    first = run_command("--method", "rgat")
    assert len(first[1]) == 2 and run_command("--method", "rgat") == first
    # The class is built in, but an import path could have executed any module.
    by_import_path = run_command("--method", "jaxgp.methods.hill_climbing:HillClimbing")
    assert by_import_path[1] == first[1]
