"""Adapts the manual's Markdown for MkDocs, and lists the public API for mkdocstrings."""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

_MEMBERS = re.compile(r"<!-- members: (.*) -->")
# Python-Markdown rejects the tokens after a code fence's language, which test_docs.py parses.
_FENCE_WORDS = re.compile(r"^(```\w+) .*$", re.MULTILINE)


def iter_public_members(module_name: str) -> Iterator[tuple[str, Any]]:
    """Yield (name, object) for each callable in the `__all__` of the module `module_name`."""
    module = importlib.import_module(module_name)
    for name in module.__all__:
        if callable(member := getattr(module, name)):
            yield name, member


def format_directives(match: re.Match) -> str:
    lines = []
    for module_name in match[1].split():
        lines.append(f"## `{module_name}`")
        for name, member in iter_public_members(module_name):
            definition = inspect.unwrap(member)
            lines.append(
                f"::: {definition.__module__}.{definition.__qualname__}\n"
                f"    options: {{heading: {module_name}.{name}, toc_label: {name}, "
                "heading_level: 3}"
            )
    return "\n\n".join(lines)


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _MEMBERS.sub(format_directives, _FENCE_WORDS.sub(r"\1", markdown))
