"""C implementations of XLA's scalar operations.

Where C's behaviour is undefined, they follow XLA's operation semantics: sums wrap, oversized shifts
shift out every bit, x / 0 has every bit set, and x % 0 is x. `INEXACT_EXPRESSIONS` may differ from
XLA in the last bits, so only a kernel that allows rounding can use them. They include division and
square roots, which XLA approximates on a GPU (`div.full.f32`, `sqrt.approx.f32`).
"""

from collections.abc import Callable, Sequence

import numpy as np

from jaxgp.backend.cuda.code_builder import CodeBuilder, UnsupportedOperationError, get_c_type

_COMPARISONS = {
    "eq": "a == b",
    "ne": "a != b",
    "lt": "a < b",
    "le": "a <= b",
    "gt": "a > b",
    "ge": "a >= b",
}
_BITWISE = _COMPARISONS | {
    **{"and": "a & b", "or": "a | b", "xor": "a ^ b"},
    **{"min": "b < a ? b : a", "max": "b > a ? b : a"},
}
# U and S are the unsigned and the signed type of the operands' width, and BITS is that width.
_UNSIGNED = _BITWISE | {
    "not": "~a",
    "add": "(unsigned)a + (unsigned)b",
    "sub": "(unsigned)a - (unsigned)b",
    "mul": "(unsigned)a * (unsigned)b",
    "mulhi": "{BITS} == 32 ? __umulhi(a, b) : (unsigned)a * (unsigned)b >> {BITS} % 32",
    "square": "(unsigned)a * (unsigned)a",
    "neg": "0u - (unsigned)a",
    "sign": "(a > 0) - (a < 0)",
    "div": "b == 0 ? ~0u : a / b",
    "rem": "b == 0 ? a : a % b",
    "shift_left": "({U})b < {BITS} ? (unsigned)a << b : 0u",
    "shift_right_logical": "({U})b < {BITS} ? (unsigned)({U})a >> b : 0u",
    "shift_right_arithmetic": "({S})a >> (({U})b < {BITS} ? b : {BITS} - 1)",
    "population_count": "__popc(({U})a)",
    "clz": "__clz(({U})a) - (32 - {BITS})",
}
_SIGNED = _UNSIGNED | {
    "mulhi": "(long long)a * b >> {BITS}",
    "abs": "a < 0 ? 0u - (unsigned)a : a",
    "div": "b == 0 ? -1 : b == -1 ? (int)(0u - (unsigned)a) : a / b",
    "rem": "b == 0 ? a : b == -1 ? 0 : a % b",
}
_FLOAT = _COMPARISONS | {
    **{"add": "a + b", "sub": "a - b", "mul": "a * b", "square": "a * a"},
    **{"neg": "-a", "abs": "fabsf(a)", "floor": "floorf(a)", "ceil": "ceilf(a)"},
    "is_finite": "a - a == 0",
    "sign": "a > 0 ? 1.f : a < 0 ? -1.f : a",
    "min": "a != a || a < b ? a : b",
    "max": "a != a || a > b ? a : b",
    "round_to_even": "rintf(a)",
    "round_away": "roundf(a)",
}
_MATH_FUNCTIONS = "sqrt exp exp2 expm1 log log1p sin cos tan asin acos atan sinh cosh tanh cbrt erf"
INEXACT_EXPRESSIONS = {name: f"{name}f(a)" for name in _MATH_FUNCTIONS.split()} | {
    **{"div": "a / b", "pow": "powf(a, b)", "atan2": "atan2f(a, b)", "rem": "fmodf(a, b)"},
    **{"rsqrt": "1.f / sqrtf(a)", "logistic": "1.f / (1.f + expf(-a))"},
}
EXPRESSIONS = {"b": _BITWISE | {"not": "!a"}, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT}


def _format_conversion(name: str, source: np.dtype, target: np.dtype) -> str:
    if name == "bitcast_convert_type":
        if (source.kind == "f") != (target.kind == "f"):
            return "__float_as_uint(a)" if source.kind == "f" else "__uint_as_float(a)"
    elif source.kind == "f" and target.kind in "iu":
        low, high = np.iinfo(target).min, np.iinfo(target).max
        return (
            f"a != a ? 0 : a <= {low}.f ? {low} : a >= {high}.f ? {high} : ({get_c_type(target)})a"
        )
    return "a"


def define_scalar_op(
    builder: CodeBuilder, name: str, operand_dtypes: Sequence[np.dtype], result_dtype: np.dtype
) -> Callable[..., str]:
    """Define the JAX primitive `name` in C, and return a function that formats a call to it."""
    dtype = operand_dtypes[0]
    if name in ("convert_element_type", "bitcast_convert_type"):
        expression = _format_conversion(name, dtype, result_dtype)
    elif name in EXPRESSIONS[dtype.kind]:
        bits = 8 * dtype.itemsize
        widths = {"U": get_c_type(f"uint{bits}"), "S": get_c_type(f"int{bits}"), "BITS": bits}
        expression = EXPRESSIONS[dtype.kind][name].format(**widths)
    elif builder.rounding and dtype.kind == "f" and name in INEXACT_EXPRESSIONS:
        expression = INEXACT_EXPRESSIONS[name]
    else:
        raise UnsupportedOperationError(f"it uses {name} on {dtype}")
    # With a function, an operand's expression is emitted once, however often it is used.
    function = builder.define_function(
        result_dtype, operand_dtypes, f"return ({get_c_type(result_dtype)})({expression});"
    )
    return lambda *expressions: f"{function}({', '.join(expressions)})"
