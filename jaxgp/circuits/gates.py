"""Gates and gate sets."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, permutations, product
from operator import and_, or_

from jaxgp.base.errors import require
from jaxgp.base.suggestions import format_suggestion
from jaxgp.circuits.post_classes import find_missing_property
from jaxgp.circuits.truth_table import TruthTable, Words, convert_words_to_int

MAX_ARITY = 3


@dataclass(frozen=True)
class Gate:
    """A Boolean function of one to three arguments.

    Attributes:
        name: The name used in S-expressions.
        arity: The number of arguments.
        table: The truth table. Bit r is the output when argument i equals bit i of r.
    """

    name: str
    arity: int
    table: int

    def __post_init__(self) -> None:
        require(
            1 <= self.arity <= MAX_ARITY and 0 <= self.table < 1 << (1 << self.arity),
            f"gate {self.name!r}: a gate has 1 to {MAX_ARITY} arguments and 2^arguments table bits",
        )

    @cached_property
    def on_rows(self) -> frozenset[int]:
        """The rows of the truth table on which the output is 1."""
        return frozenset(row for row in range(1 << self.arity) if self.table >> row & 1)

    @cached_property
    def cubes(self) -> tuple[str, ...]:
        """A minimum sum-of-products cover. Each cube has `0`, `1` or `-` for every argument."""
        cubes = ("".join(cube) for cube in product("10-", repeat=self.arity))
        implicants = {cube: rows for cube in cubes if (rows := expand_cube(cube)) <= self.on_rows}
        primes = [
            cube
            for cube, rows in implicants.items()
            if not any(rows < other for other in implicants.values())
        ]
        covers = (cover for size in range(len(primes) + 1) for cover in combinations(primes, size))
        return next(c for c in covers if set().union(*map(expand_cube, c)) == self.on_rows)

    @cached_property
    def symmetries(self) -> tuple[tuple[int, ...], ...]:
        """The permutations of the arguments that preserve the function."""
        orders = permutations(range(self.arity))
        return tuple(x for x in orders if permute_row_bits(self.on_rows, x) == self.on_rows)

    def depends_on(self, argument: int) -> bool:
        """Check whether an argument can affect the output.

        Args:
            argument: The index of the argument.

        Returns:
            False if the gate ignores that argument.
        """
        return any(cube[argument] != "-" for cube in self.cubes)

    def apply_bitwise(self, *arguments: Words) -> Words:
        """Evaluate the gate bitwise.

        Args:
            *arguments: One packed column for each argument.

        Returns:
            The packed output column.
        """
        zeros = arguments[0] ^ arguments[0]
        products = []
        for cube in self.cubes:
            pairs = zip(cube, arguments, strict=True)
            literals = [value if sign == "1" else ~value for sign, value in pairs if sign != "-"]
            products.append(reduce(and_, literals or [~zeros]))
        return reduce(or_, products or [zeros])


def permute_row_bits(rows: Iterable[int], order: Sequence[int]) -> set[int]:
    """Permute the bits of each index in `rows`, so that bit `order[i]` becomes bit i."""
    return {sum((row >> old & 1) << new for new, old in enumerate(order)) for row in rows}


def expand_cube(cube: str) -> set[int]:
    """Return the indices of the rows that `cube`, a string of `0`, `1` and `-`, covers."""
    return {
        row
        for row in range(1 << len(cube))
        if all(sign in ("-", str(row >> i & 1)) for i, sign in enumerate(cube))
    }


# Indexed by truth table.
TWO_INPUT_NAMES = (
    *("false", "nor", "nimply", "not-second", "cnimply", "not-first", "xor", "nand"),
    *("and", "xnor", "first", "cimply", "second", "imply", "or", "true"),
)
GATES = {
    **{name: Gate(name, 2, table) for table, name in enumerate(TWO_INPUT_NAMES)},
    "not": Gate("not", 1, 0b01),
    "if": Gate("if", 3, 0b11011000),
    "maj": Gate("maj", 3, 0b11101000),
}
ALIASES = {"majority": "maj", "ite": "if", "equiv": "xnor", "implies": "imply"}
LANG_NAMES = ("and", "or", "nand", "nor")
LANG_GATES = tuple(GATES[name] for name in LANG_NAMES)
ALL_GATES = LANG_GATES + tuple(
    GATES[name] for name in ("xor", "xnor", "imply", "nimply", "cimply", "cnimply")
)


def parse_gates(gates: str | Sequence[str | Gate]) -> tuple[Gate, ...]:
    """Parse a gate set.

    Args:
        gates: A string such as `and,or,not`, `all` or `mine=0110`, or a sequence of such strings
            and `Gate` objects. A custom gate's truth table has row 0 last.

    Returns:
        The gates in the given order, without duplicates.

    Raises:
        InputError: If a name is unknown, a definition is invalid, two different gates have the same
            name, or the set is empty.
    """
    by_name: dict[str, Gate] = {}
    for item in [gates] if isinstance(gates, str) else gates:
        for gate in [item] if isinstance(item, Gate) else _parse_gate_list(item):
            require(
                by_name.setdefault(gate.name, gate) == gate,
                f"gate set: two different gates are named {gate.name!r}",
            )
    require(by_name, "gate set: name at least one gate, such as and,or,not")
    return tuple(by_name.values())


def _parse_gate_list(text: str) -> list[Gate]:
    gates: list[Gate] = []
    for word in re.findall(r"[^\s,;]+", re.sub(r"\s*=\s*", "=", text.lower())):
        name = ALIASES.get(word, word)
        if name == "all":
            gates.extend(ALL_GATES)
        elif "=" in name:
            gates.append(_parse_custom_gate(*name.split("=", 1)))
        else:
            hint = format_suggestion(name, [*GATES, "all"])
            require(name in GATES, f"gate set: no gate is named {name!r}; {hint}")
            gates.append(GATES[name])
    return gates


def _parse_custom_gate(name: str, bits: str) -> Gate:
    require(
        re.fullmatch(r"[a-z][a-z0-9_-]*", name) and not re.fullmatch(r"[xg]\d+", name),
        f"gate set: {name!r} cannot name a gate; start with a letter, continue with letters, "
        "digits, - or _, and avoid signal names such as x0 and g0",
    )
    require(
        re.fullmatch(r"[01]{2}|[01]{4}|[01]{8}", bits),
        f"gate set: the table of {name!r} must be 2, 4 or 8 binary digits, with row 0 last",
    )
    gate = Gate(name, len(bits).bit_length() - 1, int(bits, 2))
    require(
        GATES.get(name, gate) == gate,
        f"gate set: {name!r} is a built-in gate with another table; choose another name",
    )
    return gate


def format_gates(gates: Sequence[Gate]) -> str:
    """Format `gates` as the string that `parse_gates` accepts."""
    return ",".join(
        gate.name if gate in GATES.values() else f"{gate.name}={gate.table:0{1 << gate.arity}b}"
        for gate in gates
    )


def why_inexpressible(gates: Sequence[Gate], table: TruthTable) -> str | None:
    """Explain why no constant-free circuit of `gates` can implement `table`.

    Args:
        gates: The gate set.
        table: The target.

    Returns:
        The reason, which is always a proof, or None if none was found. If `table` has don't-cares,
        None does not prove that a circuit exists.
    """
    functions = [(gate.arity, gate.table) for gate in gates]
    for name, on, care in zip(table.output_names, table.on, table.care, strict=True):
        reason = find_missing_property(
            functions, table.inputs, convert_words_to_int(on), convert_words_to_int(care & ~on)
        )
        if reason:
            return (
                f"the gates {format_gates(gates)} cannot express output {name!r} of {table.name}: "
                f"every circuit of them {reason}, unlike that output; add a gate such as nand"
            )
    return None
