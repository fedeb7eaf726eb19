"""A formula on the host: its values in float64, and its text as infix, Python and LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgp.base.errors import InputError, require
from jaxgp.io.output_files import validate_output_suffix
from jaxgp.io.sexpr import parse_expression
from jaxgp.io.text_file import write_text
from jaxgp.regression.symbols import (
    choose_symbols,
    choose_unused_name,
    format_latex_name,
    format_sympy_symbol,
    is_word,
)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: np.where(b == 0, 1.0, np.divide(a, b)),
    "sin": np.sin,
    "cos": np.cos,
    "exp": np.exp,
    "log": lambda a: np.log(np.abs(a) + (a == 0)),
    "sqrt": lambda a: np.sqrt(np.abs(a)),
}
SUM, PRODUCT, ATOM = range(3)
# The symbol and the precedence of each binary function.
_OPERATORS = {"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT)}
_ARITIES = {name: 2 if name in _OPERATORS else 1 for name in FUNCTIONS}
SUFFIXES = (".txt", ".py", ".tex")
_PROTECTION_LEGEND = {
    "protected_div(": "protected_div(a, b) is a / b, or 1 if b is 0.",
    "protected_log(": "protected_log(a) is log(abs(a)), or 0 if a is 0.",
}
# SymPy's form repeats the last argument; one above this length is bound to a name instead.
_MAX_REPEATED_LENGTH = 200
VARIABLE = re.compile(r"x(0|[1-9][0-9]*)")
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
# Python's parser rejects more than 200 nested parentheses.
_MAX_NESTING = 50
_PYTHON_TEMPLATE = '''"""A formula found by jaxgp. It takes numbers or NumPy arrays."""

import numpy as np
from numpy import cos, exp, sin, sqrt


def protected_div(a, b):
    return np.where(b == 0, 1.0, np.divide(a, b))


def protected_log(a):
    return np.log(abs(a) + (a == 0))


@np.errstate(all="ignore")
def formula({variables}):
'''


class Term(NamedTuple):
    """A formatted expression, and the precedence of its outermost operator."""

    text: str
    precedence: int = ATOM

    def parenthesise_text(self, precedence: int, brackets: str = "({})") -> str:
        """Return `text`, in `brackets` if its precedence is lower than `precedence`."""
        return self.text if self.precedence >= precedence else brackets.format(self.text)


@dataclass(frozen=True)
class Formula:
    """A formula that can be evaluated in float64 and exported.

    `text` is parsed on first use, which raises `InputError` if it is invalid.

    Attributes:
        text: An S-expression of functions, numbers and the variables x0, x1, ...
        variables: The names of x0, x1, ... By default, they keep those names.
        target: The name of the formula's value.
        protected: Whether infix and LaTeX mark protected operations. False suits a formula that
            never divides by 0, nor takes the logarithm of 0, on the rows of its data.
    """

    text: str
    variables: Sequence[str] = ()
    target: str = "y"
    protected: bool = True

    def __call__(self, *columns: ArrayLike) -> np.ndarray:
        """Evaluate the formula.

        Args:
            *columns: A number or an array for each of x0, x1, ...

        Returns:
            The float64 values, in the broadcast shape of `columns`.

        Raises:
            InputError: If the number of columns does not match the variables.
        """
        return self.evaluate(columns)[0]

    @np.errstate(all="ignore")
    def evaluate(self, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the formula, and report where protection applied.

        Args:
            columns: A sequence with a number or an array for each of x0, x1, ...

        Returns:
            The float64 values, and a mask of those that involved a division by 0 or a logarithm
            of 0.

        Raises:
            InputError: If the number of columns does not match the variables.
        """
        require(
            len(columns) == len(self.names)
            or (len(columns) > len(self.names) and not self.variables),
            f"the formula takes {len(self.names)} columns, one per variable, not {len(columns)}",
        )
        arrays = np.broadcast_arrays(*(np.asarray(column, float) for column in columns))
        is_protected = np.zeros(arrays[0].shape, bool)

        def apply_function(name: str, *arguments: Any) -> Any:
            if name in ("div", "log"):
                is_protected[...] |= arguments[-1] == 0
            return FUNCTIONS[name](*arguments)

        values: Any = self._fold_tree(arrays.__getitem__, np.float64, apply_function)
        return values + np.zeros(is_protected.shape), is_protected

    def infix(self) -> str:
        """Return an expression that `sympy.sympify` reads, such as `mass * (speed + 2.5)`.

        A protected operation is a `Piecewise`. Without any, the expression is also Python, unless
        it has a name that SymPy reserves, which is written as in `Symbol('E')`.

        Returns:
            The expression, in terms of `symbols`.
        """
        symbols = [format_sympy_symbol(symbol) for symbol in self.symbols]
        return self._format_infix(symbols, _format_piecewise if self.protected else None)

    def format_for_reading(self) -> list[str]:
        """Format the formula for display, with protected operations as function calls.

        Returns:
            The equation, followed by its legend if it needs one.
        """
        expression = self._format_infix(self.symbols, _format_call if self.protected else None)
        target = self.target
        legend = self.format_legend()
        if not is_word(target):
            target = choose_unused_name("y", self.symbols)
            legend.insert(0, f"{target} is column {self.target!r}.")
        legend += [text for call, text in _PROTECTION_LEGEND.items() if call in expression]
        equation = f"{target} = {expression}"
        return [equation, " ".join(legend)] if legend else [equation]

    def format_s_expression(self) -> str:
        """Format the formula as an S-expression in the columns' names.

        Returns:
            `text`, with x0, x1, ... replaced by `symbols`.
        """
        return VARIABLE.sub(lambda match: self.symbols[int(match[1])], self.text)

    def python(self) -> str:
        """Format the formula as a Python module that needs only NumPy.

        Returns:
            Source code that defines the function `formula`, which is always protected.
        """
        variables = ", ".join(self.symbols)
        lines = [f"# {self.target!r} from {', '.join(map(repr, self.names))}"]
        lines.append(f"[{variables}] = np.array(np.broadcast_arrays({variables}), float)")

        def limit_nesting(term: Term) -> Term:
            depths = np.cumsum([(x == "(") - (x == ")") for x in term.text])
            if depths.max() < _MAX_NESTING and len(term.text) < 40 * _MAX_NESTING:
                return term
            lines.append(f"part{len(lines)} = {term.text}")
            return Term(f"part{len(lines) - 1}")

        value = self._format_infix(self.symbols, _format_call, limit_nesting)
        if not self._used_indices:
            value = f"np.full_like({self.symbols[0]}, {value})"
        lines.append(f"return {value}")
        body = "".join(f"    {line}\n" for line in lines)
        return _PYTHON_TEMPLATE.format(variables=variables) + body

    def latex(self) -> str:
        """Format the formula as LaTeX that needs no package.

        Returns:
            An equation for math mode, in the columns' names.
        """
        brackets = r"\left({}\right)"

        def apply_function(name: str, a: Term, b: Term | None = None) -> Term:
            star = "^{*}" if self.protected else ""
            if b is None:
                if name == "sqrt":
                    return Term(rf"\sqrt{{\left|{a.text}\right|}}")
                if name == "log":
                    return Term(rf"\ln{star}\left|{a.text}\right|")
                return Term(f"\\{name}{brackets.format(a.text)}")
            if name == "div":
                fraction = rf"\frac{{{a.text}}}{{{b.text}}}"
                return Term(rf"\left[{fraction}\right]{star}" if star else fraction)
            if name == "mul":
                parts = (
                    a.parenthesise_text(PRODUCT, brackets),
                    b.parenthesise_text(PRODUCT, brackets),
                )
                return Term(r" \cdot ".join(parts), PRODUCT)
            is_bare = name == "add" and not b.text.startswith("-")
            right = b.text if is_bare else b.parenthesise_text(PRODUCT, brackets)
            return Term(f"{a.text} {'+' if name == 'add' else '-'} {right}", SUM)

        def convert_number(text: str) -> Term:
            digits, _, exponent = repr(float(text)).removesuffix(".0").partition("e")
            typeset = rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits
            return Term(typeset, SUM if digits[0] == "-" else PRODUCT)

        names = self._latex_names
        value = self._fold_tree(
            lambda k: Term(format_latex_name(names[k])), convert_number, apply_function
        )
        return f"{format_latex_name(names[-1])} = {value.text}"

    def format_legend(self) -> list[str]:
        """Describe the variables of `infix` whose column names are not valid symbols.

        Returns:
            A sentence for each such variable, which names its column.
        """
        return [
            f"{self.symbols[k]} is column {self.names[k]!r}."
            for k in self._used_indices
            if self.symbols[k] != self.names[k]
        ]

    def save(self, path: Path | str) -> None:
        """Write the formula to a file.

        Args:
            path: The file. Its suffix selects infix (.txt), Python (.py) or LaTeX (.tex).

        Raises:
            InputError: If the suffix is not one of these.
        """
        suffix = validate_output_suffix(path, SUFFIXES)
        if suffix == ".py":
            text = self.python()
        elif suffix == ".tex":
            text = f"\\[ {self.latex()} \\]\n"
            for name, column in zip(self._latex_names, (*self.names, self.target), strict=True):
                if name != column:
                    text += f"% {format_latex_name(name)} is column {column!r}.\n"
            if "^{*}" in text:
                text += "% A star marks protection: a quotient by 0 is 1, and ln 0 is 0.\n"
        else:
            text = "\n# ".join([self.infix(), *self.format_legend()]) + "\n"
        write_text(Path(path), text)

    @cached_property
    def names(self) -> Sequence[str]:
        """The name of each input: `variables`, or else x0, x1, ..."""
        return self.variables or [f"x{k}" for k in range(max(self._used_indices, default=0) + 1)]

    @cached_property
    def symbols(self) -> list[str]:
        """An identifier for each input: its name if that is valid, or else x0, x1, ..."""
        return choose_symbols(self.names)

    @cached_property
    def _latex_names(self) -> list[str]:
        """The names of the inputs, then of the target, with a symbol for a numeric name."""
        pairs = zip(self.names, self.symbols, strict=True)
        names = [name if is_word(name) else symbol for name, symbol in pairs]
        return [*names, self.target if is_word(self.target) else choose_unused_name("y", names)]

    @cached_property
    def _used_indices(self) -> list[int]:
        """The indices of the variables that occur in `text`."""
        return sorted({int(token[1:]) for token in self._postfix if VARIABLE.fullmatch(token)})

    @cached_property
    def _postfix(self) -> list[str]:
        reversed_tokens, pending = [], [parse_expression(self.text)]
        while pending:
            node = pending.pop()
            name, *arguments = [node] if isinstance(node, str) else node or [""]
            if not isinstance(name, str) or not (
                name in FUNCTIONS or VARIABLE.fullmatch(name) or NUMBER.fullmatch(name)
            ):
                raise InputError(f"{name!r:.30} is not a variable, number or function")
            arity = _ARITIES.get(name, 0)
            require(
                len(arguments) == arity, f"{name} takes {arity} arguments, not {len(arguments)}"
            )
            reversed_tokens.append(name)
            pending += arguments
        return reversed_tokens[::-1]

    def _fold_tree[Value](
        self,
        convert_variable: Callable[[int], Value],
        convert_number: Callable[[str], Value],
        apply_function: Callable[..., Value],
    ) -> Value:
        stack: list[Value] = []
        for token in self._postfix:
            if token in FUNCTIONS:
                arity = _ARITIES[token]
                stack[-arity:] = [apply_function(token, *stack[-arity:])]
            elif token[0] == "x":
                stack.append(convert_variable(int(token[1:])))
            else:
                stack.append(convert_number(token))
        return stack[0]

    def _format_infix(
        self,
        symbols: Sequence[str],
        format_protected: Callable[..., str] | None,
        rewrite: Callable[[Term], Term] = lambda term: term,
    ) -> str:
        """Format as infix, using `format_protected` for div and log and `rewrite` on each call."""

        def apply_function(name: str, a: Term, b: Term | None = None) -> Term:
            if b is None:
                if name == "log" and format_protected:
                    return Term(format_protected(name, a))
                argument = f"abs({a.text})" if name in ("sqrt", "log") else a.text
                return Term(f"{name}({argument})")
            is_nonzero_constant = NUMBER.fullmatch(b.text) and float(b.text)
            if name == "div" and format_protected and not is_nonzero_constant:
                return Term(format_protected(name, a, b))
            sign, precedence = _OPERATORS[name]
            text = f"{a.parenthesise_text(precedence)} {sign} {b.parenthesise_text(precedence + 1)}"
            return Term(text, precedence)

        def convert_number(text: str) -> Term:
            return Term(repr(float(text)), SUM if text[0] == "-" else ATOM)

        return self._fold_tree(
            lambda k: Term(symbols[k]), convert_number, lambda *x: rewrite(apply_function(*x))
        ).text


def _format_call(name: str, *arguments: Term) -> str:
    return f"protected_{name}({', '.join(argument.text for argument in arguments)})"


def _format_piecewise(name: str, *arguments: Term) -> str:
    """Write a protected div or log in SymPy's syntax."""
    tested = arguments[-1]
    if tested.text in ("0.0", "-0.0"):
        # SymPy evaluates every branch, and raises an error for a division by a literal 0.0.
        return "0.0" if name == "log" else "1.0"
    if len(tested.text) > _MAX_REPEATED_LENGTH:
        parameters = ["_a", "_b"][: len(arguments)]
        body = _format_piecewise(name, *map(Term, parameters))
        values = ", ".join(argument.text for argument in arguments)
        return f"Lambda(({', '.join(parameters)},), {body})({values})"
    if name == "log":
        return f"Piecewise((0, Eq({tested.text}, 0)), (log(abs({tested.text})), True))"
    quotient = f"{arguments[0].parenthesise_text(PRODUCT)} / {tested.parenthesise_text(ATOM)}"
    return f"Piecewise((1, Eq({tested.text}, 0)), ({quotient}, True))"
