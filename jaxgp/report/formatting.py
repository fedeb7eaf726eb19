"""Formatting of numbers and user-supplied strings, shared by all output formats."""

import re
from typing import Any

# Control characters, bidirectional overrides, and code points that are invalid in UTF-8 or XML.
_UNPRINTABLE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class Count(int):
    """An integer that is displayed with thousands separators, and written to CSV without them."""

    def __str__(self) -> str:
        return f"{int(self):,}"


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character in `text`, except newline, with its Python escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def truncate_middle(text: str, max_length: int) -> str:
    """Replace the middle of `text` with "..." if it is longer than `max_length` characters."""
    if len(text) <= max_length:
        return text
    tail_length = (max_length - 3) // 2
    return f"{text[: max_length - 3 - tail_length]}...{text[-tail_length:]}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which is pluralised unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: list[str], noun: str) -> str:
    """Join up to three `names` with commas, or else return their count followed by `noun`."""
    return ", ".join(names) if len(names) <= 3 else format_count(len(names), noun)


def format_value(value: Any) -> str:
    """Return `value` as a printable string, which is empty for None."""
    return "" if value is None else escape_unprintable(str(value))
