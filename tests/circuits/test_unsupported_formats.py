"""Tests that the error for an unsupported file names its format."""

import io
import shutil
import subprocess
import zipfile

import pytest

import jaxgp
from jaxgp import InputError
from jaxgp.circuits import Logic, parse_gates
from jaxgp.circuits.formats.blif import read_blif
from jaxgp.circuits.minimiser.start import read_start_circuit

# The AND of two inputs: gate 6 reads literals 4 and 2, stored as the deltas 2 and 2.
BINARY_AIGER = b"aig 3 2 0 1 1\n6\n\x02\x02"
ASCII_AIGER = b"aag 3 2 0 1 1\n2\n4\n6\n6 4 2\n"


def make_zip(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member, "")
    return buffer.getvalue()


@pytest.mark.parametrize("read", [jaxgp.table, read_blif])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", make_zip("xl/workbook.xml"), "an Excel workbook.*CSV"),
        ("t.csv", make_zip("xl/workbook.xml"), "an Excel workbook.*CSV"),
        ("t.ODS", b"", "an OpenDocument spreadsheet.*CSV"),
        ("t", make_zip("content.xml"), "an OpenDocument spreadsheet.*CSV"),
        ("t.blif", bytes.fromhex("d0cf11e0a1b11ae1"), "an Excel 97-2003 workbook"),
        ("t.aig", BINARY_AIGER, "an AIGER circuit.*berkeley-abc"),
        ("t.pla", BINARY_AIGER, "an AIGER circuit.*berkeley-abc"),
        ("t.aag", ASCII_AIGER, "an AIGER circuit.*aigtoaig"),
    ],
    ids=lambda value: "content" if isinstance(value, bytes) else value,
)
def test_error_names_the_format(read, name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: this is {message}"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["design.blif", "design.txt"])
def test_error_for_blif_target_suggests_start_option(name, tmp_path):
    (tmp_path / name).write_text(".model m\n.inputs a b\n.outputs f\n.names a b f\n11 1\n")
    with pytest.raises(InputError, match=r"a BLIF circuit.*--start"):
        jaxgp.table(tmp_path / name)


@pytest.mark.skipif(not shutil.which("berkeley-abc"), reason="needs berkeley-abc")
def test_suggested_commands_convert_aiger(tmp_path):
    path = tmp_path / "my gate.aig"
    path.write_bytes(BINARY_AIGER)
    for read in (jaxgp.table, read_blif):
        with pytest.raises(InputError) as raised:
            read(path)
        command = str(raised.value).partition("convert it with: ")[2]
        subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    table = jaxgp.table(tmp_path / "table.pla")
    assert table.on.tolist() == [[0b1000]]
    design = read_start_circuit(tmp_path / "design.blif", table, Logic(2, parse_gates("all")))
    assert design.gate_count == 1
