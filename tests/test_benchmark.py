"""Tests that the benchmark's commands are valid and their output is parsed. Nothing is timed."""

import importlib
from pathlib import Path

import pytest

import jaxgp

SCRIPTS_DIRECTORY = Path(__file__).resolve().parents[1] / "scripts"


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS_DIRECTORY)
    monkeypatch.syspath_prepend(SCRIPTS_DIRECTORY / "examples")
    return importlib.import_module("benchmark")


def test_every_search_command_builds_a_valid_cell(benchmark):
    commands = [x.command for x in benchmark.HEADLINES]
    commands += [f"{x.command} {size}" for x in benchmark.SURVEY for size in (x.small, x.large)]
    for function, arguments, settings in map(benchmark.parse_command, commands):
        if function != "sample_circuits":
            # The published trails may not have been downloaded.
            settings.pop("trail", None)
            cell = getattr(jaxgp, f"{function}_cell")(*arguments, **settings)
            assert cell.runs == settings["runs"]


@pytest.mark.slow
def test_candidate_count_is_parsed_from_the_summary(benchmark):
    command = "circuit even-parity-5 --method rgat --runs 3 --budget 500"
    with benchmark.Sandbox() as sandbox:
        output = sandbox.run_jaxgp(command).output
    assert benchmark.parse_candidate_count(output) == 1500
