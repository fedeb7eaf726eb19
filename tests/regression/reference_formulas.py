"""Reference evaluators for each format of a formula, written row by row from the documentation."""

import math
import operator
import runpy

import numpy as np

from jaxgp.io.sexpr import parse_expression


def protected_div(a, b):
    return 1.0 if b == 0 else a / b


def protected_log(a):
    return 0.0 if a == 0 else math.log(abs(a))


def exp_or_infinity(a):
    return math.inf if a > 709.78 else math.exp(a)


COMMON_FUNCTIONS = {"sin": math.sin, "cos": math.cos, "exp": exp_or_infinity}
PREFIX_FUNCTIONS = COMMON_FUNCTIONS | {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}
PREFIX_FUNCTIONS |= {
    "div": protected_div,
    "log": protected_log,
    "sqrt": lambda a: math.sqrt(abs(a)),
}
INFIX_FUNCTIONS = COMMON_FUNCTIONS | {"log": math.log, "sqrt": math.sqrt}
INFIX_FUNCTIONS |= {"protected_div": protected_div, "protected_log": protected_log}


def bind_variables(inputs, names=None):
    names = names or [f"x{k}" for k in range(len(inputs))]
    return [dict(zip(names, row, strict=True)) for row in inputs.T.tolist()]


def evaluate_s_expression(text, inputs):
    def evaluate_node(node, row):
        if isinstance(node, str):
            return row[node] if node in row else float(node)
        return PREFIX_FUNCTIONS[node[0]](*(evaluate_node(argument, row) for argument in node[1:]))

    tree = parse_expression(text)
    return np.array([evaluate_node(tree, row) for row in bind_variables(inputs)])


def evaluate_infix(text, inputs, names=None):
    code = compile(text, "infix", "eval")
    return np.array([eval(code, INFIX_FUNCTIONS | row) for row in bind_variables(inputs, names)])


def evaluate_equation(formula, inputs):
    expression = formula.format_for_reading()[0].partition(" = ")[2]
    return evaluate_infix(expression, inputs, formula.symbols)


def evaluate_python_export(path, inputs):
    return runpy.run_path(str(path))["formula"](*inputs)


def compute_rmse(values, targets):
    return math.sqrt(np.mean((values - targets) ** 2))
