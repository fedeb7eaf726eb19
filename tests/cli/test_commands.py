import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import jax
import pytest

from jaxgp import InputError, ant_cell, circuit_cell, cli, regress_cell
from jaxgp.circuits import Logic, Netlist
from jaxgp.circuits.targets import load_target
from jaxgp.cli import grouped
from jaxgp.engine import devices

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def jaxgp(monkeypatch, capsys, tmp_path):
    """Return a function that runs a command in-process, for its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "configure", lambda cores: None)

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["jaxgp", *shlex.split(line)])
        status = 0
        try:
            cli.main()
        except SystemExit as system_exit:
            status = system_exit.code
        return status, *capsys.readouterr()

    return run_command


def parse_json_output(outcome):
    assert outcome[0] == 0, outcome[2]
    return json.loads(outcome[1])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("circuit 256", "0 to 255"),
        ("circuit 150 --runs 0", "runs must be"),
        ("circuit 150 --runs 2.5", "not an integer"),
        ("circuit 150 --runs 1e12", "runs must be"),
        ("circuit 150 --method gp --gates -1", "gates must be"),
        ("circuit 150 --method gp --crossover-rate 2", "crossover_rate must be"),
        ("circuit 150 --method hill-climb --population 9", "no setting 'population'"),
        ("circuit 150 --method hillclimb", "did you mean 'hill-climb'"),
        ("circuit 150 --gate-set and,or", "cannot express"),
        ("circuit 150 --export out.docx", "extension"),
        ("circuit 150 --seed -1", "seed must be"),
        ("circuit 150 --history", "no effect without --out"),
        ("circuit 150 --method gp --max-depth 2", "max_depth is 2"),
        ("circuit 150 --method gp --tournament-size 2", "no effect"),
        ("circuit missing.pla", "missing.pla"),
        ("circuit", "TARGET"),
        ("ant --method linear --registers 3", "registers must be"),
        ("ant --start top", "start must be"),
        ("ant --trail nowhere", "no such trail"),
        ("sample --samples 0", "samples must be"),
        ("sample --sizes 3", "--target"),
        ("sample ants", "--sizes"),
        ("replay 180 24g", "word 2"),
        ("replay '(progn2 move'", "never closed"),
        ("trails generate --latex", "--latex"),
        ("report .", "no experiment"),
        ("run missing.toml", "missing.toml"),
        ("reproduce nobody", "nobody"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(jaxgp, tmp_path, line, cause):
    status, output, errors = jaxgp(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")
def test_device_gpu_is_rejected_without_a_gpu(jaxgp):
    status, _, errors = jaxgp("circuit 150 --device gpu")
    assert status == 2
    assert "no GPU" in errors


@pytest.mark.slow
def test_circuits_are_stored_compared_and_exported(jaxgp, tmp_path):
    data = parse_json_output(
        jaxgp("circuit 232 --runs 20 --json --out split --export majority.blif")
    )
    assert data["summary"]["solved"] == len(data["runs"]) == 20
    for run in data["runs"]:
        assert Netlist.from_texts(run["best"], Logic().gates, 3).simulate()[0, 0] & 255 == 232
    assert (tmp_path / "majority.blif").read_text().count(".names") >= data["circuit"]["gates"] >= 4
    assert (
        "CPU" in jaxgp("circuit 232 --method rgat --runs 20 --out rgat")[1]
        or jax.default_backend() != "cpu"
    )
    (comparison,) = parse_json_output(jaxgp("compare split rgat --json"))["comparisons"]
    assert (comparison["ratio"], comparison["effect_significant"]) == (None, True)
    assert comparison["units"] == [data["summary"]["unit"], "whole circuits"]
    assert data["summary"]["unit"] == "signal comparisons"
    (tmp_path / "split" / "report.html").unlink()
    assert parse_json_output(jaxgp("report split --json"))["runs"] == data["runs"]
    assert (tmp_path / "split" / "report.html").exists()


def test_an_unsolved_search_exports_nothing(jaxgp, tmp_path):
    status, output, errors = jaxgp(
        "circuit 150 --method rgat --runs 20 --budget 5 --export a.v --json"
    )
    data = json.loads(output)
    assert (status, data["exported"]) == (1, None)
    assert f"wrong on {data['circuit']['wrong_rows']} of 8 rows" in errors
    assert not (tmp_path / "a.v").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("search", "shared_options"),
    [
        ("", "--edge torus --start 0,5 --max-moves 20"),
        ("--method linear", "--temperament hyper --registers 8"),
    ],
)
def test_replay_reproduces_the_recorded_food_count(jaxgp, search, shared_options):
    (run,) = parse_json_output(
        jaxgp(f"ant {search} {shared_options} --runs 1 --budget 301 --json")
    )["runs"]
    assert run["evaluations"] == 301
    assert run.get("tournaments") == (88 if search else None)
    assert (
        sum(parse_json_output(jaxgp(f"replay '{run['best']}' {shared_options} --json"))["food"])
        == run["food"]
    )


@pytest.mark.slow
def test_plain_grid_output_lists_its_rules_and_the_santa_fe_options(jaxgp, tmp_path):
    (tmp_path / "grid.txt").write_text(".##...\n......\n")
    status, output, _ = jaxgp("replay move --trail grid.txt")
    assert (status, output.split()[0]) == (0, "0")
    options = output.partition("For Santa Fe's, give ")[2].partition(".\n")[0]
    replay = parse_json_output(jaxgp(f"replay move --trail grid.txt {options} --json"))
    assert (replay["total"], replay["rules"]["torus"]) == (2, True)
    assert "(Santa Fe's)" in replay["notes"][0]
    counts = parse_json_output(jaxgp("sample ants --trail grid.txt --sizes 2 --samples 10 --json"))
    assert counts["notes"][0] in output


@pytest.mark.parametrize("terminal", [False, True])
def test_a_table_note_is_printed_to_a_terminal_once(jaxgp, tmp_path, monkeypatch, terminal):
    (tmp_path / "gap.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n")
    (note,) = load_target("gap.csv", 2).notes
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    _, output, errors = jaxgp("circuit gap.csv --inputs 2 --runs 1")
    assert note in " ".join(output.split())
    assert (note in errors) != terminal


def test_sample_and_table_print_their_json(jaxgp):
    counts = parse_json_output(jaxgp("sample --samples 1,000 --gates 1 --json"))
    assert (sum(counts["counts"]), counts["exact"][0x88]) == (1000, pytest.approx(2 / 36))
    assert parse_json_output(jaxgp("table even-parity-3 --json"))["outputs"][0]["on"] == "69"


def test_a_generated_trail_can_be_saved_and_used(jaxgp, tmp_path):
    (tmp_path / "mine.txt").write_text(jaxgp("trails generate --seed 7")[1])
    from_file, from_name = (
        parse_json_output(jaxgp(f"trails show {x} --json")) for x in ("mine.txt", "generated-7")
    )
    assert (from_file["grid"], from_file["rules"]) == (from_name["grid"], from_name["rules"])


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)


def test_top_level_help_does_not_import_jax():
    output = run_python("""
import sys, jaxgp.cli
jaxgp.cli.build_command_group()(["--help"], "jaxgp", standalone_mode=False)
print("jax" in sys.modules or "numpy" in sys.modules)
""")
    assert "reproduce" in output
    assert output.endswith("False\n")


@pytest.mark.slow
def test_options_are_built_after_hiding_gpus_and_before_initialising_jax():
    output = run_python("""
import sys, jaxgp.cli
from jaxgp.cli import grouped
grouped.hide_gpus = lambda: print("JAX was imported:", "jax" in sys.modules)
group = jaxgp.cli.build_command_group()
group("circuit 150 --runs 2 --device CPU --help".split(), standalone_mode=False)
for name in group.commands:
    group([name, "--help"], standalone_mode=False)
# This raises InputError if JAX has initialised a backend.
jaxgp.configure(cores=3, cache=False)
""")
    assert output.startswith("JAX was imported: False\n")
    assert "--export" in output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("150 --device=cpu", True),
        ("--unknown 3 -h --device cpu 150", True),
        ("150 --device cpu --device gpu", False),
        ("150 --out cpu", False),
        ("150 --device", False),
    ],
)
def test_gpus_are_hidden_only_for_device_cpu(jaxgp, monkeypatch, arguments, expected):
    monkeypatch.setattr(grouped, "hide_gpus", hide_gpus := Mock())
    assert jaxgp(f"circuit --no-such-option {arguments}")[0] == 2
    assert hide_gpus.called == expected


@pytest.mark.parametrize(
    ("command", "make_cell", "problem"),
    [
        ("circuit", circuit_cell, 150),
        ("ant", ant_cell, None),
        ("regress", regress_cell, "koza-1"),
    ],
)
def test_help_groups_options_by_method_with_their_defaults(jaxgp, command, make_cell, problem):
    help_text = jaxgp(f"{command} --help")[1]
    methods, checked_count = re.findall(r" - ([a-z-]+):", help_text), 0
    for heading, body in re.findall(r"\n(\w.*):\n((?:  .*\n)+)", help_text):
        for method in set(methods) & set(re.findall(r"[\w-]+", heading)):
            default_description = make_cell(problem, method).describe()
            for name, text in re.findall(r"  --([\w-]+)((?:.|\n   )*)", body):
                if default := re.search(r"\[default: ([\d,]+|[\d.]+)\]", text):
                    settings = {name.replace("-", "_"): json.loads(default[1].replace(",", ""))}
                    try:
                        assert (
                            make_cell(problem, method, **settings).describe() == default_description
                        ), settings
                        checked_count += 1
                    except InputError as error:
                        assert "no effect" in str(error)
    assert checked_count >= 5
