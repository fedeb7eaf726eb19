"""Tests that each domain is one removable package, and of public names and options."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click
import pytest

import jaxgp
from jaxgp import cli
from jaxgp.core.domain import DOMAIN_PACKAGES

PACKAGE = Path(jaxgp.__file__).parent
STORED_EXPERIMENT = Path(__file__).parent / "storage" / "format-1" / "finished"


def test_only_the_papers_package_imports_a_domain():
    def iter_imports(path):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + alias.name for alias in node.names)

    violations = [
        (str(path.relative_to(PACKAGE)), name)
        for path in PACKAGE.rglob("*.py")
        for name in iter_imports(path)
        for package in DOMAIN_PACKAGES.values()
        if f"{name}.".startswith(f"{package}.")
        and path.relative_to(PACKAGE).parts[0] not in (package.removeprefix("jaxgp."), "papers")
    ]
    assert not violations


@pytest.mark.slow
@pytest.mark.parametrize(
    ("deleted_packages", "search_command", "removed_command"),
    [
        (["ants", "regression", "custom"], "circuit 232 --method rgat --budget 9", "ant"),
        (["circuits"], "ant --trail generated-1x1 --budget 9", "circuit"),
    ],
)
def test_deleting_a_domain_package_removes_only_its_commands(
    tmp_path, deleted_packages, search_command, removed_command
):
    shutil.copytree(PACKAGE, tmp_path / "jaxgp", ignore=shutil.ignore_patterns(*deleted_packages))
    shutil.copytree(STORED_EXPERIMENT, tmp_path / "stored")
    lines = [f"{search_command} --runs 2 --out out --json", "report stored --json"]
    paper = "jaxgp.papers.lang.report" if removed_command == "ant" else "jaxgp.papers.koza_ants"
    code = (
        f"import jaxgp.cli, jaxgp.papers.studies, {paper}\n"
        "commands = jaxgp.cli.build_command_group()\n"
        f"assert {removed_command!r} not in commands.commands\n"
        f"for line in {lines}: commands(line.split(), standalone_mode=False)"
    )
    process = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    search_data, report_data = map(json.loads, process.stdout.splitlines())
    assert len(search_data["runs"]) == 2
    assert report_data["summary"]["solved"] == jaxgp.load(STORED_EXPERIMENT).summary["solved"]


def test_no_command_has_duplicate_options():
    for command in cli.build_command_group().commands.values():
        parameters = command.get_params(click.Context(command))
        names = [name for parameter in parameters for name in parameter.opts]
        assert len(set(names)) == len(names), command.name


@pytest.mark.parametrize("stub", sorted(PACKAGE.rglob("__init__.pyi")), ids=lambda x: x.parent.name)
def test_every_name_in_a_stub_loads_and_is_listed(stub):
    package = import_module(".".join(stub.parent.relative_to(PACKAGE.parent).parts))
    names = re.findall(r" as (\w+)", stub.read_text("utf-8"))
    assert names and set(names) <= set(dir(package))
    assert all(getattr(package, name) is not None for name in names)
