"""Minimise the IWLS contest's functions, and compare with the smallest known circuits and ABC's.

The directory contains the tables, ex00.truth to ex99.truth, and best.csv, which has the columns
name, inputs, outputs, xaig_best and found_by. Berkeley ABC is required. Measurements and circuits
are cached in --work, so the same command resumes after an interruption.
"""

import argparse
import csv
import json
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

from abc_baseline import (
    INITIAL_SCRIPTS,
    MINIMISATION_SCRIPT,
    count_two_input_gates,
    minimise_with_abc,
    prove_equivalence,
    run_abc,
)
from provenance import format_provenance

import jaxgp

MAX_SMALL_INPUTS = 8
SUMMARY_HEADER = (
    "Functions, Count, jaxgp / record, ABC / record, No worse than ABC, Equal records, Below"
)
DETAIL_HEADER = "Function, Inputs, Outputs, Record, jaxgp, Ratio, ABC, Unminimised, Steps, Seconds"


def minimise_with_jaxgp(table: Path, blif: Path, seconds: int) -> dict:
    """Minimise `table` for `seconds` into `blif`, and return the gates, steps and wall time."""
    command = [sys.executable, "-m", "jaxgp", "circuit", table, "--gate-set", "all", "--json"]
    command += ["--minimise-for", str(seconds), "--export", blif]
    start_time = time.monotonic()
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    elapsed_seconds = time.monotonic() - start_time
    prove_equivalence(table, blif)
    if count_two_input_gates(blif) > result["circuit"]["gates"]:
        sys.exit(f"{blif} has more gates than jaxgp reports")
    steps = result["settings"]["method"]["minimise_steps"]
    return {"gates": result["circuit"]["gates"], "steps": steps, "seconds": elapsed_seconds}


def count_unminimised_gates(table: Path, blif: Path) -> int:
    """Export one default search's circuit for `table` to `blif`, and return its gate count."""
    netlist = jaxgp.export_best(jaxgp.circuit(table, runs=1), table, blif)
    prove_equivalence(table, blif)
    return netlist.gate_count


def load_cached_measurement(path: Path, measure: Callable[[], object]) -> object:
    """Return the JSON value cached at `path`, calling `measure` first if there is none."""
    if not path.exists():
        path.write_text(json.dumps(measure()))
        print(path.stem, path.read_text(), file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def measure_function(record: dict, options: argparse.Namespace) -> dict:
    """Extend `record`, a row of best.csv, with the results of jaxgp and ABC."""
    name = record["name"]
    cache, seconds = options.work, options.seconds
    table = options.directory / f"{name}.truth"
    jaxgp_result = load_cached_measurement(
        cache / f"{name}-ours-{seconds}.json",
        lambda: minimise_with_jaxgp(table, cache / f"{name}-ours-{seconds}.blif", seconds),
    )
    abc_gate_count = load_cached_measurement(
        cache / f"{name}-abc-{seconds}.json", lambda: minimise_with_abc(table, seconds)
    )
    unminimised = load_cached_measurement(
        cache / f"{name}-first.json",
        lambda: count_unminimised_gates(table, cache / f"{name}-first.blif"),
    )
    baselines = {"known": int(record["xaig_best"]), "abc": abc_gate_count, "first": unminimised}
    return record | jaxgp_result | baselines


def build_summary_row(name: str, rows: list[dict]) -> tuple:
    """Return the row of the summary table for the subset `rows` of the functions."""
    jaxgp_ratio = geometric_mean(x["gates"] / x["known"] for x in rows)
    abc_ratio = geometric_mean(x["abc"] / x["known"] for x in rows)
    return (
        *(name, len(rows), f"**{jaxgp_ratio:.3f}**", f"{abc_ratio:.3f}"),
        sum(x["gates"] <= x["abc"] for x in rows),
        sum(x["gates"] == x["known"] for x in rows),
        sum(x["gates"] < x["known"] for x in rows),
    )


def build_detail_row(row: dict) -> tuple:
    """Convert the measurements in `row` to a table row, with a new best gate count in bold."""
    gates = f"**{row['gates']}**" if row["gates"] < row["known"] else row["gates"]
    sizes = row["known"], gates, f"{row['gates'] / row['known']:.2f}", row["abc"], row["first"]
    return row["name"], row["inputs"], row["outputs"], *sizes, row["steps"], f"{row['seconds']:.0f}"


def format_table(header: str, rows: list[tuple]) -> str:
    """Return a Markdown table, whose column names are separated by commas in `header`."""
    names = header.split(", ")
    lines = [names, ["---"] + ["--:"] * (len(names) - 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def format_headline(rows: list[dict]) -> str:
    """Return a paragraph that compares the gate counts in `rows` with the best known counts."""
    ratios = [x["gates"] / x["known"] for x in rows]
    gate_total, record_total = (sum(x[key] for x in rows) for key in ("gates", "known"))
    beaten = [x for x in rows if x["gates"] < x["known"]]
    # found_by ends with the contest track of the entry that holds xaig_best.
    and_only_count = sum(x["found_by"].endswith("(aig track)") for x in beaten)
    text = (
        f"jaxgp's circuits have {geometric_mean(ratios):.2f} times the gates of the records as a "
        f"geometric mean, and {gate_total / record_total:.2f} times in total ({gate_total:,} "
        f"against {record_total:,}). The largest ratio is {max(ratios):.2f}. {len(beaten)} "
        f"circuits are smaller than the record, but {and_only_count} of those records come from "
        "entries in the AND-only track, where an XOR costs three gates."
    )
    return textwrap.fill(text, width=100)


def format_report(rows: list[dict], options: argparse.Namespace) -> str:
    """Return the Markdown report for the measured `rows`."""
    small = [x for x in rows if int(x["inputs"]) <= MAX_SMALL_INPUTS]
    summaries = [
        build_summary_row(
            f"{name}{suffix}", [x for x in subset if int(x["name"][-1]) % 2 in parities]
        )
        for name, subset in ((f"Up to {MAX_SMALL_INPUTS} inputs", small), ("All", rows))
        for suffix, parities in (("", (0, 1)), (": even, tuned on", (0,)), (": odd", (1,)))
    ]
    seconds = options.seconds
    wall_times = [x["seconds"] for x in rows]
    return f"""# The IWLS functions

{format_provenance()} ABC is {run_abc("version", options.work).strip().splitlines()[-1]}.

The 100 functions are those of the IWLS 2022 programming contest, by Alan Mishchenko and the
organisers. A *record* is the fewest two-input gates in any entry of the contests of 2022 to 2025;
records set elsewhere were not looked for. ABC's `cec` proved every circuit here equal to its table.

{format_headline(rows)}

jaxgp ran `circuit TABLE --gate-set all --minimise-for {seconds}` once on each, with seed 0. The
complete command, with search and compilation, took a median of {median(wall_times):.0f} s and at
most {max(wall_times):.0f} s. It was tuned on even-numbered functions only. The table's ratios are
geometric means.

{format_table(SUMMARY_HEADER, summaries)}

ABC had {seconds} s of one core, as it uses no more, and its inverters are not counted. It ran
`{MINIMISATION_SCRIPT.format(seconds=seconds)}` on the smaller result of
{" and ".join(f"`{x}`" for x in INITIAL_SCRIPTS)}.

## Each function

*Unminimised* is the first run of the default search, in AND, OR, NAND and NOR. *Steps* repeat
jaxgp's result as `--minimise-steps`, and *seconds* are for the complete command.

{format_table(DETAIL_HEADER, [build_detail_row(x) for x in rows])}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=int, default=60, help="time per function and tool")
    parser.add_argument("--work", type=Path, default=Path("build/iwls"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results/iwls.md")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with open(options.directory / "best.csv", encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    jaxgp.configure()
    text = format_report([measure_function(record, options) for record in records], options)
    options.out.write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
