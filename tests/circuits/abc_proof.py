"""Equivalence checks by Berkeley ABC."""

import shutil
import subprocess

import pytest


def check_equivalence_with_abc(path, bits, reader="read"):
    """Return whether ABC proves that the file at `path` computes `bits`, shaped (outputs, rows)."""
    if not shutil.which("berkeley-abc"):
        pytest.skip("needs berkeley-abc")
    inputs = bits.shape[1].bit_length() - 1
    lines = [f".i {inputs}", f".o {len(bits)}"]
    for row, outputs in enumerate(bits.T.astype(int)):
        lines.append(f"{row:0{inputs}b}"[::-1] + " " + "".join(map(str, outputs)))
    (path.parent / "expected.pla").write_text("\n".join([*lines, ".e", ""]))
    command = ["berkeley-abc", "-q", f"{reader} {path.name}; cec -n expected.pla"]
    process = subprocess.run(command, cwd=path.parent, capture_output=True)
    assert b"Networks are" in process.stdout, process.stdout + process.stderr
    return b"Networks are equivalent" in process.stdout
