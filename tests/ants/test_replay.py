import json
from pathlib import Path

import pytest

import jaxgp
from tests.cli.test_commands import jaxgp as command  # noqa: F401

GRID = "......\n...#..\n...#..\n......\n...#..\n..#...\n"
LINEAR = {
    "representation": "linear",
    "temperament": "hyper",
    "registers": 8,
    "runs": 3,
    "budget": 4,
}


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    """Store the results of two cells, and then delete their trail file."""
    results_directory = tmp_path_factory.mktemp("ants")
    (grid := results_directory / "grid.txt").write_text(GRID)
    cells = [
        jaxgp.ant_cell(grid, "rgat", max_moves=n, label=f"{n} moves", **LINEAR) for n in (1, 9)
    ]
    jaxgp.run_cells(cells, out=results_directory / "out")
    grid.unlink()
    return results_directory / "out"


@pytest.mark.parametrize("version", [1, 2])
def test_replay_reproduces_stored_food_counts(results_directory, version):
    manifest = json.loads((results_directory / "experiment.json").read_text())
    (results_directory / "experiment.json").write_text(json.dumps(manifest | {"format": version}))
    cells = jaxgp.load(results_directory).cells
    for cell in cells:
        replays = [jaxgp.replay(results_directory, cell=cell.label, run=k) for k in range(3)]
        assert [sum(walk.food) for walk in replays] == cell.column("food").tolist()
    best = jaxgp.replay(results_directory)
    assert (best.cell, best.run) == (1, cells[1].best["run"])
    assert sum(best.food) == cells[1].best["food"] > 1


def test_trail_file_inherits_all_rules_and_named_trail_inherits_overrides(
    results_directory, tmp_path
):
    (tmp_path / "other.txt").write_text(GRID)
    trails = [tmp_path / "other.txt", "generated-torus-1"]
    file, named = (walk.trail.rules for walk in jaxgp.replay(results_directory, trails, cell=1))
    assert file == jaxgp.replay(results_directory, cell=1).trail.rules
    assert named == jaxgp.load_trail("generated-torus-1", max_moves=9).rules
    assert jaxgp.replay(results_directory, max_moves=2).trail.rules.max_moves == 2


def test_replay_command_reports_last_pellet_for_each_trail(command):  # noqa: F811
    Path("a.txt").write_text(GRID)
    Path("b.txt").write_text("#..\n...\n")
    line = "replay move --trail a.txt --trail b.txt"
    reported = json.loads(command(f"{line} --json --save walk.svg")[1])["trails"]
    assert [(x["food"], x["last_pellet"]) for x in reported] == [([3], [4]), ([0], [None])]
    assert Path("walk-1.svg").read_bytes() != Path("walk-2.svg").read_bytes()
    assert "3 of 4 pellets on a.txt; 0 of 1 pellets on b.txt" in command(line)[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{} --cell 2", "numbers from 0 to 1"),
        ("{} --run 1", "give a cell too"),
        ("{} --cell 0 --run 3", "run must be"),
        ("move --run 1", "for a results directory"),
        (".", "no experiment is stored here"),
        (f"'{Path(__file__).parents[1]}/storage/format-1/finished'", "not a search for ants"),
    ],
)
def test_invalid_replay_arguments_report_the_cause(command, results_directory, line, cause):  # noqa: F811
    status, _, message = command("replay " + line.format(f"'{results_directory}'"))
    assert status == 2 and cause in message
