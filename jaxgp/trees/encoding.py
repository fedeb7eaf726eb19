"""Encodes the texts of a whole population at once, with array operations."""

from itertools import repeat
from typing import Any

import numpy as np

from jaxgp.trees.language import CONSTANT, PAD, Language, Tree
from jaxgp.trees.serialisation import index_symbols

# Token codes. A leaf's code is its symbol, and `_OPEN` is added to a function's.
_UNKNOWN, _OPEN, _CLOSE = PAD, 1 << 8, 1 << 9


def encode_trees(
    language: Language, texts: list[str], width: int, constant_type: Any = None
) -> Any | None:
    """Encode `texts` as padded postfix trees: the fast path for texts with scalar constants.

    Args:
        language: The trees' language.
        texts: S-expressions, or DEAP's printed trees.
        width: The length to which each tree is padded.
        constant_type: The shape and dtype of the language's constants, if it has any.

    Returns:
        The trees, or None if any text needs the general parser to read it or to report an error.
    """
    token_lists = [_split_tokens(text.lower()) for text in texts]
    tokens = [token for token_list in token_lists for token in token_list]
    lookup = _index_tokens(language).get
    codes = np.fromiter(map(lookup, tokens, repeat(_UNKNOWN)), np.int16, len(tokens))
    constant_indices = np.flatnonzero(codes == _UNKNOWN)
    constants = _parse_constants([tokens[index] for index in constant_indices], constant_type)
    if constants is None or not all(token_lists):
        return None
    if len(constants):
        codes[constant_indices] = language.names.index(CONSTANT)
    last_indices = np.cumsum([len(token_list) for token_list in token_lists]) - 1
    postfix = _convert_to_postfix(language, codes, last_indices)
    if postfix is None or postfix[1].max() > width:
        return None

    flat_symbols, sizes = postfix
    tree_offsets = np.arange(len(texts)) * width - (np.cumsum(sizes) - sizes)
    offsets = np.repeat(tree_offsets, sizes) + np.arange(len(flat_symbols))
    symbols = np.zeros((len(texts), width), np.uint8)
    symbols.put(offsets, flat_symbols)
    if constant_type is None:
        return symbols
    values = np.zeros((*symbols.shape, *constant_type.shape), constant_type.dtype)
    values.put(offsets[flat_symbols == language.names.index(CONSTANT)], constants)
    return Tree(symbols, values)


def _split_tokens(text: str) -> list[str]:
    """Split `text` into leaves, `)`, and function names joined to their `(`."""
    if text.lstrip().startswith("("):
        return text.replace("(", " (").replace(")", " ) ").split()
    return text.replace("(", "( ").replace(",", " ").replace(")", " ) ").split()


def _index_tokens(language: Language) -> dict[str, int]:
    codes = {")": _CLOSE}
    for name, symbol in index_symbols(language).items():
        if language.arities[symbol]:
            codes[f"({name}"] = codes[f"{name}("] = _OPEN + symbol
        else:
            codes[name] = symbol
    return codes


def _parse_constants(tokens: list[str], constant_type: Any) -> np.ndarray | None:
    if not tokens:
        return np.zeros(0)
    if constant_type is None or constant_type.shape or constant_type.dtype == bool:
        return None
    parse: Any = float if constant_type.dtype.kind == "f" else int
    try:
        with np.errstate(over="raise"):
            return np.array(list(map(parse, tokens)), constant_type.dtype)
    except (ValueError, ArithmeticError):
        return None


def _convert_to_postfix(
    language: Language, codes: np.ndarray, last_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the postfix symbols and tree sizes for the token `codes`, or None if malformed."""
    is_open, is_close = codes & _OPEN != 0, codes == _CLOSE
    depths = np.cumsum(is_open.astype(np.int8) - is_close, dtype=np.int32)
    if depths.min() < 0 or not np.array_equal(np.flatnonzero(depths == 0), last_indices):
        return None
    # At one depth, parentheses open and close alternately, so a stable sort pairs them.
    indices = np.flatnonzero(is_open | is_close)
    levels = (depths + is_close)[indices].astype(np.min_scalar_type(depths.max()))
    open_indices, close_indices = indices[np.argsort(levels, kind="stable")].reshape(-1, 2).T
    symbols = codes.astype(np.uint8)
    symbols[close_indices] = symbols[open_indices]

    # A function has the correct argument count if it increases the stack height by 1.
    changes = 1 - np.array(language.arities, np.int8).take(symbols)
    changes[open_indices] = 0
    heights = np.cumsum(changes, dtype=np.int32)
    if np.any(heights[close_indices] != heights[open_indices] + 1):
        return None
    return symbols[~is_open], np.diff(np.cumsum(~is_open)[last_indices], prepend=0)
