"""An output option never overwrites a file that the command reads."""

import os
import py_compile
import sys
from pathlib import Path

import pytest

from jaxgp.core import settings
from jaxgp.engine.scheduler import Scheduler
from tests.cli.test_commands import jaxgp
from tests.engine import job

__all__ = ["jaxgp"]

FILES = {
    "user_fitness.py": """
from pathlib import Path
import numpy
import user_helper

SCALE = int(numpy.loadtxt("scale.txt"))

def fitness(problem, genome):
    return problem.score(genome).errors * SCALE + int(Path("offset.txt").read_text())

def mutation(key, space, genome):
    return genome
""",
    "user_method.py": """
from pathlib import Path
from jaxgp.methods.hill_climbing import HillClimbing
NOTE = Path("note.txt").read_text()
""",
    "user_helper.py": "",
    "scale.txt": "2",
    "offset.txt": "0",
    "note.txt": "read while the options are parsed",
    "design.blif": ".inputs a b\n.outputs f\n.names a b f\n11 1\n",
    "table.txt": "a,b,f\n0,0,0\n1,0,0\n0,1,0\n1,1,1\n",
    "data.txt": "u,v\n" + "".join(f"{u * u},{2 * u}\n" for u in range(12)),
    "ant.svg": "(move)",
}
FITNESS = "circuit 110 --method gp --gates 2 --max-size 16 --fitness user_fitness:fitness"


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    # With cached bytecode, importing the helper does not open its source.
    py_compile.compile(str(tmp_path / "user_helper.py"))
    (tmp_path / "symlink.v").symlink_to("user_fitness.py")
    (tmp_path / "alias").symlink_to(".")
    os.link(tmp_path / "design.blif", tmp_path / "hardlink.blif")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    imported_before = set(settings.IMPORTED_MODULES)
    yield
    settings.IMPORTED_MODULES.intersection_update(imported_before)
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


@pytest.mark.parametrize(
    "command",
    [
        f"{FITNESS} --export user_fitness.py",
        f"{FITNESS} --export=symlink.v",
        f"{FITNESS} --export alias/user_helper.py",
        f"{FITNESS} --export missing/../user_fitness.py",
        f"{FITNESS} --export scale.txt",
        f"{FITNESS} --export offset.txt --out results",
        "circuit 110 --method gp --mutation user_fitness:mutation --export user_fitness.py",
        "circuit 110 --method user_method:HillClimbing --export note.txt",
        "circuit table.txt --start design.blif --export ./design.blif",
        "circuit table.txt --start design.blif --export hardlink.blif",
        "circuit table.txt --export missing/../table.txt",
        "regress data.txt --export alias/data.txt",
        "regress koza-1 --fitness user_fitness:fitness --export user_fitness.py",
        "replay ant.svg --trail foothills --save ant.svg",
    ],
)
def test_output_that_is_an_input_is_rejected(command, inputs, jaxgp, tmp_path, monkeypatch):
    monkeypatch.setattr(Scheduler, "complete_runs", lambda *_: pytest.fail("the search started"))
    files_before = job.read_files(tmp_path)
    status, _, errors = jaxgp(command)
    assert status == 2
    assert "is read as an input" in errors.splitlines()[-1]
    assert job.read_files(tmp_path) == files_before


def test_earlier_export_is_replaced(inputs, jaxgp):
    assert jaxgp("circuit table.txt --start design.blif --export design.blif")[0] == 2
    assert jaxgp("circuit table.txt --runs 1 --export design.blif")[0] == 0
    assert Path("design.blif").read_text() != FILES["design.blif"]
