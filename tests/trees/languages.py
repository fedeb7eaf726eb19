"""User-defined example languages, and reference interpreters for their S-expressions."""

import json

import jax.numpy as jnp
import numpy as np

from jaxgp import rng
from jaxgp.io.sexpr import parse_expression
from jaxgp.trees import Primitives

LAWN_SIZE = 8
HEADINGS = np.array([[0, 1], [-1, 0], [0, -1], [1, 0]], np.int32)

INTEGER_FUNCTIONS = {
    "add": jnp.add,
    "sub": lambda a, b: a - b,
    "mul": jnp.multiply,
    "halve": lambda a: a >> 1,
    "if": lambda test, a, b: jnp.where(test > 0, a, b),
    "one": lambda: 1,
}
INTEGER_LANGUAGE = Primitives(
    INTEGER_FUNCTIONS, inputs=["x", "Y"], constant=lambda key: rng.below(key, 999) - 9
)
REFERENCE_INTEGER_FUNCTIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "halve": lambda a: a // 2,
    "if": lambda test, a, b: np.where(test > 0, a, b),
}


def turn_left(state):
    lawn, position, heading = state
    return (lawn, position, (heading + 1) % 4), 0


def jump_by(state, offset):
    lawn, position, heading = state
    position = (position + offset) % LAWN_SIZE
    return (lawn.at[position[0], position[1]].set(True), position, heading), offset


def mow_ahead(state):
    return jump_by(state, jnp.asarray(HEADINGS)[state[2]])[0], 0


MOWER = Primitives(
    {"v8a": lambda a, b: (a + b) % LAWN_SIZE, "progn": lambda a, b: b},
    actions={"left": turn_left, "mow": mow_ahead, "frog": jump_by},
    constant=lambda key: rng.below(key, LAWN_SIZE, jnp.arange(2)),
)
INITIAL_MOWER_STATE = (np.zeros((LAWN_SIZE, LAWN_SIZE), bool), np.array([4, 4], np.int32), 0)


def evaluate_reference(text, functions, leaves, constant):
    def evaluate_node(node):
        if isinstance(node, str):
            return leaves[node]() if node in leaves else constant(node)
        return functions[node[0]](*map(evaluate_node, node[1:]))

    with np.errstate(all="ignore"):
        return evaluate_node(parse_expression(text))


def evaluate_integer_reference(text, inputs):
    ones = np.ones(len(inputs), np.int32)
    leaves = {"x": lambda: inputs[:, 0], "y": lambda: inputs[:, 1], "one": lambda: ones}
    return evaluate_reference(
        text, REFERENCE_INTEGER_FUNCTIONS, leaves, lambda token: int(token) * ones
    )


def run_mower_reference(text):
    """Return the mown squares, the mower's final position, and the tree's value."""
    path, turns, zero = [np.array([4, 4])], [], np.zeros(2, int)

    def move_mower(offset):
        path.append((path[-1] + offset) % LAWN_SIZE)
        return offset

    functions = {
        "v8a": lambda a, b: (a + b) % LAWN_SIZE,
        "progn": lambda a, b: b,
        "frog": move_mower,
    }
    leaves = {
        "left": lambda: turns.append(1) or zero,
        "mow": lambda: move_mower(HEADINGS[len(turns) % 4]) * 0,
    }
    value = evaluate_reference(text, functions, leaves, lambda token: np.array(json.loads(token)))
    return {tuple(x) for x in path[1:]}, path[-1], value
