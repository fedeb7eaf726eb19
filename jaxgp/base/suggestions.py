"""Name lookup, with suggestions for misspelled names."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from jaxgp.base.errors import InputError


def format_suggestion(query: str, names: Iterable[str]) -> str:
    """Suggest the closest match to `query` in `names`, or list all names if none is close."""
    names_by_lower_case = {name.lower(): name for name in names}
    matches = get_close_matches(query.lower(), names_by_lower_case, n=1)
    if matches:
        return f"did you mean {names_by_lower_case[matches[0]]!r}?"
    return "choose from " + ", ".join(map(repr, names_by_lower_case.values()))


def find_names(queries: Iterable[str], names: Sequence[str], error_prefix: str) -> list[int]:
    """Return the distinct indices of `queries` in `names`, preferring case-sensitive matches."""
    indices = []
    for query in queries:
        matches = [i for i, name in enumerate(names) if name == query] or [
            i for i, name in enumerate(names) if name.casefold() == query.casefold()
        ]
        if len(matches) != 1:
            raise InputError(f"{error_prefix} {query!r}; {format_suggestion(query, names)}")
        indices.append(matches[0])
    return list(dict.fromkeys(indices))
