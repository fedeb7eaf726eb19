"""Tests of `format_headline`, which generates the summary paragraph of results/iwls.md."""

import csv
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def format_headline(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("iwls").format_headline


def test_summary_reports_both_gate_ratios_and_the_and_only_record_count(format_headline):
    rows = [
        {"gates": 5, "known": 10, "found_by": "XAIG: a (aig track)"},
        {"gates": 5, "known": 10, "found_by": "XAIG: b (xaig track)"},
        {"gates": 320, "known": 80, "found_by": "XAIG: c (aig track)"},
    ]
    text = " ".join(format_headline(rows).split())
    assert "1.00 times the gates of the records as a geometric mean, and 3.30 times in" in text
    assert "2 circuits are smaller than the record, but 1 of those" in text


def test_published_summary_matches_its_table(format_headline, shared):
    page = (ROOT / "results/iwls.md").read_text(encoding="utf-8")
    table = [line.split("|") for line in page.splitlines() if line.startswith("| ex")]
    gates = {fields[1].strip(): int(fields[5].strip(" *")) for fields in table}
    with open(shared / "iwls/best.csv", encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    rows = [x | {"gates": gates[x["name"]], "known": int(x["xaig_best"])} for x in records]
    assert format_headline(rows) in page
