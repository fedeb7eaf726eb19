import json

import pytest

import jaxgp
from jaxgp.circuits.domain import get_unsolved_advice
from jaxgp.report.experiment_page import summary_document
from jaxgp.report.full_page import build_full_document
from jaxgp.report.summaries import collect_notes
from jaxgp.report.terminal import markdown

INCOMPLETE_TABLE = ".i 2\n.o 1\n.type fr\n00 0\n11 1\n.e\n"


@pytest.fixture
def incomplete_table_path(tmp_path):
    path = tmp_path / "half.pla"
    path.write_text(INCOMPLETE_TABLE)
    return path


@pytest.mark.slow
def test_truth_table_notes_are_stored_and_appear_in_the_summary_and_the_page(
    incomplete_table_path, tmp_path
):
    (note,) = jaxgp.table(incomplete_table_path).notes
    (tmp_path / "study.toml").write_text("runs = 2\n[[problems]]\ntarget = ['half.pla', 8]")
    jaxgp.run(tmp_path / "study.toml", out=tmp_path / "out")
    incomplete_table_path.unlink()
    result = jaxgp.write_report(tmp_path / "out")
    assert collect_notes(result) == [f"half: {note}"]
    assert note in markdown(summary_document(result))
    assert "half: 2 of the 4 rows" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_a_manifest_without_notes_resumes(incomplete_table_path, tmp_path):
    first = jaxgp.circuit(incomplete_table_path, runs=2, out=tmp_path / "out").runs
    path = tmp_path / "out" / "experiment.json"
    manifest = json.loads(path.read_text())
    del manifest["cells"][0]["problem"]["notes"]
    path.write_text(json.dumps(manifest))
    extended = jaxgp.circuit(incomplete_table_path, runs=4, out=tmp_path / "out")
    assert extended.runs[:2] == first
    assert collect_notes(extended) == list(jaxgp.table(incomplete_table_path).notes)


def test_ant_result_notes_describe_the_rules_trail_and_prior(result_factory):
    result = result_factory([jaxgp.ant_cell(runs=2)], "(machine (move 0 left 0))")
    rules, trail, prior = collect_notes(result)
    assert rules == (
        "Rules on foothills (San Mateo's): a step off the grid ends a part; the ant starts at the "
        "middle of the top row, facing south; a part ends after 80 moves or 120 turns; eating "
        "restarts the program."
    )
    assert "used to tune" in trail and "step onto food ahead by design" in prior
    for document in (summary_document(result), build_full_document(result)):
        assert all(note in markdown(document) for note in (rules, trail, prior))
    other = jaxgp.ant_cell("generated-torus-20", "tree", runs=2, max_actions=400)
    assert collect_notes(result_factory([other], "move")) == [
        "Rules on generated-torus-20: the edges wrap round; the ant starts at row 0, column 0, "
        "facing east; a part ends after 400 actions; eating does not restart the program."
    ]


@pytest.mark.slow
def test_the_advice_names_the_limit_that_was_reached():
    def get_advice(**settings):
        result = jaxgp.circuit("even-parity-5", runs=4, max_gates=8, **settings)
        return get_unsolved_advice(result.only_cell), collect_notes(result)

    advice, (note,) = get_advice(budget=5000)
    assert "out of gates at 8; raise max_gates" in advice and "raise max_gates" in note
    assert get_advice(budget=20) == ("raise the budget or the runs", [])
