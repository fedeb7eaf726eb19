"""Time complete commands on the CPU against scalar C and DEAP, and write a Markdown report.

The report is rewritten after each row. The cores should otherwise be idle.
"""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click
import regression_peers
from benchmark_cases import COLD_START_COMMANDS, HEADLINES, SURVEY, Headline, Survey
from provenance import format_provenance

import jaxgp
from jaxgp.ants.catalogue import is_available
from jaxgp.ants.published_trails import SOURCES, get_trail_directory
from jaxgp.engine.trace_cache import enable_trace_cache
from jaxgp.report.document import Code, Document, Heading, Table, Text
from jaxgp.report.terminal import markdown

SCRIPTS_DIRECTORY = Path(__file__).resolve().parent
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
XLA_FLAGS = "--xla_cpu_max_isa=AVX2" if IS_X86 else ""
GCC_ARCH_FLAG = "-march=x86-64-v3" if IS_X86 else "-march=native"
REPEAT_COUNT = 3
MAX_REPEATED_SECONDS = 15
DEAP_SECONDS = 2
_C_RATE_PATTERN = r"([\d.]+) ([kM]?) ?(?:candidates|evals)/s"
_SI_PREFIXES = {"": 1, "k": 1e3, "M": 1e6}

METHOD_PARAGRAPHS = (
    f"""Each time is the wall time of a complete command, from starting Python to its exit. The
    first time is with empty compilation caches. The cached time is the median of {REPEAT_COUNT}
    more, or a single measurement if that exceeds {MAX_REPEATED_SECONDS} s. A rate is the number of
    candidates that the command reports, divided by the cached time. Only Cartesian GP reuses
    scores: a child with no active gene changed takes its parent's, and still counts. Padding does
    not count.""",
    f"XLA_FLAGS={XLA_FLAGS} limits jaxgp to the instructions that most laptops have."
    if IS_X86
    else "This is not an x86 processor, so jaxgp uses all of its vector instructions.",
)
PEERS_PARAGRAPH = f"""The C programs are scalar versions of the same searches, built with gcc -O3
    {GCC_ARCH_FLAG}. Their rates are for one core and exclude start-up. They are not part of this
    project: their columns are omitted without --baselines DIR, which names a directory with
    circuit_reference.c, ant_reference.c and cgp_reference.c. DEAP, on one core, runs
    scripts/deap_baseline.py, which is included. Each peer is timed just before its row."""
SURVEY_PARAGRAPH = """Each time is measured once. A warm call is a second call of the Python
    function for the larger job, which neither imports nor compiles. Methods count different things
    as candidates, so rates do not rank them. The evolve command runs in scripts/examples."""
REPRODUCTION_COMMANDS = """python -m pip install ".[deap]"
jaxgp trails download
python scripts/benchmark.py --out speed.md"""
OPTIONS_PARAGRAPH = """Rows whose trail has not been downloaded are omitted. --only TEXT selects
    rows. To use two cores of a larger Linux machine, prefix the command with taskset -c 0,1. For a
    GPU, see scripts/check-gpu."""

type Row = dict[str, str]


class TimedOutput(NamedTuple):
    seconds: float
    output: str


class RegressionRate(NamedTuple):
    """Node evaluations per second of wall time and of CPU time, and the mean tree size."""

    wall: float
    cpu: float
    mean_size: float


def time_command(command: list[Any], **run_options: Any) -> TimedOutput:
    """Run `command` and return its wall time and output, or exit if it fails."""
    start_time = time.perf_counter()
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **run_options)
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stderr[-2000:]}")
    return TimedOutput(time.perf_counter() - start_time, process.stderr + process.stdout)


class Sandbox(tempfile.TemporaryDirectory):
    """A temporary directory with empty caches, in which commands use this checkout."""

    def __init__(self) -> None:
        super().__init__()
        import_paths = [SCRIPTS_DIRECTORY.parent, SCRIPTS_DIRECTORY / "examples"]
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, import_paths)),
            "JAXGP_TRAILS": str(get_trail_directory().absolute()),
            "XDG_CACHE_HOME": self.name,
            "JAX_PLATFORMS": "cpu",
            "XLA_FLAGS": XLA_FLAGS,
        }
        # An installed package has cached bytecode, so the checkout may write its own.
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self._environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def __enter__(self) -> "Sandbox":
        return self

    def run_python(self, *arguments: Any) -> TimedOutput:
        return time_command([sys.executable, *arguments], cwd=self.name, env=self._environment)

    def run_jaxgp(self, command: str) -> TimedOutput:
        return self.run_python("-m", "jaxgp", *command.split())


def parse_candidate_count(summary: str) -> int:
    """Return the number of candidates that a command's `summary` reports."""
    return int(re.search(r"candidates made\s+([\d,]+)", summary)[1].replace(",", ""))


def parse_command(command: str) -> tuple[str, list[str], dict[str, Any]]:
    """Return the name, arguments and settings of the API call that is equivalent to `command`."""
    (function, *arguments), *options = (part.split() for part in command.split(" --"))
    settings = {
        name.replace("-", "_"): int(float(value)) if value[0].isdigit() else value
        for name, value in (option for option in options if len(option) == 2)
    }
    settings |= {option[0]: True for option in options if len(option) == 1}
    return {"sample": "sample_circuits"}.get(function, function), arguments, settings


def time_warm_call(command: str) -> tuple[int, float]:
    """Run `command` twice through the API, and return the second's candidate count and seconds."""
    function, arguments, settings = parse_command(command)
    jaxgp.configure()
    # The first call fills the caches as the command would.
    enable_trace_cache()
    for _ in range(2):
        start_time = time.perf_counter()
        result = getattr(jaxgp, function)(*arguments, **settings)
        candidate_count = settings.get("samples") or result.summary["evaluations"]
    return candidate_count, time.perf_counter() - start_time


@cache
def measure_c_rate(command: str, baselines: Path) -> float:
    """Compile and run the C `command` from `baselines`, and return its candidates per second."""
    stem, *arguments = command.split()
    arguments = [SOURCES["san-mateo"].find_file() if x == "TRAIL" else x for x in arguments]
    with tempfile.TemporaryDirectory() as build_directory:
        program = Path(build_directory, f"{stem}_reference")
        time_command(["gcc", "-O3", GCC_ARCH_FLAG, "-o", program, baselines / f"{program.name}.c"])
        outputs = [time_command([program, *arguments]).output for _ in range(REPEAT_COUNT)]
    matches = (re.search(_C_RATE_PATTERN, output) for output in outputs)
    return median(float(match[1]) * _SI_PREFIXES[match[2]] for match in matches)


def measure_deap_rate(workload: str) -> float:
    """Return the candidates per second of `workload` in deap_baseline.py."""
    command = [sys.executable, SCRIPTS_DIRECTORY / "deap_baseline.py", workload, DEAP_SECONDS]
    return float(time_command(command).output.split()[-1])


def measure_headline(case: Headline, baselines: Path | None) -> Row:
    """Time `case` with cold and warm caches, and compare its rate with the C and DEAP baselines."""
    peer_rates = {}
    if case.c_command and baselines:
        peer_rates["C"] = measure_c_rate(case.c_command, baselines)
    if case.deap_workload and find_spec("deap"):
        peer_rates["DEAP"] = measure_deap_rate(case.deap_workload)
    with Sandbox() as sandbox:
        cold = sandbox.run_jaxgp(case.command)
        times = [sandbox.run_jaxgp(case.command).seconds]
        if times[0] <= MAX_REPEATED_SECONDS:
            times += [sandbox.run_jaxgp(case.command).seconds for _ in range(REPEAT_COUNT - 1)]
    *_, settings = parse_command(case.command)
    rate = (settings.get("samples") or parse_candidate_count(cold.output)) / median(times)
    row = {"work": case.name, "first (s)": f"{cold.seconds:.1f}"}
    row |= {"cached (s)": f"{median(times):.2f}", "candidates a second": f"{rate:,.0f}"}
    for peer, peer_rate in peer_rates.items():
        row[f"{peer}, a second"] = f"{peer_rate:,.0f}"
        row[f"times {peer}"] = f"{rate / peer_rate:.1f}"
    return row


def measure_cold_start(command: str) -> Row:
    """Return a table row with the wall time of `command` with empty compilation caches."""
    with Sandbox() as sandbox:
        return {"first (s)": f"{sandbox.run_jaxgp(command).seconds:.1f}"}


def measure_survey(case: Survey) -> Row:
    """Return a table row that times `case.small` with cold caches and `case.large` with warm."""
    row = {"command": f"jaxgp {case.command}", "small job": case.small}
    row |= measure_cold_start(f"{case.command} {case.small}")
    large_command = f"{case.command} {case.large}"
    with Sandbox() as sandbox:
        warm = sandbox.run_python(SCRIPTS_DIRECTORY / "benchmark.py", "--api", large_command)
        cached_seconds = sandbox.run_jaxgp(large_command).seconds
    candidate_count, warm_seconds = json.loads(warm.output.splitlines()[-1])
    row |= {"larger job": case.large, "cached (s)": f"{cached_seconds:.1f}"}
    # The minimiser does not count candidates.
    if "--minimise" not in case.command:
        row["candidates a second"] = f"{candidate_count / cached_seconds:,.0f}"
        row["in a warm call"] = f"{candidate_count / warm_seconds:,.0f}"
    return row


def build_paragraph(text: str) -> Text:
    """Return `text` as a paragraph, with its whitespace collapsed."""
    return Text(" ".join(text.split()))


def build_table(rows: list[Row]) -> Table:
    """Return a table with a column for each key in `rows`."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    return Table("", header, [[row.get(name) for name in header] for row in rows])


def build_speed_report(headlines: list[Row], survey: list[Row]) -> Document:
    """Build the report `Document` from the measured table rows `headlines` and `survey`."""
    blocks = [Text(format_provenance()), *map(build_paragraph, METHOD_PARAGRAPHS)]
    if headlines:
        cases = (x for x in HEADLINES if any(row["work"] == x.name for row in headlines))
        commands = Code("\n".join(f"# {case.name}\njaxgp {case.command}" for case in cases))
        blocks += [Heading("Headlines"), build_table(headlines), commands]
        blocks.append(build_paragraph(PEERS_PARAGRAPH))
    if survey:
        blocks += [Heading("Every method and domain"), build_paragraph(SURVEY_PARAGRAPH)]
        blocks.append(build_table(survey))
    blocks += [Heading("Repeating this"), Code(REPRODUCTION_COMMANDS)]
    return Document("Speed", [*blocks, build_paragraph(OPTIONS_PARAGRAPH)])


def generate_speed_reports(name_filter: str, baselines: Path | None) -> Iterator[Document]:
    """Measure each case whose name contains `name_filter`, and yield the report after each."""
    headlines: list[Row] = []
    survey: list[Row] = []

    def is_selected(name: str, command: str) -> bool:
        *_, settings = parse_command(command)
        trail = settings.get("trail", "foothills")
        return name_filter.lower() in name.lower() and is_available(trail)

    def add_row(rows: list[Row], row: Row) -> Document:
        click.echo(" | ".join(row.values()), err=True)
        rows.append(row)
        return build_speed_report(headlines, survey)

    with Sandbox() as sandbox:
        sandbox.run_python("-m", "compileall", "-q", SCRIPTS_DIRECTORY.parent / "jaxgp")
    for headline in HEADLINES:
        if is_selected(headline.name, headline.command):
            yield add_row(headlines, measure_headline(headline, baselines))
    for case in SURVEY:
        if is_selected(case.command, f"{case.command} {case.large}"):
            yield add_row(survey, measure_survey(case))
    for command in COLD_START_COMMANDS:
        if is_selected(command, command):
            yield add_row(survey, {"command": f"jaxgp {command}"} | measure_cold_start(command))


def measure_regression_rate(
    system: str, problem: str, process_count: int, core_count: int
) -> RegressionRate:
    """Time `system` on `problem` in `process_count` processes that share `core_count` cores."""
    script = SCRIPTS_DIRECTORY / "regression_peers.py"
    command = [sys.executable, script, system, problem, core_count // process_count]
    with ThreadPoolExecutor(process_count) as pool:
        jobs = list(pool.map(time_command, [command] * process_count))
    results = (json.loads(job.output.splitlines()[-1]) for job in jobs)
    node_counts, tree_counts, wall_times, cpu_times = zip(*results, strict=True)
    work = sum(node_counts) * regression_peers.PROBLEMS[problem].row_count
    mean_size = sum(node_counts) / sum(tree_counts)
    return RegressionRate(work / max(wall_times), work / sum(cpu_times), mean_size)


def find_regression_peers() -> dict[str, str]:
    """Return the package version of Operon and gplearn if available, installing Operon first."""
    peers = {}
    try:
        peers["Operon"] = regression_peers.install_operon()
    except (OSError, subprocess.CalledProcessError) as error:
        click.echo(f"Operon is omitted, because installing it failed: {error}", err=True)
    if find_spec("gplearn"):
        peers["gplearn"] = f"gplearn {version('gplearn')}"
    return peers


def build_regression_report() -> Document:
    """Time symbolic regression in jaxgp, Operon and gplearn, and return the report `Document`."""
    core_count = os.cpu_count() or 1
    peers = find_regression_peers()
    rows = []
    for name, problem in regression_peers.PROBLEMS.items():
        jaxgp_rate = measure_regression_rate("jaxgp", name, 1, core_count)
        for system in ("jaxgp", *peers):
            rate, speedups = jaxgp_rate, [None, None]
            if system != "jaxgp":
                # The CPU time of gplearn's workers is unknown, so use one process per core.
                rate = measure_regression_rate(system, name, core_count, core_count)
                single_process = measure_regression_rate(system, name, 1, core_count)
                rate = rate._replace(wall=max(rate.wall, single_process.wall))
                speedups = [
                    f"{jaxgp_rate.wall / rate.wall:.1f}",
                    f"{jaxgp_rate.cpu / rate.cpu:.1f}",
                ]
            cells = f"{rate.mean_size:.0f}", f"{rate.wall / 1e6:,.1f}", f"{rate.cpu / 1e6:,.1f}"
            rows.append((name, f"{problem.row_count:,}", system, *cells, *speedups))
            click.echo(rows[-1], err=True)
    header = ("problem", "rows", "system", "mean size", "by wall time", "by CPU time")
    header += ("jaxgp's speedup", "speedup by CPU time")
    blocks = [
        Text(f"{format_provenance()} Peers: {', '.join(peers.values()) or 'none installed'}."),
        *map(build_paragraph, regression_peers.METHOD_PARAGRAPHS),
        Table("Millions of nodes times rows a second", header, rows),
    ]
    return Document("Speed of symbolic regression", blocks)


@click.command(help=__doc__)
@click.option("--only", default="", help="Time only the rows whose first column has this text.")
@click.option(
    "--baselines",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory of the C programs, which are not part of the project.",
)
@click.option(
    "--regression", is_flag=True, help="Time regression against Operon and gplearn instead."
)
@click.option("--out", type=Path, help="Write the Markdown report to this file.")
@click.option("--api", hidden=True)
def main(
    only: str, baselines: Path | None, regression: bool, out: Path | None, api: str | None
) -> None:
    if api:
        click.echo(json.dumps(time_warm_call(api)))
        return
    text = ""
    reports = [build_regression_report()] if regression else generate_speed_reports(only, baselines)
    for report in reports:
        text = markdown(report)
        if out:
            out.write_text(text, encoding="utf-8")
    if not text:
        raise click.UsageError(f"--only {only!r} matches no row that can be timed on this machine")
    click.echo(text)


if __name__ == "__main__":
    main()
