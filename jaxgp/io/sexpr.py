"""Parses and formats S-expressions of any depth, without recursion."""

import re

from jaxgp.base.errors import InputError, require

type Expression = "str | list[Expression]"

TOKEN = re.compile(r";[^\n]*|[()]|[^\s();]+")
_CALL = re.compile(r"(?<![^\s(),])([^\s(),;]+)\s*\(")
_VECTOR_OR_COMMA = re.compile(r"\[[^()]*?\]|,")


def convert_calls(text: str) -> str:
    """Rewrite `text` as an S-expression if it has DEAP's form, such as `add(x, 1)`."""
    if not _CALL.match(text.lstrip()):
        return text

    def replace_match(match: re.Match) -> str:
        return " " if match[0] == "," else "".join(match[0].split())

    return _CALL.sub(r"(\1 ", _VECTOR_OR_COMMA.sub(replace_match, text))


def parse_expression(text: str) -> Expression:
    """Parse the single expression in `text` into a lower-case atom or nested lists of atoms.

    A semicolon starts a comment. Error messages give the line and column.
    """
    roots: list[Expression] = []
    open_lists = [(roots, 0)]
    for match in TOKEN.finditer(text):
        token = match.group()
        current = open_lists[-1][0]
        if token.startswith(";"):
            continue
        if token == ")":
            if current is roots:
                raise InputError(f"{_format_location(text, match.start())}: unmatched ')'")
            open_lists.pop()
        elif current is roots and roots:
            raise InputError(
                f"{_format_location(text, match.start())}: text after the end of the expression"
            )
        elif token == "(":
            nested: list[Expression] = []
            current.append(nested)
            open_lists.append((nested, match.start()))
        else:
            current.append(token.lower())
    if len(open_lists) > 1:
        raise InputError(f"{_format_location(text, open_lists[-1][1])}: this '(' is never closed")
    require(roots, "the text contains no expression")
    return roots[0]


def format_expression(expression: Expression) -> str:
    """Serialise `expression`. This is the inverse of `parse_expression`."""
    tokens = []
    pending = [expression]
    while pending:
        if isinstance(item := pending.pop(), str):
            tokens.append(item)
        else:
            pending += [")", *reversed(item), "("]
    return " ".join(tokens).replace("( ", "(").replace(" )", ")")


def _format_location(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"
