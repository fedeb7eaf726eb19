"""The jobs of `check_gpu.py`. Each runs in its own process, so a device fault spoils no other.

A job prepares itself, which includes compiling, prints a line, and waits for a line of input. It
then measures, and prints the result as JSON. So jobs compile together and are timed in turn.
"""

import json
import logging
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxgp
from jaxgp.engine.devices import describe_devices

Measure = Callable[[], dict[str, Any]]
REPEAT_COUNT = 5


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def compare_pinned_runs(name: str) -> Measure:
    from tests import pinned

    is_same = pinned.compute_digest(name, device="gpu") == pinned.load_pinned_digest(name)
    return lambda: {"is_same": is_same}


def compare_batch_program(name: str) -> Measure:
    """Integers must equal the CPU's. Nine tenths of floats must agree to three digits."""
    import batch_cases

    from jaxgp.backend.cuda.launcher import bind_layout
    from jaxgp.backend.layouts import Layout

    program, keys = batch_cases.PROGRAMS[name], batch_cases.make_keys(2048)
    actual = np.asarray(jax.jit(program)(keys))
    cpu_keys = jax.device_put(keys, jax.devices("cpu")[0])
    expected = np.asarray(jax.jit(bind_layout(Layout.BLOCKS, program))(cpu_keys))
    is_same = np.array_equal(actual, expected)
    if actual.dtype.kind == "f":
        is_same = np.isclose(actual, expected, rtol=1e-3).mean() >= 0.9
    return lambda: {"is_same": bool(is_same)}


def time_search(count: int, function: str, settings: dict[str, Any]) -> Measure:
    is_sampling = function == "sample_circuits"
    settings = settings | {"samples" if is_sampling else "runs": count}
    call = partial(getattr(jaxgp, function), **settings)
    first_seconds, _ = time_call(call)

    def measure() -> dict[str, Any]:
        seconds, result = time_call(call)
        work = result.samples if is_sampling else result.summary["evaluations"]
        return {"work": work, "first": first_seconds, "seconds": seconds, "device": result.device}

    return measure


def time_jitted(work: int, function: Callable, *arguments: Any) -> Measure:
    jitted = jax.jit(function)

    def time_once() -> float:
        return time_call(lambda: jax.block_until_ready(jitted(*arguments)))[0]

    first_seconds = time_once()

    def measure() -> dict[str, Any]:
        seconds = statistics.median(time_once() for _ in range(REPEAT_COUNT))
        device = describe_devices(jax.devices()[:1])
        return {"work": work, "first": first_seconds, "seconds": seconds, "device": device}

    return measure


def time_batch_program(count: int, name: str) -> Measure:
    import batch_cases

    return time_jitted(count, batch_cases.PROGRAMS[name], batch_cases.make_keys(count))


def draw_formulas(tree_count: int) -> Any:
    from batch_cases import FORMULAS

    return jax.jit(jax.vmap(FORMULAS.draw))(jax.random.split(jax.random.key(0), tree_count))


def time_regression(tree_count: int, row_count: int, baselines: str | None) -> Measure:
    """Time `regression.score`, and the hand-written kernel on the same trees and rows."""
    from batch_cases import FORMULAS, make_rows

    population, rows = draw_formulas(tree_count), make_rows(row_count)
    work = int(jaxgp.trees.size(population).sum()) * row_count
    score = partial(jaxgp.regression.score, FORMULAS)
    measure = time_jitted(work, score, population, *jax.device_put(rows))
    if not baselines:
        return measure

    def time_baseline(rows_per_thread: int) -> float:
        padding = [(0, 0), (0, -row_count % (32 * rows_per_thread))]
        columns = np.pad(np.column_stack(rows).T, padding)
        arguments = map(str, (tree_count, FORMULAS.max_size, row_count))
        command = [Path(baselines, f"regression{rows_per_thread}"), *arguments]
        data = b"".join(np.asarray(array).tobytes() for array in (*population, columns))
        return float(subprocess.check_output(command, input=data))

    return lambda: measure() | {"baseline": work / min(time_baseline(1), time_baseline(4))}


def time_with_baseline(count: int, command: list[str], *arguments: Any) -> Measure:
    """Time a search, and then the hand-written program that `command` starts."""
    measure = time_search(count, *arguments)

    def run_baseline() -> float:
        output = subprocess.check_output([x.format(count=count) for x in command], text=True)
        return float(re.search(r"([\d.]+) M candidates/s", output)[1]) * 1e6

    return lambda: measure() | {"baseline": run_baseline()}


def main() -> None:
    name, arguments, is_rehearsal = json.loads(sys.argv[1])
    jaxgp.configure()
    logging.getLogger("jaxgp").addHandler(log := BufferingHandler(1000))
    context: Any = nullcontext
    if is_rehearsal:
        from tests.backend.host import emulate_gpu as context
    with context():
        measure = globals()[name](*arguments)
        print("ready", flush=True)
        sys.stdin.readline()
        result = measure()
    print(json.dumps(result | {"error": " ".join(record.getMessage() for record in log.buffer)}))


if __name__ == "__main__":
    main()
