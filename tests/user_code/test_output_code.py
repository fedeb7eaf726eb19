"""Tests of extending an experiment after the code that computes its stored columns changes."""

import json
import sys
from types import ModuleType

import pytest

import jaxgp
from tests.engine import job
from tests.engine.test_refusals import assert_rejected

SOURCE = '''
from dataclasses import dataclass
import jax.numpy as jnp, numpy as np, pandas, jaxgp
from jaxgp import rng

OFFSET = 11

@dataclass(frozen=True)
class Bits(jaxgp.Space):
    def draw(self, key):
        return rng.chance(key, 0.5, jnp.arange(12))
    def depth_of(self, bits):
        return jnp.int32(19)
    def to_text(self, bits):
        return "".join("ab"[int(bit)] for bit in bits)

@dataclass(frozen=True)
class Base(jaxgp.Problem):
    held_out: object = jaxgp.host_only()
    space = Bits()
    def score(self, bits):
        return bits
    def column_types(self):
        return {"ones": int}
    def results(self, best):
        """Count."""
        counts = self.count_ones(best) + OFFSET + len(self.held_out)
        return self.space.to_texts(best), {"ones": counts}
    def count_ones(self, best):
        return best.sum(axis=1) * 13
    def get_unrelated_value(self):
        return 23

class Ones(Base):
    def results(self, best):
        return super().results(best[:, :17])

PROBLEM = Ones(pandas.DataFrame({"x": [0] * 100 + [29] + [0] * 100}))
'''


@pytest.fixture
def make_cell(monkeypatch):
    def execute_source(source=SOURCE, runs=4, **settings):
        module = ModuleType("user_problem")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(source, vars(module))
        return jaxgp.evolve_cell(module.PROBLEM, "rgat", runs=runs, budget=4, **settings)

    return execute_source


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ OFFSET", "- OFFSET"),
        *((number, "7") for number in ("11", "13", "17", "19", "29")),
        ('"ab"', '"01"'),
        ("def to_text", "def unused"),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"fitness": lambda problem, bits: bits.sum()}])
def test_output_code_changes_the_digest(make_cell, old, new, settings):
    before = make_cell(**settings).describe()
    after = make_cell(SOURCE.replace(old, new), **settings).describe()
    assert before["results"] != after["results"]


def test_comments_local_names_and_other_members_do_not_change_the_digest(make_cell):
    source = SOURCE.replace("counts", "totals").replace("Count.", "Sum.").replace("23", "7")
    assert make_cell(source).describe() == make_cell().describe()


@pytest.mark.slow
def test_changed_results_cannot_extend_an_experiment(make_cell, tmp_path):
    job.run_job(tmp_path, cells=[make_cell()])
    changed = make_cell(SOURCE.replace("13", "7"), runs=8)
    assert_rejected(tmp_path, "the code of the results has changed", cells=[changed])
    assert len(job.run_job(tmp_path, cells=[make_cell(runs=8)]).runs) == 8


@pytest.mark.slow
def test_extending_an_experiment_stores_its_missing_output_digest(make_cell, tmp_path):
    manifest = job.run_job(tmp_path, cells=[make_cell()]).manifest
    expected = manifest["cells"][0].pop("results")
    (tmp_path / "experiment.json").write_text(json.dumps(manifest))
    extended = job.run_job(tmp_path, cells=[make_cell(runs=8)])
    assert extended.only_cell.settings["results"] == expected
