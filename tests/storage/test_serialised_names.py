"""Tests that serialised names stay unchanged when Python identifiers are renamed."""

import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import jax
import pytest

import jaxgp
from jaxgp import rng, trees
from jaxgp.base.serialised_names import (
    deserialise_fields,
    serialise_fields,
    serialise_leaf_paths,
    serialised_names,
)
from jaxgp.user_code.settings import serialise_settings
from tests.engine import job
from tests.storage.checkpoint_samples import SAMPLES
from tests.storage.test_checkpoint_samples import assert_resumed, unpack_sample

__all__ = ["unpack_sample"]


@serialised_names("errors", parent="genome")
class RenamedState(NamedTuple):
    parent: object
    errors: object


def test_fields_round_trip_under_their_stored_names():
    assert serialise_fields(RenamedState(1, 2)) == {"genome": 1, "errors": 2}
    assert deserialise_fields(RenamedState, {"errors": 2, "genome": 1}) == (1, 2)


def test_leaf_paths_differ_from_jax_key_paths_only_in_renamed_fields():
    tree = {"parent": [RenamedState((1, None, rng.Key(2, 3)), ()), 4], "other": None}
    expected = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
    assert serialise_leaf_paths(tree) == [path.replace(".parent", ".genome") for path in expected]


def test_renamed_setting_keeps_its_key_in_the_manifest():
    @serialised_names(evaluations_per_generation="scored_a_generation")
    @dataclass(frozen=True)
    class Base:
        evaluations_per_generation: int = 5

    @dataclass(frozen=True)
    class Derived(Base):
        rate: float = 0.5

    assert serialise_settings(Derived()) == {
        "scored_a_generation": 5,
        "rate": 0.5,
        "code": "Derived",
    }


def test_rename_without_a_mapping_fails_at_import():
    with pytest.raises(TypeError, match=r"no field 'genome'.*new_name='genome'"):
        serialised_names("genome", "errors")(
            NamedTuple("State", [("parent", int), ("errors", int)])
        )


def test_stored_names_must_be_distinct():
    with pytest.raises(TypeError, match="the same stored name"):
        serialised_names(a="b")(NamedTuple("State", [("a", int), ("b", int)]))


# A subprocess keeps the replaced class out of this process's compilation caches.
RESUME_WITH_RENAMED_STATE = """
import sys
from jaxgp.methods import hill_climbing
from tests.storage.checkpoint_samples import run_sample
from tests.storage.test_serialised_names import RenamedState

class State(RenamedState):
    genome = property(lambda self: self.parent)

assert hill_climbing.HillClimbingState._fields == ("genome", "errors")
hill_climbing.HillClimbingState = State
run_sample("circuits-hill-climb", sys.argv[1])
"""


@pytest.mark.slow
def test_checkpoint_is_loaded_into_a_renamed_state(unpack_sample):
    interrupted, finished = unpack_sample("circuits-hill-climb")
    command = [sys.executable, "-c", RESUME_WITH_RENAMED_STATE, interrupted]
    subprocess.run(command, cwd=job.ROOT, check=True)
    assert_resumed(jaxgp.load(interrupted), finished)


@pytest.mark.parametrize("name", ["user-operators", "user-method", "user-primitives-gp"])
def test_digests_are_unchanged_by_a_rename_with_aliases(name, monkeypatch):
    sample = SAMPLES[name]
    cell = sample.make_cell(sample.problem, sample.method, **sample.settings)
    expected = cell.describe()
    renames = [
        (rng, "below", "draw_integer"),
        (trees, "span", "get_subtree_span"),
        (trees.TreeSpace, "choose_point", "choose_node"),
        (trees.TreeSpace, "mutate_point", "mutate_node"),
        (trees.PrimitiveSpace, "evaluate", "evaluate_rows"),
    ]
    for owner, old_name, new_name in renames:
        function = getattr(owner, old_name)
        monkeypatch.setattr(function, "__name__", new_name)
        monkeypatch.setattr(owner, new_name, function, raising=False)
    monkeypatch.setattr(trees, "__all__", [*trees.__all__, "get_subtree_span"])
    assert cell.describe() == expected


def make_subclass(salt=5, offset=0):
    @dataclass(frozen=True)
    class Subclass(jaxgp.GeneticProgramming):
        def step(self, problem, key, state, tally):
            return super().step(problem, rng.fold(key, salt), state, tally)

        def create_selector(self, key, fitness, **inputs):
            return super().create_selector(key, fitness + offset, **inputs)

    return Subclass


def digest_method(method, **settings):
    cell = jaxgp.circuit_cell(110, method, gates=2, max_size=16, population=8, elites=1, **settings)
    return cell.describe()["method"]["digest"]


def test_digest_of_a_subclass_ignores_inherited_code(monkeypatch):
    expected, step = digest_method(make_subclass()), jaxgp.GeneticProgramming.step

    def step_with_other_kernels(self, problem, key, state, tally):
        return step(self, problem, rng.Key(key.low ^ 0, key.high), state, tally)

    monkeypatch.setattr(jaxgp.GeneticProgramming, "step", step_with_other_kernels)
    assert digest_method(make_subclass()) == expected


def test_digest_of_a_subclass_covers_overrides_and_operators():
    digests = [
        digest_method(make_subclass()),
        digest_method(make_subclass(salt=6)),
        digest_method(make_subclass(offset=1)),
        digest_method(make_subclass(), mutation=lambda key, space, genome: genome),
        digest_method(make_subclass(), mutation=lambda key, space, genome: genome + 0),
    ]
    assert len(set(digests)) == len(digests)
