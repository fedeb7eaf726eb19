"""Tests of evaluating and formatting a `Formula`."""

import ast
import builtins
import random
import runpy

import numpy as np
import pytest
import sympy

from jaxgp import InputError
from jaxgp.regression.formula import Formula
from tests.regression.reference_formulas import (
    evaluate_equation,
    evaluate_infix,
    evaluate_python_export,
    evaluate_s_expression,
)

INPUTS = np.array([[0, 1, -2, 0.5, 3], [0, 0, 1.5, -1, 3]])
UNSAFE_NAMES = ["a\nimport os", '"""); 1/0 #', r"\input{x} 50% $_^&", "größe"]


def generate_expression(generator, depth):
    if not depth or generator.random() < 0.2:
        return generator.choice(["x0", "x1", "x0", "0.0", "-1.5", "2.5e-07"])
    name = generator.choice(["add", "sub", "mul", "div"] * 2 + ["sin", "cos", "log", "sqrt"])
    arity = 2 if name in ("add", "sub", "mul", "div") else 1
    return f"({name} {' '.join(generate_expression(generator, depth - 1) for _ in range(arity))})"


def test_every_format_evaluates_to_the_same_values(tmp_path):
    generator = random.Random(0)
    unprotected_count = 0
    for _ in range(150):
        formula = Formula(generate_expression(generator, 4), ["a", "b"])
        values, is_protected = formula.evaluate(INPUTS)
        formula.save(tmp_path / "f.py")
        assert evaluate_s_expression(formula.text, INPUTS) == pytest.approx(values)
        assert evaluate_equation(formula, INPUTS) == pytest.approx(values)
        assert evaluate_python_export(tmp_path / "f.py", INPUTS) == pytest.approx(values)
        plain = Formula(formula.text, protected=False).infix()
        assert evaluate_infix(plain, INPUTS[:, ~is_protected]) == pytest.approx(
            values[~is_protected]
        )
        unprotected_count += not is_protected.any()
    assert 30 < unprotected_count < 120


def test_protected_functions_return_defined_values():
    assert Formula("(div x0 x1)")(*INPUTS).tolist() == [1, 1, -2 / 1.5, -0.5, 1]
    assert Formula("(log x0)")([0, -np.e]).tolist() == [0, 1]
    assert Formula("(sqrt x0)")(-4) == 2
    assert Formula("(exp x0)")(1000) == np.inf


def test_infix_and_latex_match_expected_strings():
    text = "(sub (mul -2.0 (add x0 1e-05)) (sub (div x1 (exp x0)) (log x1)))"
    assert Formula(text).format_for_reading()[0] == (
        "y = (-2.0) * (x0 + 1e-05) - (protected_div(x1, exp(x0)) - protected_log(x1))"
    )
    plain = Formula(text, ["t", "wind gap"], "F1", protected=False)
    assert plain.infix() == "(-2.0) * (t + 1e-05) - (x1 / exp(t) - log(abs(x1)))"
    assert plain.format_legend() == ["x1 is column 'wind gap'."]
    assert plain.latex() == (
        r"F_{1} = \left(-2\right) \cdot \left(t + 1 \cdot 10^{-5}\right) - \left("
        r"\frac{\textrm{wind gap}}{\exp\left(t\right)} - \ln\left|\textrm{wind gap}\right|\right)"
    )
    assert Formula("(div x0 x1)").latex() == r"y = \left[\frac{x_{0}}{x_{1}}\right]^{*}"


def test_python_export_supports_deep_nesting(tmp_path):
    formula = Formula("(sin (add x1 " * 600 + "x0" + "))" * 600)
    formula.save(tmp_path / "deep.py")
    assert evaluate_python_export(tmp_path / "deep.py", INPUTS) == pytest.approx(formula(*INPUTS))


@pytest.mark.parametrize("name", UNSAFE_NAMES)
def test_column_names_cannot_inject_code(name, tmp_path):
    formula = Formula("(add x0 x1)", [name, "b"], name)
    expected_ast = ast.dump(ast.parse(Formula(formula.text, formula.symbols).python()))
    assert ast.dump(ast.parse(formula.python())) == expected_ast
    formula.save(tmp_path / "f.txt")
    assert evaluate_infix((tmp_path / "f.txt").read_text("utf-8"), INPUTS, formula.symbols)[-1] == 6
    assert "\n" not in formula.latex()


def test_latex_escapes_names():
    escaped = r"\textrm{\textbackslash{}input\{x\} 50\% \$\_\textasciicircum{}\&}"
    assert Formula("x0", [UNSAFE_NAMES[2]]).latex() == f"y = {escaped}"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Formula("(tan x0)")(1), "'tan' is not a variable, number or function"),
        (lambda: Formula("(add x0)")(1), "add takes 2 arguments, not 1"),
        (lambda: Formula("x0", ["a", "b"])(np.ones((5, 2))), "2 columns, one per variable"),
        (lambda: Formula("x0").save("f.v"), "must be one of .txt"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()


def evaluate_with_sympy(text, symbols, inputs):
    expression = sympy.sympify(text)
    rows = (dict(zip(map(sympy.Symbol, symbols), row, strict=True)) for row in inputs.T.tolist())
    return [float(expression.subs(row)) for row in rows]


def test_sympy_parses_the_text_export(tmp_path):
    generator = random.Random(1)
    for _ in range(60):
        formula = Formula(generate_expression(generator, 3), ["E", "wind gap"])
        formula.save(tmp_path / "f.txt")
        values = evaluate_with_sympy((tmp_path / "f.txt").read_text(), ["E", "x1"], INPUTS)
        assert values == pytest.approx(formula(*INPUTS), abs=1e-9), formula.text


@pytest.mark.slow
def test_export_length_is_linear_in_protected_operation_depth():
    formula = Formula("(div x0 (add x1 " * 5 + "x0" + "))" * 5)
    assert "Lambda" in formula.infix()
    values = evaluate_with_sympy(formula.infix(), formula.symbols, INPUTS)
    assert values == pytest.approx(formula(*INPUTS))
    assert len(Formula("(log " * 30 + "x0" + ")" * 30).infix()) < 4000


def test_column_names_do_not_resolve_to_sympy_builtins():
    for name in [*sympy.__all__, *vars(builtins), "lambda"]:
        formula = Formula("x0", [name])
        assert sympy.sympify(formula.infix()) == sympy.Symbol(formula.symbols[0])


def test_every_format_uses_the_column_names():
    formula = Formula("(div x0 x1)", ["x1", "x2"], "ratio", protected=False)
    assert formula.infix() == "x1 / x2"
    assert formula.format_for_reading() == ["ratio = x1 / x2"]
    assert formula.format_s_expression() == "(div x1 x2)"
    assert formula.latex() == r"\textrm{ratio} = \frac{x_{1}}{x_{2}}"
    assert "def formula(x1, x2):" in formula.python()


@pytest.mark.parametrize(
    "names", [["a b", "x0"], ["np", "lambda"], ["sin", "part2"], ["\ufb01", "fi"], ["abs", "float"]]
)
def test_invalid_names_get_distinct_symbols(names, tmp_path):
    formula = Formula("(sub (sin x0) (sqrt x1))", names)
    formula.save(tmp_path / "f.py")
    arguments = dict(zip(formula.symbols, INPUTS, strict=True))
    exported = runpy.run_path(str(tmp_path / "f.py"))["formula"]
    assert exported(**arguments) == pytest.approx(formula(*INPUTS))


def test_unnamed_columns_are_typeset_as_symbols(tmp_path):
    formula = Formula("(mul x0 x1)", ["1", "2"], "3")
    formula.save(tmp_path / "f.tex")
    equation, *legend = (tmp_path / "f.tex").read_text().splitlines()
    assert equation == r"\[ y = x_{0} \cdot x_{1} \]"
    assert legend == ["% x_{0} is column '1'.", "% x_{1} is column '2'.", "% y is column '3'."]
    assert formula.format_for_reading()[0] == "y = x0 * x1"
