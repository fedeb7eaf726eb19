"""Tests that the typed keywords of the searches match the settings that they consume."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_overloads, get_type_hints

import pytest

import jaxgp
from jaxgp.ants.keywords import AntCellKeywords
from jaxgp.api.keywords import CellKeywords, CgpKeywords, ExecutionKeywords, GpKeywords
from jaxgp.circuits.keywords import CircuitCellKeywords
from jaxgp.core.domain import get_domain
from jaxgp.core.settings import Settings
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.regression.keywords import RegressCellKeywords


@pytest.fixture
def consumed_settings(monkeypatch):
    """Collect the `Settings` of each cell that is built."""
    collected = []
    monkeypatch.setattr(Settings, "reject_unused", lambda self, subject: collected.append(self))
    return collected


def assert_types_match(owner, keyword_types):
    field_types = get_type_hints(owner)
    for name in (field.name for field in fields(owner) if "help" in field.metadata):
        expected = Any if field_types[name] is Any else field_types[name] | None
        # Each of these settings also accepts a `module:name`, or another method's functions.
        if name in ("fitness", "mutation"):
            expected |= str | Callable
        assert keyword_types[name] == expected, name


@pytest.mark.parametrize(
    ("domain", "make_cell", "problem", "keywords"),
    [
        ("circuits", jaxgp.circuit_cell, 150, CircuitCellKeywords),
        ("ants", jaxgp.ant_cell, "generated-1x1", AntCellKeywords),
        ("regression", jaxgp.regress_cell, "koza-1", RegressCellKeywords),
    ],
)
def test_cell_keywords_match_the_consumed_settings(
    consumed_settings, domain, make_cell, problem, keywords
):
    for method in get_domain(domain).methods:
        make_cell(problem, method)
    if domain == "circuits":
        make_cell(problem, minimise=True)
    keyword_types = get_type_hints(keywords)
    consumed_names = {name for settings in consumed_settings for name in settings.known_names}
    assert keyword_types.keys() == consumed_names
    for settings in consumed_settings:
        for instance in settings.constructed:
            assert_types_match(type(instance), keyword_types)


def test_execution_keywords_match_the_execution_options():
    keyword_types = get_type_hints(ExecutionKeywords)
    assert keyword_types.keys() == {field.name for field in fields(ExecutionOptions) if field.repr}
    assert_types_match(ExecutionOptions, keyword_types)


@pytest.mark.parametrize("function", [jaxgp.evolve, jaxgp.evolve_cell])
def test_evolve_lists_the_common_keywords_and_accepts_others(function):
    expected = {}
    for keywords in (CellKeywords, GpKeywords, CgpKeywords):
        expected |= get_type_hints(keywords)
    if function is jaxgp.evolve:
        expected |= get_type_hints(ExecutionKeywords) | {"seed": int}
    *parameters, last = inspect.signature(get_overloads(function)[0]).parameters.values()
    assert {parameter.name: parameter.annotation for parameter in parameters[2:]} == expected
    assert last.kind is inspect.Parameter.VAR_KEYWORD
