"""Reference interpreters for tree, ADF and state-machine ants, for use with `reference_world`."""

from jaxgp.io.sexpr import parse_expression
from tests.ants.reference_world import LEFT, MOVE, RIGHT, LinearAnt

ACTIONS = {"right": RIGHT, "left": LEFT, "move": MOVE}


class TreeAnt:
    def __init__(self, main, adf=None):
        self.main, self.adf = main, adf

    def generate_actions(self, food_ahead):
        def execute_node(node):
            if node == "adf":
                yield from execute_node(self.adf)
            elif isinstance(node, str):
                yield ACTIONS[node]
            elif node[0] == "if-food-ahead":
                yield from execute_node(node[1] if food_ahead() else node[2])
            else:
                for argument in node[1:]:
                    yield from execute_node(argument)

        while True:
            yield from execute_node(self.main)


class MachineAnt:
    def __init__(self, states):
        self.states = states

    def generate_actions(self, food_ahead):
        state = self.states[0]
        while True:
            action, next_state = state[:2] if food_ahead() else state[2:]
            state = self.states[int(next_state)]
            yield ACTIONS[action]


def make_reference_ant(text, **linear_settings):
    if "(" not in text and text not in ACTIONS:
        return LinearAnt([int(word, 16) for word in text.split()], **linear_settings)
    program = parse_expression(text)
    if program[0] == "machine":
        return MachineAnt(program[1:])
    return TreeAnt(program[2], program[1]) if program[0] == "with-adf" else TreeAnt(program)
