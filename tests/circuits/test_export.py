import errno
import os
import runpy
from itertools import product
from unittest import mock

import numpy as np
import pytest

import jaxgp
from jaxgp import cli
from jaxgp.base.errors import InputError
from jaxgp.circuits import domain
from jaxgp.circuits.export import WRITERS, export
from jaxgp.circuits.export.best import validate_export_path
from jaxgp.circuits.gates import GATES, Gate
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import TruthTable
from jaxgp.engine import devices
from tests.circuits.abc_proof import check_equivalence_with_abc

EDGE_CASE_INPUTS = ("wire", "a b", "a_b", "g0", "d[0]", "input")
EDGE_CASE_OUTPUTS = (
    *("g1", "a b", "", "lambda", "2x", "Tür", "a#b\\", ".end", 'say "hi"\n', "x//y", "a;b,(c)"),
    *("assign", "module", "1'b0", "ﬁ", "fi", "circuit", "__debug__", "$a", "a=b", "<a>&", "-"),
    *("0", "1", "endmodule", "a+b", "½"),
)


@pytest.fixture(scope="module")
def edge_case_circuit():
    """Build a netlist with built-in and custom gates and edge-case port names, and its table."""
    random = np.random.default_rng(5)
    gates = [*GATES.values(), *(Gate(f"m{t}", 3, t) for t in (0, 22, 27, 150, 204, 255))]
    nodes = [(GATES["xor"], (0, 0)), (GATES["if"], (1, 2, 1))]
    for gate in gates * 2:
        arguments = random.integers(6 + len(nodes) // 2, size=gate.arity)
        nodes.append((gate, tuple(arguments.tolist())))
    outputs = (0, 7, 7, *range(6, 6 + len(nodes)))
    values = [[row >> i & 1 for row in range(64)] for i in range(6)]
    for gate, arguments in nodes:
        rows = [sum(values[a][row] << i for i, a in enumerate(arguments)) for row in range(64)]
        values.append([gate.table >> row & 1 for row in rows])
    names = (*EDGE_CASE_OUTPUTS, *["y"] * len(outputs))[: len(outputs)]
    bits = np.array([values[output] for output in outputs], bool)
    table = TruthTable.from_rows("3 odd.names", bits, None, EDGE_CASE_INPUTS, names)
    return Netlist(6, nodes, outputs), table, bits


@pytest.mark.parametrize("name", ["net.blif", "net.v"])
def test_abc_proves_hardware_formats(edge_case_circuit, tmp_path, name):
    netlist, table, bits = edge_case_circuit
    export(netlist, table, tmp_path / name)
    assert check_equivalence_with_abc(tmp_path / name, bits)
    assert not check_equivalence_with_abc(tmp_path / name, bits ^ (np.arange(64) == 9))


def test_python_computes_the_table(edge_case_circuit, tmp_path):
    netlist, table, bits = edge_case_circuit
    export(netlist, table, tmp_path / "net.py")
    module = runpy.run_path(str(tmp_path / "net.py"))
    assert (module["INPUTS"], module["OUTPUTS"]) == (table.input_names, table.output_names)
    results = [module["circuit"](*row[::-1]) for row in product([0, 1], repeat=6)]
    assert np.array_equal(np.transpose(results), bits)


def test_infix_computes_the_table(edge_case_circuit, tmp_path):
    netlist, table, bits = edge_case_circuit
    export(netlist, table, tmp_path / "net.infix")
    export(netlist, table, tmp_path / "net.py")
    *_, returned = (tmp_path / "net.py").read_text("utf-8").splitlines()
    equations = (tmp_path / "net.infix").read_text("utf-8")
    names = ["wire", "a_b_2", "a_b", "g0", "d_0_", "input"]
    scope = {name: np.arange(64) >> i & 1 for i, name in enumerate(names)}
    exec(equations + returned.replace("    return", "results ="), scope)
    assert np.array_equal(np.array(np.broadcast_arrays(*scope["results"])) & 1, bits)


@pytest.fixture
def export_and_read(tmp_path):
    table = TruthTable.from_rows("lock", [0, 1, 0, 0], None, ("key", 'd"0"'), ("output",))
    netlist = Netlist.from_texts(["(nimply x0 (and x0 x1))"], GATES.values(), 2)

    def export_and_read_text(name):
        export(netlist, table, tmp_path / name)
        return (tmp_path / name).read_text("utf-8")

    return export_and_read_text


def test_export_preserves_port_names(export_and_read):
    assert '.inputs key d"0"\n.outputs output\n' in export_and_read("net.blif")
    assert "module lock(key, d_0_, \\output );" in export_and_read("new/net.V")
    assert "output = key & ~(key & d_0_)\n" in export_and_read("net.txt")


def test_graphviz_escapes_labels_and_numbers_ordered_arguments(export_and_read):
    lines = export_and_read("net.dot").splitlines()
    assert r'  s1 [label="d\"0\"", shape=ellipse];' in lines
    edges = [line.strip() for line in lines if "->" in line]
    assert edges == [
        *("s0 -> s2;", "s1 -> s2;"),
        *("s0 -> s3 [label=1];", "s2 -> s3 [label=2];", "s3 -> out0;"),
    ]


def test_s_expression_export_round_trips(export_and_read):
    text = export_and_read("net.sexp")
    assert "; x0 is key\n" in text
    assert Netlist.from_texts([text], GATES.values(), 2).to_texts() == ["(nimply x0 (and x0 x1))"]


@pytest.mark.parametrize("extension", WRITERS)
def test_incorrect_circuit_is_not_exported(tmp_path, extension):
    path = tmp_path / f"net{extension}"
    with pytest.raises(InputError, match="wrong on 4 of the 8 rows"):
        export(Netlist(3, (), (0,)), load_target(150), path)
    assert not path.exists()


def test_dont_cares_may_take_either_value(tmp_path):
    table = TruthTable.from_rows("t", [0, 1, 0, 0], [1, 1, 1, 0])
    export(Netlist(2, (), (0,)), table, tmp_path / "net.txt")
    assert (tmp_path / "net.txt").read_text().endswith("y0 = x0\n")


def test_existing_file_is_replaced_atomically(export_and_read, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    old = tmp_path / "old.v"
    old.write_text("mine")
    old.chmod(0o640)
    (tmp_path / "link.v").symlink_to(old)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(os, "fsync", raise_disk_full)
        export_and_read("link.v")
    assert old.read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {"old.v", "link.v"}
    assert export_and_read("link.v") == old.read_text() != "mine"
    assert old.stat().st_mode & 0o777 == 0o640


@pytest.mark.slow
def test_export_uses_searched_outputs_and_never_overwrites_target(tmp_path, monkeypatch):
    text, path = "a b s c\n0 0 0 0\n0 1 1 0\n1 0 1 0\n1 1 0 1\n", tmp_path / "half.txt"
    path.write_text(text)
    os.link(path, tmp_path / "same.txt")
    monkeypatch.chdir(tmp_path)
    table, result = jaxgp.table("half.txt", outputs="c"), jaxgp.circuit(path, outputs="c", runs=1)
    monkeypatch.chdir(tmp_path.parent)
    for target, name in product([table, path, str(path)], ["half.txt", "same.txt"]):
        with pytest.raises(InputError, match="is read as an input"):
            jaxgp.export_best(result, target, tmp_path / name)
    with pytest.raises(InputError, match="is read as an input"):
        export(jaxgp.best_netlist(result), table, path)
    assert path.read_text() == text
    jaxgp.export_best(result, path, tmp_path / "carry.py")
    assert runpy.run_path(str(tmp_path / "carry.py"))["OUTPUTS"] == ("c",)


@pytest.mark.parametrize("extra_arguments", [[], ["--json"], ["--out", "runs"]])
def test_circuit_command_builds_and_verifies_the_netlist_once(
    extra_arguments, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "configure", lambda cores: None)
    domain._parse_netlist.cache_clear()
    with (
        mock.patch.object(Netlist, "from_texts", wraps=Netlist.from_texts) as built,
        mock.patch.object(
            Netlist, "simulate", autospec=True, side_effect=Netlist.simulate
        ) as checked,
    ):
        arguments = ["circuit", "110", "--runs", "1", "--export", "net.v", *extra_arguments]
        cli.build_command_group()(arguments, standalone_mode=False)
    assert (built.call_count, checked.call_count) == (1, 1)
    assert (tmp_path / "net.v").exists()


@pytest.mark.slow
def test_256_outputs_are_searched_and_exported(tmp_path):
    bits = np.arange(256)[:, None] >> np.arange(8) & 1 == 1
    table = TruthTable.from_rows("every rule", bits)
    jaxgp.export_best(jaxgp.circuit(table, runs=1), table, tmp_path / "all.py")
    circuit = runpy.run_path(str(tmp_path / "all.py"))["circuit"]
    assert np.array_equal(
        np.transpose([circuit(*x[::-1]) for x in product([0, 1], repeat=3)]), bits
    )


def test_invalid_export_paths_are_rejected(tmp_path):
    (tmp_path / "folder.v").mkdir()
    (tmp_path / "file").touch()
    for name, message in [
        ("a.vhd", ".blif"),
        ("folder.v", "a directory"),
        ("file/a.v", "is a file"),
    ]:
        with pytest.raises(InputError, match=message):
            validate_export_path(tmp_path / name, 150)
