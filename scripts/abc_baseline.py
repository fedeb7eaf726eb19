"""Berkeley ABC as a baseline for the minimiser, and as an equivalence checker."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# `&deepsyn` calls this script, which Debian's ABC has no start-up file to define.
COMPRESS_ALIAS = (
    'alias compress2rs "balance -l; resub -K 6 -l; rewrite -l; resub -K 6 -N 2 -l; refactor -l; '
    "resub -K 8 -l; balance -l; resub -K 8 -N 2 -l; rewrite -l; resub -K 10 -l; rewrite -z -l; "
    "resub -K 10 -N 2 -l; balance -l; resub -K 12 -l; refactor -z -l; resub -K 12 -N 2 -l; "
    'rewrite -z -l; balance -l"'
)
INITIAL_SCRIPTS = ("collapse; muxes; strash; dc2", "collapse; strash; dc2")
MINIMISATION_SCRIPT = "&get; &deepsyn -t -T {seconds}; &put; if -K 2 -a; mfs2 -a"
# Equivalent circuits have the same decision diagram, so `cec` is fast even on deep circuits.
CANONICALISE = "collapse -r; muxes; strash"
READ_COMMAND = "read_truth -xf spec.truth"


def run_abc(commands: str, directory: Path) -> str:
    """Run ABC `commands` in `directory`, and return the output."""
    program = shutil.which("berkeley-abc") or shutil.which("abc")
    if program is None:
        sys.exit("this script needs Berkeley ABC, as berkeley-abc or abc")
    (directory / "script.abc").write_text(f"{COMPRESS_ALIAS}\n{commands}\n")
    process = subprocess.run(
        [program, "-f", "script.abc"], cwd=directory, capture_output=True, text=True
    )
    return process.stdout + process.stderr


def count_two_input_gates(blif: Path) -> int:
    """Count the gates in `blif`, except inverters and buffers, which two-input gates can absorb."""
    lines = [line.split() for line in blif.read_text().replace("\\\n", " ").splitlines()]
    fanin_counts = [len(tokens) - 2 for tokens in lines if tokens[:1] == [".names"]]
    if not fanin_counts or max(fanin_counts) > 2:
        sys.exit(f"{blif.name} is not a circuit of two-input gates")
    return fanin_counts.count(2)


def prove_equivalence(table: Path, blif: Path) -> None:
    """Exit unless ABC proves that the circuit `blif` computes the truth table `table`."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        shutil.copyfile(table, directory / "spec.truth")
        shutil.copyfile(blif, directory / "circuit.blif")
        # Two calls, so that a failed read cannot leave the table itself as the circuit to prove.
        run_abc(f"{READ_COMMAND}; {CANONICALISE}; write_blif spec.blif", directory)
        output = run_abc(f"read circuit.blif; {CANONICALISE}; cec -n spec.blif", directory)
    if "Networks are equivalent" not in output:
        sys.exit(f"ABC did not prove {blif} equal to {table}:\n{output}")


def minimise_with_abc(table: Path, seconds: int) -> int:
    """Minimise the truth table `table` with ABC for `seconds`, and return the gate count.

    The search starts from the smaller result of `INITIAL_SCRIPTS`, and its output is verified.
    """
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        shutil.copyfile(table, directory / "spec.truth")
        for index, initial_script in enumerate(INITIAL_SCRIPTS):
            run_abc(f"{READ_COMMAND}; {initial_script}; write_blif start{index}.blif", directory)
        smaller = min(sorted(directory.glob("start*.blif")), key=count_two_input_gates).name
        script = MINIMISATION_SCRIPT.format(seconds=seconds)
        run_abc(f"read {smaller}; strash; {script}; write_blif last.blif", directory)
        prove_equivalence(table, directory / "last.blif")
        return count_two_input_gates(directory / "last.blif")
