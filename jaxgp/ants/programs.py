"""Parses an ant program of any representation."""

import re

import numpy as np

from jaxgp.ants.controllers import AntSpace
from jaxgp.ants.linear import MAX_INSTRUCTIONS, LinearSpace, parse_instructions
from jaxgp.ants.machine import MACHINE_KEYWORD, MAX_STATES, MachineSpace
from jaxgp.ants.tree_programs import WITH_ADF, AdfSpace, AntTreeSpace, ant_language, rewrite_nodes
from jaxgp.ants.world import ACTIONS
from jaxgp.base.errors import require
from jaxgp.io.sexpr import Expression, convert_calls, format_expression, parse_expression
from jaxgp.trees.space import MAX_SIZE

COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
# ECJ prints an individual's fitness, and then this label above its tree.
ECJ_HEADING = re.compile(r"\A[^(]*?^[ \t]*tree 0:", re.IGNORECASE | re.MULTILINE)
SEQUENCE = re.compile(r"progn?([0-9]{0,4})")
DEAP_NAMES = {"move-forward": "move", "turn-left": "left", "turn-right": "right"}


def read_program(text: str, registers: int = 4, hyper: bool = False) -> tuple[AntSpace, np.ndarray]:
    """Parse a program and infer its representation.

    Args:
        text: A linear program, a state machine or a tree, in jaxgp's, ECJ's or DEAP's syntax.
        registers: The number of registers, if the program is linear.
        hyper: Whether loads also act, if the program is linear.

    Returns:
        A space that contains the program, and the program's genome.

    Raises:
        InputError: If `text` is not a valid program.
    """
    space: AntSpace
    # Preserve the line numbers for error messages.
    text = ECJ_HEADING.sub(lambda heading: "\n" * heading[0].count("\n"), COMMENT.sub("", text))
    require(text.strip(), "there is no program in it")
    text = convert_calls(text)
    if "(" not in text and _normalise_name(text.strip().lower()) not in ACTIONS:
        width = _choose_capacity(len(parse_instructions(text)), MAX_INSTRUCTIONS)
        space = LinearSpace(width, registers=registers, hyper=hyper)
    elif (head := (tree := parse_expression(text))[:1]) == [MACHINE_KEYWORD]:
        space = MachineSpace(_choose_capacity(text.count("("), MAX_STATES))
    else:
        text = format_expression(rewrite_nodes(tree, _normalise_node))
        max_size = _choose_capacity(len(text.replace("(", " ").replace(")", " ").split()), MAX_SIZE)
        space = AntTreeSpace(ant_language(True), "ramped", max_size=max_size)
        if head == [WITH_ADF]:
            space = AdfSpace(
                AntTreeSpace(ant_language(True, True), "ramped", max_size=max_size), space
            )
    return space, space.from_text(text)


def _normalise_name(name: str) -> str:
    name = name.replace("_", "-")
    return DEAP_NAMES.get(name, name)


def _normalise_node(node: Expression) -> Expression:
    """Convert a primitive's name to jaxgp's, or an n-ary sequence to nested progn2 and progn3."""
    while isinstance(node, list) and len(node) > 1 and isinstance(node[0], str):
        sequence, steps = SEQUENCE.fullmatch(node[0]), node[1:]
        if not sequence or sequence[1] not in ("", str(len(steps))):
            break
        if len(steps) > 3:
            middle = len(steps) // 2
            steps = [["progn", *steps[:middle]], ["progn", *steps[middle:]]]
        if len(steps) > 1:
            return [f"progn{len(steps)}", *steps]
        node = steps[0]
    return _normalise_name(node) if isinstance(node, str) else node


def _choose_capacity(count: int, max_capacity: int) -> int:
    """Round `count` up to a power of two, so that similar lengths share compiled code."""
    return min(max_capacity, max(128, 1 << count.bit_length()))
