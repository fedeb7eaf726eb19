"""The docstring of each public function and class lists its parameters and its result."""

import inspect
import re

import pytest

from scripts.mkdocs_hooks import iter_public_members

MODULES = ["jaxgp", "jaxgp.rng", "jaxgp.trees", "jaxgp.circuits", "jaxgp.ants"]
MODULES += ["jaxgp.regression", "jaxgp.stats"]


def list_omissions(member):
    """Return the parameters and sections that the docstring of `member` lacks."""
    docstring = inspect.getdoc(member) or ""
    if inspect.isclass(member):
        return [] if docstring else ["summary"]
    signature = inspect.signature(inspect.unwrap(member))
    pattern = r"^    \**{}:"
    omissions = [
        x for x in signature.parameters if not re.search(pattern.format(x), docstring, re.M)
    ]
    has_result = signature.return_annotation not in (None, "None")
    if has_result and not re.search("^(Returns|Yields):", docstring, re.M):
        omissions.append("Returns")
    return omissions


@pytest.mark.parametrize("module_name", MODULES)
def test_public_docstrings_are_complete(module_name):
    omissions = {name: list_omissions(x) for name, x in iter_public_members(module_name)}
    assert omissions
    assert not {name: missing for name, missing in omissions.items() if missing}
