"""Converts trees to and from S-expressions on the host, singly or in UTF-8 batches."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxgp.base.errors import InputError, require
from jaxgp.base.suggestions import format_suggestion
from jaxgp.core.space import Space
from jaxgp.io.sexpr import Expression, convert_calls, parse_expression
from jaxgp.trees.language import CONSTANT, PAD, Language, Tree, get_symbols

# Genomes are formatted in chunks of this size, which fit in a core's cache.
_CHUNK_BYTES = 1 << 18


def to_text(language: Language, tree: Any) -> str:
    """Format one tree as an S-expression.

    Args:
        language: The symbols of the tree.
        tree: A padded postfix array, or a `Tree`.

    Returns:
        A string such as `(and x0 (nor x1 x2))`.

    Raises:
        InputError: If `tree` is not exactly one valid tree.
    """
    names, arities = language.names, language.arities
    stack: list[str] = []
    symbols = np.asarray(get_symbols(tree), np.uint8).tobytes().rstrip(bytes([PAD]))
    constants = np.asarray(tree.constants) if isinstance(tree, Tree) else None
    for index, symbol in enumerate(symbols):
        if not PAD < symbol < len(names) or (arity := arities[symbol]) > len(stack):
            raise InputError("the array is not one tree")
        if arity:
            stack[-arity:] = [f"({names[symbol]} {' '.join(stack[-arity:])})"]
        elif names[symbol] == CONSTANT and constants is not None:
            stack.append(_format_constant(constants[index]))
        else:
            stack.append(names[symbol])
    require(len(stack) == 1, "the array is not one tree")
    return stack[0]


def _format_constant(constant: Any) -> str:
    """Format a constant as one token, such as `0.25` or `[3,5]`, that parses back exactly."""
    if constant.ndim:
        return f"[{','.join(map(_format_constant, constant))}]"
    # A shortest float32 representation can change value when parsed through a float64.
    round_trips = constant.dtype.kind != "f" or constant.dtype.type(str(constant)) == constant
    return str(constant if round_trips else float(constant)).lower()


def _parse_constant(token: str, constant_type: Any) -> np.ndarray | None:
    """Parse `token` with the shape and dtype of `constant_type`, or return None on failure."""
    parse_number: Any = {"f": float, "b": ["false", "true"].index}.get(
        np.dtype(constant_type.dtype).kind, int
    )
    try:
        with np.errstate(over="raise"):
            numbers = [parse_number(part.strip("[]")) for part in token.split(",")]
            return np.array(numbers, constant_type.dtype).reshape(constant_type.shape)
    except (ValueError, ArithmeticError):
        return None


def from_text(language: Language, text: str, width: int | None = None, constant: Any = None) -> Any:
    """Parse one tree.

    Args:
        language: The symbols of the tree.
        text: An S-expression, or a tree as DEAP prints it.
        width: The padded length. The default is the number of nodes.
        constant: The shape and dtype of the language's constants, if it has any.

    Returns:
        A NumPy array of symbols, or a `Tree` if `constant` is given.

    Raises:
        InputError: If `text` is not a valid tree, or has more than `width` nodes.
    """
    return from_expression(language, parse_expression(convert_calls(text)), width, constant)


def index_symbols(language: Language) -> dict[str, int]:
    """Map each lower-case name to its symbol. DEAP's default names `ARGn` alias the inputs."""
    input_count = getattr(language, "inputs", language.count(0))
    aliases = {f"arg{index}": index + 1 for index in range(input_count)}
    return aliases | {name.lower(): symbol for symbol, name in enumerate(language.names) if symbol}


def compute_stack_heights(language: Language, symbols: np.ndarray) -> np.ndarray:
    """Return the number of stack entries that evaluating each tree needs."""
    changes = 1 - np.array([1, *language.arities[1:]], np.int16)
    width = np.count_nonzero(symbols.reshape(-1, symbols.shape[-1]).any(axis=0))
    return np.cumsum(changes.take(symbols[..., :width]), axis=-1, dtype=np.int16).max(axis=-1)


def from_expression(
    language: Language, root: Expression, width: int | None = None, constant: Any = None
) -> Any:
    """Encode a parsed S-expression. The other parameters are those of `from_text`."""
    symbols_by_name = index_symbols(language)
    pending = [root]
    values = {}
    reversed_symbols: list[int] = []
    while pending:
        node = pending.pop()
        name, *arguments = [node] if isinstance(node, str) else node or [[]]
        if not isinstance(name, str):
            raise InputError("a '(' must be followed by a name")
        if name not in symbols_by_name:
            if constant is None or (value := _parse_constant(name, constant)) is None:
                hint = format_suggestion(
                    name, [x.lower() for x in language.names[1:] if x != CONSTANT]
                )
                if constant is not None:
                    example = np.ones(constant.shape, constant.dtype)
                    hint += f" (a constant is like {_format_constant(example)})"
                raise InputError(f"unknown symbol {name!r}; {hint}")
            values[len(reversed_symbols)] = value
        symbol = symbols_by_name[name if name in symbols_by_name else CONSTANT]
        arity = language.arities[symbol]
        require(len(arguments) == arity, f"{name} takes {arity} arguments, not {len(arguments)}")
        reversed_symbols.append(symbol)
        pending.extend(arguments)
    width = width or len(reversed_symbols)
    require(
        len(reversed_symbols) <= width,
        f"the tree has {len(reversed_symbols)} nodes, more than {width}",
    )
    symbols = np.array(reversed_symbols[::-1] + [PAD] * (width - len(reversed_symbols)), np.uint8)
    if constant is None:
        return symbols
    constants = np.zeros((width, *constant.shape), constant.dtype)
    for reverse_index, value in values.items():
        constants[len(reversed_symbols) - 1 - reverse_index] = value
    return Tree(symbols, constants)


def convert_to_strings(texts: Iterable[Any]) -> list[str]:
    """Convert `texts` to a list of `str`. Raise `InputError` if it is a `str` or is empty."""
    require(not isinstance(texts, str), "from_texts takes a list of texts; use from_text for one")
    strings = [text.decode() if isinstance(text, bytes) else str(text) for text in texts]
    require(strings, "from_texts needs at least one text")
    return strings


def parse_texts(parse_text: Callable[[str], Any], texts: list[str]) -> Any:
    """Stack `parse_text(text)` for all `texts`, and prefix an `InputError` with the text index."""
    genomes = []
    for index, text in enumerate(texts):
        try:
            genomes.append(parse_text(text))
        except InputError as error:
            raise InputError(f"texts[{index}]: {error}") from error
    return jax.tree.map(lambda *leaves: np.stack(leaves), *genomes)


def format_outline(language: Language, tree: Any) -> list[str]:
    """Return one line for each node of `tree`, with arguments indented below their function."""
    lines = []
    pending = [(parse_expression(to_text(language, tree)), 0)]
    while pending:
        node, level = pending.pop()
        name, *arguments = [node] if isinstance(node, str) else node
        lines.append("  " * level + str(name))
        pending.extend((argument, level + 1) for argument in reversed(arguments))
    return lines


def format_in_chunks(space: Space, genomes: np.ndarray, format_chunk: Callable) -> list[bytes]:
    """Format `genomes` with `format_chunk`, or with `space.to_text` where that returns None."""
    texts: list[bytes] = []
    chunk_size = max(1, _CHUNK_BYTES // genomes[0].nbytes)
    for start in range(0, len(genomes), chunk_size):
        chunk = genomes[start : start + chunk_size]
        texts += format_chunk(chunk) or Space.to_texts(space, chunk)
    return texts


def encode_tokens(tokens: Sequence[str]) -> np.ndarray:
    """Encode `tokens` as fixed-length bytes, padded to a multiple of 4 for fast copying."""
    encoded = [token.encode() for token in tokens]
    return np.array(encoded, f"S{-(-max(map(len, encoded)) // 4) * 4}")


def join_tokens(
    token_table: np.ndarray, token_indices: np.ndarray, lengths: np.ndarray
) -> list[bytes]:
    """Concatenate tokens into strings of `lengths` tokens, dropping each string's leading space."""
    characters = token_table.take(token_indices).view(np.uint8)
    characters[(np.cumsum(lengths) - lengths) * token_table.itemsize] = ord("\n")
    return characters.tobytes().translate(None, b"\0").split(b"\n")[1:]


def format_trees(language: Language, trees: np.ndarray) -> list[bytes] | None:
    """Format a batch of `trees` with array operations, or return None if any is malformed.

    In postfix order a function emits only its ")": its name precedes its first leaf. A leaf and the
    functions whose subtrees start at it all leave the stack at the same height, so a stable sort by
    height groups each such chain, from the leaf outwards.
    """
    names, arities = language.names, np.array(language.arities, np.int16)
    is_node = trees != PAD
    sizes, symbols = np.count_nonzero(is_node, axis=1), trees[is_node]
    if not sizes.all() or symbols.max() >= len(names) or (is_node[:, 1:] > is_node[:, :-1]).any():
        return None
    ends, arity = np.cumsum(sizes), arities.take(symbols)
    height_changes = 1 - arity
    height_changes[ends[:-1]] -= 1
    heights = np.cumsum(height_changes, dtype=np.int16)
    if heights.min() < 1 or (heights[ends - 1] != 1).any() or arity[ends - sizes].any():
        return None

    order = np.argsort(heights.astype(np.min_scalar_type(heights.max())), kind="stable")
    sorted_symbols = symbols.take(order)
    starts = np.flatnonzero(sorted_symbols < language.get_first_symbol(1))
    leaves, lengths = order.take(starts), np.diff(starts, append=len(order))
    token_counts = np.ones(len(order), np.intp)
    token_counts[leaves] = lengths
    token_ends = np.cumsum(token_counts)
    token_indices = np.full(token_ends[-1], PAD, np.uint8)
    token_indices[
        np.repeat(token_ends.take(leaves) - 1 + starts, lengths) - np.arange(len(order))
    ] = sorted_symbols
    tokens = [f" ({name}" if n else f" {name}" for name, n in zip(names, arities, strict=True)]
    tokens[PAD] = ")"
    return join_tokens(
        encode_tokens(tokens), token_indices, np.diff(token_ends[ends - 1], prepend=0)
    )
