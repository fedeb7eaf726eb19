import json

import pytest

import jaxgp
from jaxgp.papers import goldman_punch, koza_ants
from jaxgp.papers.lang import report as lang
from jaxgp.papers.study import Findings
from jaxgp.papers.wilson_heywood import report as wilson_heywood


@pytest.fixture
def requests(monkeypatch):
    """Replace each study with a stub, and return the list of requests that the stubs receive."""
    recorded = []

    def record_request(request):
        recorded.append(request)
        return Findings("A title", "A summary.", [], [], {})

    for module in (lang, wilson_heywood, koza_ants, goldman_punch):
        monkeypatch.setattr(module, "run_study", record_request)
    return recorded


def test_all_papers_have_separate_directories_and_one_start_time(
    requests, shared, monkeypatch, tmp_path
):
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    study = jaxgp.reproduce(out=tmp_path, max_time=1000)
    assert list(study.as_dict()["papers"]) == [
        "lang",
        "wilson-heywood",
        "koza-ants",
        "goldman-punch",
    ]
    assert [request.runs for request in requests] == [1000, 100, 100, 50]
    assert requests[0].samples == 10**9
    assert all(request.is_san_mateo for request in requests)
    assert len({request.execution.start_time for request in requests}) == 1
    for name in study.papers:
        assert json.loads((tmp_path / name / "experiment.json").read_text())["paper"] == name


def test_the_built_in_trail_is_the_default_without_san_mateo(requests, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXGP_TRAILS", str(tmp_path))
    jaxgp.reproduce("koza-ants")
    assert (requests[0].trail.name, requests[0].is_san_mateo) == ("foothills", False)


def test_san_mateo_with_modified_rules_is_not_compared_with_the_papers(
    requests, shared, monkeypatch
):
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    jaxgp.reproduce("koza-ants", trail=jaxgp.load_trail("san-mateo", max_moves=40))
    assert not requests[0].is_san_mateo


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paper": "lung"}, "paper must be one of"),
        ({"runs": 0}, "runs must be"),
        ({"runs": 2.5}, "runs must be"),
        ({"samples": 0}, "samples must be"),
        ({"seed": -1}, "seed must be"),
        ({"shard": "0/2"}, "cannot be sharded"),
        ({"trail": "san-mateo"}, "jaxgp trails download"),
        ({"paper": "lang", "trail": "foothills"}, "trail is for the ants"),
        ({"paper": "koza-ants", "samples": 10}, "samples is for lang"),
        ({"paper": "goldman-punch", "samples": 10}, "samples is for lang"),
        ({"population": 10}, "no setting 'population'"),
    ],
)
def test_invalid_options_are_rejected_before_any_search(
    requests, monkeypatch, tmp_path, options, message
):
    monkeypatch.setenv("JAXGP_TRAILS", str(tmp_path))
    with pytest.raises(jaxgp.InputError, match=message):
        jaxgp.reproduce(out=tmp_path / "study", **options)
    assert not requests and not (tmp_path / "study").exists()


@pytest.mark.parametrize("paper", [None, "lang"])
def test_a_directory_with_unrelated_files_is_not_modified(requests, tmp_path, paper):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(jaxgp.InputError, match="holds other files"):
        jaxgp.reproduce(paper, out=tmp_path)
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("README.md", "mine")]
