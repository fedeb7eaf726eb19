import tracemalloc

import pytest

import jaxgp

STUDY = """
seed = 4
runs = 6
budget = 200

[[problems]]
target = [23, "and.csv"]

[[methods]]
method = "hill-climb"
inner-rate = [0.5, 0.9]
"""


@pytest.mark.slow
def test_a_study_expands_its_lists_and_matches_single_searches(tmp_path):
    (tmp_path / "and.csv").write_text("a,b,c,y\n1,1,1,1\n0,1,1,0\n1,0,1,0\n1,1,0,0\n")
    path = tmp_path / "study.toml"
    path.write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    result = jaxgp.run(path)
    assert [cell.label.split()[-1] for cell in result.cells] == [
        "inner_rate=0.5",
        "inner_rate=0.9",
    ] * 2
    assert result.cells[3].settings["problem"]["input_names"] == ["a", "b", "c"]
    single = jaxgp.circuit(23, "hill-climb", inner_rate=0.5, runs=6, budget=200, seed=4)
    assert result.cells[0].runs == single.runs != result.cells[1].runs


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "did you mean 'seed'"),
        ("inner-rate", "iner_rate", "did you mean 'inner_rate'"),
        ("target", "taget", "did you mean 'target'"),
        ("hill-climb", "hillclimb", "did you mean 'hill-climb'"),
        ("hill-climb", "nowhere:Method", "cannot import"),
        ("runs = 6", "runs = ", "line 3"),
        ("runs = 6", 'runs = "six"', "runs must be an integer"),
        ("[0.5, 0.9]", "[]", "empty list"),
        ('[23, "and.csv"]', "{a = 1}", "target must be a rule"),
    ],
)
def test_an_error_message_starts_with_the_study_path(tmp_path, old, new, message):
    path = tmp_path / "study.toml"
    path.write_text(STUDY.replace(old, new))
    with pytest.raises(jaxgp.InputError, match=message) as caught:
        jaxgp.run(path)
    assert str(caught.value).startswith(str(path))


def write_study(tmp_path, text):
    path = tmp_path / "study.toml"
    path.write_text(text)
    return path


@pytest.mark.slow
def test_a_scalar_may_be_inactive_in_some_cells_but_a_list_may_not(tmp_path):
    prefix = "runs = 1\n[[problems]]\ntarget = 23\n[[methods]]\nmethod = 'gp'\ngenerations = 1\n"
    two_selections = "selection = ['proportional', 'tournament']\n"
    result = jaxgp.run(write_study(tmp_path, prefix + two_selections + "tournament_size = 3"))
    assert [cell.settings["method"]["tournament_size"] for cell in result.cells] == [3, 3]
    for suffix in (
        two_selections + "tournament_size = [2, 3]",
        "elites = [0, 1]\ntournament_size = 3",
    ):
        with pytest.raises(jaxgp.InputError, match="tournament_size has no effect"):
            jaxgp.run(write_study(tmp_path, prefix + suffix))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[problems]]\ntarget = 1\n" * 3000 + "[[methods]]\n" * 3000, "10,000 cells"),
        ("[[problems]]\n" + "".join(f"k{n} = [1, 2]\n" for n in range(15_000)), "10,000 cells"),
        ("runs = 6_000_000\n[[problems]]\ntarget = ['absent.pla', 2]", "10,000,000 runs"),
    ],
    ids=["tables", "lists", "runs"],
)
def test_oversized_study_is_rejected_with_bounded_memory(tmp_path, text, message):
    path, run = write_study(tmp_path, text), jaxgp.run
    tracemalloc.start()
    try:
        with pytest.raises(jaxgp.InputError, match=message):
            run(path)
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
    finally:
        tracemalloc.stop()


def test_setting_of_a_single_cell_is_a_summary_column(tmp_path):
    method = "[[methods]]\nmethod = 'rgat'\nrepresentation = 'linear'\n"
    prefix = "runs = 1\nbudget = 2\n[[problems]]\ntrail = 'generated-1x1'\n"
    result = jaxgp.run(write_study(tmp_path, f"{prefix}{method}{method}temperament = 'hyper'"))
    assert [cell.label.partition("rgat")[2] for cell in result.cells] == ["", " temperament=hyper"]
    assert "cell & label & temperament & runs" in jaxgp.latex("summary", result)
