"""Parsing of the integer ranges in lists such as "0,3-5"."""

import re

_RANGE = re.compile(r"([0-9]{1,9})(?:(?:-|\.\.)([0-9]{1,9}))?")


def parse_range(token: str) -> range:
    """Parse "3", "3-5" or "3..5", which include both ends.

    Returns:
        The range, which is empty if `token` is malformed or its ends are in descending order.
    """
    match = _RANGE.fullmatch(token)
    if match is None:
        return range(0)
    return range(int(match[1]), int(match[2] or match[1]) + 1)
