"""Checks jaxgp on a GPU, the most important first, and rewrites its page after every result.

First every method, sampler and batch program must give the CPU's results, with no fallback to
ordinary XLA. Then come the rates, `reproduce lang` and small jobs on each device, and the rates
without kernels. The exit status is 1 if a result differs or a job fails.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import click
from provenance import format_provenance

from jaxgp.backend.layouts import KERNELS_VARIABLE
from jaxgp.report.document import Document, Table, Text
from jaxgp.report.terminal import markdown
from tests import pinned

SCRIPTS = Path(__file__).resolve().parent
TIMEOUT_SECONDS, NOT_REACHED = 460, "not reached"
# Jobs mostly wait for the compiler, so several share the GPU. Large ones are limited by its memory.
PROCESS_COUNT = max(1, min(16, os.cpu_count() or 1) - 1)
LARGE_PROCESS_COUNT = min(PROCESS_COUNT, 7)
# Ordinary XLA gets this fraction of the work, and a rehearsal that fraction of either.
XLA_FRACTION, REHEARSAL_FRACTION = 1 / 16, 1 / 8192
BATCH_PROGRAMS = ("batch-circuits", "batch-ants", "batch-regress")
DEVICES = ("auto", "cpu", "gpu")


class Search(NamedTuple):
    """A call of `jaxgp.<function>` with `count` runs or samples, and its CUDA equivalent."""

    function: str
    count: int
    settings: dict[str, Any]
    baseline: tuple[str, ...] = ()


def make_circuit_search(runs: int, method: str, *baseline: str) -> Search:
    return Search("circuit", runs, {"target": 150, "method": method}, baseline)


def make_ant_search(runs: int, method: str, *baseline: str, **settings: Any) -> Search:
    return Search("ant", runs, {"trail": "foothills", "method": method, **settings}, baseline)


FOOTHILLS = str(SCRIPTS.parent / "jaxgp" / "ants" / "foothills.txt")
SEARCHES = {
    "sample": Search("sample_circuits", 1 << 34, {}, ("circuit", "rgat", "{count}", "150")),
    "gp": make_circuit_search(1 << 20, "gp", "circuit", "gp", "{count}", "150"),
    "hill-climb": make_circuit_search(1 << 21, "hill-climb", "circuit", "hc", "{count}", "150"),
    "linear": make_ant_search(
        1 << 17, "linear", "ant", FOOTHILLS, "{count}", "437", registers=8, pages=32, budget=999
    ),
    "tree": make_ant_search(1 << 11, "tree", generations=20),
    "splice-climb": make_ant_search(1 << 17, "splice-climb", budget=1000),
    "graph-climb": Search(
        "circuit", 1 << 16, {"target": "adder-2", "method": "graph-climb", "budget": 1000}
    ),
    "regress": Search("regress", 1 << 11, {"data": "pagie-1", "method": "gp", "generations": 20}),
}
# The number of trees for each number of rows.
REGRESSIONS = {20: 1 << 20, 676: 1 << 17, 100_000: 1000}
SMALL_JOBS = {
    "gp, 100 runs": make_circuit_search(100, "gp"),
    "linear, 20 runs": make_ant_search(20, "linear", budget=10_000),
    "tree, 20 runs": make_ant_search(20, "tree", generations=20),
}
METHOD = (
    "Each job has its own process. A search is called twice through the API, and its rate is the "
    "second call's candidates over its whole time. Circuits are on rule 150, graph climbing on "
    "adder-2, and ants on foothills. A batch program draws, crosses, mutates and scores trees of "
    "up to 128 nodes under `jax.jit`. `score` is `regression.score` on random formulas of 25 "
    "functions, in nodes times rows. Both are timed as the median of 5 calls. First calls include "
    "compiling, while other jobs compile too. Hand-written CUDA is timed on the device alone, "
    "returns no programs, and limits circuits to 256 nodes where we allow 512. Ordinary XLA gets "
    f"{XLA_FRACTION:.1%} of the work."
)


class Job(NamedTuple):
    """A function of `gpu_jobs.py`, and the cell of the page that its result fills."""

    row: list[str]
    column: int
    function: str
    arguments: list[Any]
    has_kernels: bool = True


class Check:
    """Runs jobs until the deadline, and holds the page's tables."""

    def __init__(
        self, out: Path, is_rehearsal: bool, prefixes: tuple[str, ...], scratch: Path
    ) -> None:
        self._out, self._is_rehearsal, self._scratch = out, is_rehearsal, scratch
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        self.has_failed, self._device = False, "no GPU yet"
        self._baselines: str | None = None
        self._regressions = {f"score, {rows:,} rows": rows for rows in REGRESSIONS}

        def make_rows(names: list[str], column_count: int) -> dict[str, list[str]]:
            selected = [name for name in names if name.startswith(prefixes or "")]
            return {name: [NOT_REACHED] * column_count for name in selected}

        self._same = make_rows([*pinned.CASES, *BATCH_PROGRAMS], 1)
        self._rates = make_rows([*SEARCHES, *self._regressions, *BATCH_PROGRAMS], 4)
        self._studies = make_rows(["reproduce lang"], len(DEVICES))
        self._small = make_rows(list(SMALL_JOBS), len(DEVICES))

    def build_baselines(self, directory: Path) -> None:
        """Compile the hand-written CUDA programs in `directory` for this GPU."""
        harness = SCRIPTS / "time_regression_baseline.cu"
        sources = {name: [directory / f"{name}_reference.cu"] for name in ("circuit", "ant")}
        sources |= {f"regression{n}": [harness, f"-DROWS={n}", f"-I{directory}"] for n in (1, 4)}
        nvcc = ["nvcc", "-O3", "-std=c++17", "-arch=native", "-o"]
        commands = [[*nvcc, self._scratch / name, *source] for name, source in sources.items()]
        with ThreadPoolExecutor() as executor:
            list(executor.map(subprocess.check_call, commands))
        self._baselines = str(self._scratch)

    def check_results(self) -> None:
        def run(name: str) -> None:
            function = "compare_pinned_runs" if name in pinned.CASES else "compare_batch_program"
            job = Job(self._same[name], 0, function, [name])
            result = self._finish(self._start_job(job))
            self.has_failed |= not result.get("is_same")
            verdict = {True: "the same", False: "DIFFERENT", None: ""}[result.get("is_same")]
            job.row[0] = f"{verdict} {result['error']}".strip()
            self._save()

        with ThreadPoolExecutor(PROCESS_COUNT) as executor:
            list(executor.map(run, self._same))

    def measure_rates(self, has_kernels: bool) -> None:
        jobs = [self._make_rate_job(name, has_kernels) for name in self._rates]
        for job, result in self._run_in_turn(jobs, LARGE_PROCESS_COUNT):
            if result["error"]:
                job.row[job.column] = result["error"]
                continue
            rate, self._device = result["work"] / result["seconds"], result["device"]
            times = f"{result['first']:.1f} s, then {result['seconds']:.3g} s"
            job.row[job.column] = f"{rate / 1e6:,.1f} ({times})"
            if has_kernels:
                baseline = result.get("baseline")
                comparison = (
                    [f"{baseline / 1e6:,.1f}", f"{rate / baseline:.0%}"] if baseline else []
                )
                job.row[1:3] = comparison or ["", ""]

    def time_studies(self) -> None:
        for row in self._studies.values():
            for column, device in reversed(list(enumerate(DEVICES))):
                out = self._scratch / f"lang-{device}"
                command = ["-m", "jaxgp", "reproduce", "lang", "--device", device, "--out", out]
                start_time = time.monotonic()
                process = self._start(command, cache=f"cache-{device}")
                error = self._wait(process)[1]
                row[column] = error or f"{time.monotonic() - start_time:.1f}"
                self._save()

    def time_small_jobs(self) -> None:
        jobs = []
        for name, row in self._small.items():
            function, count, settings, _ = SMALL_JOBS[name]
            for column, device in enumerate(DEVICES):
                arguments = [self._scale(count), function, settings | {"device": device}]
                jobs.append(Job(row, column, "time_search", arguments))
        for job, result in self._run_in_turn(jobs, PROCESS_COUNT):
            job.row[job.column] = result["error"] or "{first:.1f}, then {seconds:.2f}".format(
                **result
            )

    def _scale(self, count: int, has_kernels: bool = True) -> int:
        count *= 1 if has_kernels else XLA_FRACTION
        return max(2, int(count * (REHEARSAL_FRACTION if self._is_rehearsal else 1)))

    def _make_rate_job(self, name: str, has_kernels: bool) -> Job:
        baselines = self._baselines if has_kernels else None
        if name in SEARCHES:
            function, count, settings, baseline = SEARCHES[name]
            job_name, arguments = "time_search", [function, settings | {"device": "gpu"}]
            if baselines and baseline:
                command = [str(Path(baselines, baseline[0])), *baseline[1:]]
                job_name, arguments = "time_with_baseline", [command, *arguments]
        elif name in BATCH_PROGRAMS:
            job_name, count, arguments = "time_batch_program", 1 << 20, [name]
        else:
            row_count = self._regressions[name]
            job_name, count = "time_regression", REGRESSIONS[row_count]
            arguments = [row_count, baselines]
        arguments = [self._scale(count, has_kernels), *arguments]
        return Job(self._rates[name], 0 if has_kernels else 3, job_name, arguments, has_kernels)

    def _run_in_turn(self, jobs: list[Job], process_count: int) -> Iterator[tuple[Job, dict]]:
        """Let `process_count` jobs compile together, and then measure one at a time."""
        for group in batched(jobs, process_count):
            processes = [self._start_job(job) for job in group]
            for process in processes:
                process.stdout.readline()
            for job, process in zip(group, processes, strict=True):
                yield job, self._finish(process)
                self._save()

    def _start_job(self, job: Job) -> subprocess.Popen:
        description = json.dumps([job.function, job.arguments, self._is_rehearsal])
        return self._start([SCRIPTS / "gpu_jobs.py", description], job.has_kernels)

    def _start(self, arguments: list, has_kernels: bool = True, cache: str = "cache") -> Any:
        """Start Python with `arguments`. It is killed at the deadline."""
        environment = os.environ | {
            KERNELS_VARIABLE: str(int(has_kernels)),
            "JAX_COMPILATION_CACHE_DIR": str(self._scratch / cache),
        }
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, *arguments], env=environment, text=True, **pipes
        )
        timer = threading.Timer(max(self._deadline - time.monotonic(), 0), process.kill)
        timer.daemon = True
        timer.start()
        return process

    def _wait(self, process: subprocess.Popen) -> tuple[str, str]:
        """Return the process's output, and a line that says why it failed, if it did."""
        output, errors = process.communicate("\n")
        if not process.returncode:
            return output, ""
        if time.monotonic() >= self._deadline:
            return output, NOT_REACHED
        self.has_failed = True
        click.echo(errors[-3000:], err=True)
        return output, "FAILED: " + errors.strip().rpartition("\n")[2][:200]

    def _finish(self, process: subprocess.Popen) -> dict[str, Any]:
        output, error = self._wait(process)
        if error:
            return {"error": error}
        result = json.loads(output.splitlines()[-1])
        self.has_failed |= bool(result["error"])
        return result

    def _save(self) -> None:
        self._out.write_text(self.format_page(), encoding="utf-8")

    def format_page(self) -> str:
        def make_table(title: str, header: tuple[str, ...], rows: dict[str, list[str]]) -> Table:
            return Table(title, header, [(name, *row) for name, row in rows.items()])

        location = f"It ran on {self._device}."
        if self._is_rehearsal:
            location = (
                "A REHEARSAL on the CPU, with the kernels compiled for it: no figure is a GPU's."
            )
        rate_header = ("work", "kernels", "hand-written CUDA", "our share", "ordinary XLA")
        blocks = [
            Text(f"{format_provenance()} {location}"),
            Text(METHOD),
            make_table("Millions a second", rate_header, self._rates),
            make_table("Seconds for a whole command, uncached", ("work", *DEVICES), self._studies),
            make_table("Seconds for a small job, by device", ("work", *DEVICES), self._small),
            make_table("Seeded results, against the CPU's", ("case", "result"), self._same),
        ]
        return markdown(Document("Measured on a GPU", blocks))


@click.command(help=__doc__)
@click.option("--out", type=Path, help="[default: results/gpu-measured.md, or in $OUT if set]")
@click.option("--rehearse", is_flag=True, help="Use the CPU in place of a GPU, on far less work.")
@click.option("--only", multiple=True, help="Run only the cases whose names start with this.")
@click.option(
    "--baselines",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Build the hand-written CUDA in DIR with nvcc, and report our share of its rates.",
)
def main(out: Path | None, rehearse: bool, only: tuple[str, ...], baselines: Path | None) -> None:
    probe = [sys.executable, "-c", "import jax; jax.devices('gpu')"]
    if not rehearse and subprocess.run(probe, capture_output=True).returncode:
        raise click.UsageError("JAX finds no GPU here; --rehearse uses the CPU in its place")
    with tempfile.TemporaryDirectory() as scratch:
        results = scratch if rehearse else SCRIPTS.parent / "results"
        out = out or Path(os.environ.get("OUT", results), "gpu-measured.md")
        check = Check(out, rehearse, only, Path(scratch))
        if baselines:
            check.build_baselines(baselines)
        check.check_results()
        check.measure_rates(has_kernels=True)
        if not rehearse:
            check.time_studies()
        check.time_small_jobs()
        check.measure_rates(has_kernels=False)
    click.echo(check.format_page())
    sys.exit(check.has_failed)


if __name__ == "__main__":
    main()
