import os
import subprocess
import sys
from types import ModuleType

import pytest

from jaxgp.user_code.bytecode import digest_bytecode
from tests.engine.job import ROOT

SOURCE = '''
import functools, logging
from dataclasses import dataclass
import jax, numpy as np

RATE, WEIGHTS, NAMES = 3, np.array([10, 20]), {"a", "b", "c", "d"}
LOG = logging.getLogger("mine")
runs = 100

def double_result(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x) * 2
    return wrapper

@jax.jit
def add_constant(x):
    return x + 11

@double_result
def apply_scale(x, scale=5):
    """Scales."""
    return apply_scale(x - 1) if x else scale * RATE  # recurses

def make_adder(amount):
    return lambda x: x + amount

closure, mapped = make_adder(13), jax.vmap(lambda x: x - 17)

@dataclass(frozen=True)
class Table:
    size: int = 19
    def __post_init__(self):
        object.__setattr__(self, "extra", 23)
    @staticmethod
    def get_constant():
        return 29
    @functools.cached_property
    def cached(self):
        return 31

class Plain:
    def __init__(self, depth):
        self.depth = depth

TABLE, PLAIN = Table(size=37), Plain(41)

def get_unused_value():
    return 43

def apply_operator(x):
    import user_helpers
    LOG.debug("called")
    parts = apply_scale, add_constant, closure, mapped, TABLE, PLAIN, WEIGHTS, NAMES
    return sorted(parts, reverse=x in {"p", "q", "r"}), x.runs, user_helpers.LIMIT

settings = dict(mutation=lambda x: apply_operator(x), runs=47)
'''


def digest_source(source, monkeypatch, limit=1):
    helpers, module = ModuleType("user_helpers"), ModuleType("user_module")
    helpers.LIMIT = limit
    monkeypatch.setitem(sys.modules, "user_helpers", helpers)
    monkeypatch.setitem(sys.modules, "user_module", module)
    exec(source, vars(module))
    digest = digest_bytecode(module.settings["mutation"])
    assert module.TABLE.cached
    assert digest_bytecode(module.settings["mutation"]) == digest
    return digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((number, "99") for number in ("11", "13", "17", "20", "23", "29", "31", "37", "41")),
        ("= 3,", "= 4,"),
        ("* 2", "* 3"),
        ("scale=5", "scale=6"),
        ("x - 1)", "x + 1)"),
        ('"d"', '"e"'),
        ('"r"', '"s"'),
        ("reverse=", "key="),
    ],
)
def test_referenced_code_and_values_change_the_digest(old, new, monkeypatch):
    assert digest_source(SOURCE.replace(old, new), monkeypatch) != digest_source(
        SOURCE, monkeypatch
    )


def test_imported_user_module_changes_the_digest(monkeypatch):
    assert digest_source(SOURCE, monkeypatch, limit=2) != digest_source(SOURCE, monkeypatch)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# recurses", "# calls itself\n\n"),
        ("import jax,", "# A comment.\n\nimport jax,"),
        ('    """Scales."""\n', ""),
        ("runs = 100", "runs = 1000"),
        ("runs=47", "runs=470"),
        ("43", "44"),
    ],
)
def test_comments_and_unreferenced_code_do_not_change_the_digest(old, new, monkeypatch):
    assert old in SOURCE
    assert digest_source(SOURCE.replace(old, new), monkeypatch) == digest_source(
        SOURCE, monkeypatch
    )


@pytest.mark.slow
def test_digest_is_independent_of_the_hash_seed():
    statement = "from jaxgp.user_code.bytecode import *; print(digest_bytecode(apply_operator))"
    command = [sys.executable, "-c", SOURCE + statement]
    digests = {
        subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(digests) == 1
