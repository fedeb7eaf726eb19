"""A reference circuit evaluator on Python integers, in which bit r is row r."""

from functools import cache

from jaxgp.io.sexpr import parse_expression


@cache
def make_input_column(inputs, index):
    return int(("1" * (1 << index) + "0" * (1 << index)) * (1 << inputs - index - 1), 2)


def evaluate_nodes(logic, expression):
    """Return the output column of every node of a parsed S-expression, in postfix order."""
    if isinstance(expression, str):
        return [make_input_column(logic.inputs, int(expression[1:]))]
    gate = next(gate for gate in logic.gates if gate.name == expression[0])
    arguments, output = [evaluate_nodes(logic, x) for x in expression[1:]], 0
    for row in range(1 << gate.arity):
        if gate.table >> row & 1:
            matches = (1 << (1 << logic.inputs)) - 1
            for index, argument in enumerate(arguments):
                matches &= argument[-1] if row >> index & 1 else ~argument[-1]
            output |= matches
    return [column for argument in arguments for column in argument] + [output]


def count_wrong_rows(logic, text, on, care=-1):
    return ((evaluate_nodes(logic, parse_expression(text))[-1] ^ on) & care).bit_count()
