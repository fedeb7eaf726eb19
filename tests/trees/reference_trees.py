"""Trees as nested tuples, (symbol, *arguments): the reference for the postfix arrays."""

from functools import cache
from itertools import product

import numpy as np

from jaxgp.trees import Language

BINARY = Language.of(["a", "b", "c"], [("f", 2), ("g", 2)])
MIXED = Language.of(["a", "b"], [("if", 3), ("not", 1), ("f", 2), ("g", 2)])


def list_symbols(language, arity):
    return [s for s in range(1, len(language.names)) if language.arities[s] == arity]


def to_postfix(tree):
    return [symbol for argument in tree[1:] for symbol in to_postfix(argument)] + [tree[0]]


def pack_trees(trees, width):
    return np.array([(row := to_postfix(x)) + [0] * (width - len(row)) for x in trees], np.uint8)


def unpack_tree(language, row):
    """Return the tree in a padded row, or None if the row is invalid."""
    stack = []
    for symbol in np.asarray(row, np.uint8).tobytes().rstrip(b"\0"):
        if not 0 < symbol < len(language.names) or language.arities[symbol] > len(stack):
            return None
        start = len(stack) - language.arities[symbol]
        stack[start:] = [(symbol, *stack[start:])]
    return stack[0] if len(stack) == 1 else None


def count_nodes(tree):
    return 1 + sum(map(count_nodes, tree[1:]))


def compute_depth(tree):
    return 1 + max(map(compute_depth, tree[1:]), default=-1)


def list_subtrees(tree):
    """List the subtrees in postfix order of their roots."""
    return [subtree for argument in tree[1:] for subtree in list_subtrees(argument)] + [tree]


def replace_subtree(tree, point, replacement):
    """Return `tree` with the subtree at index `point` replaced by `replacement`."""
    for index, argument in enumerate(tree[1:], 1):
        if point < count_nodes(argument):
            return (
                *tree[:index],
                replace_subtree(argument, point, replacement),
                *tree[index + 1 :],
            )
        point -= count_nodes(argument)
    return replacement


@cache
def enumerate_trees(language, count, count_leaves=False):
    """List all trees with `count` functions, or with `count` nodes if `count_leaves` is true."""
    trees = [(leaf,) for leaf in list_symbols(language, 0)] if count == count_leaves else []
    for symbol, arity in enumerate(language.arities):
        for sizes in product(range(count), repeat=arity) if arity else ():
            if sum(sizes) == count - 1:
                choices = [
                    enumerate_trees(language, subtree_size, count_leaves) for subtree_size in sizes
                ]
                trees += [(symbol, *arguments) for arguments in product(*choices)]
    return trees


def draw_random_tree(language, random, max_size, is_skewed=False):
    """Draw a tree of at most `max_size` nodes. If `is_skewed`, only one argument is large."""
    candidates = [s for s, arity in enumerate(language.arities) if 0 < arity < max_size]
    symbol = random.choice(candidates or list_symbols(language, 0))
    sizes = [1] * language.arities[symbol]
    if sizes:
        weights = [random.random() for _ in sizes]
        weights = [weight == max(weights) for weight in weights] if is_skewed else weights
        for index in random.choices(range(len(sizes)), weights, k=max_size - 1 - len(sizes)):
            sizes[index] += 1
    return (
        symbol,
        *(draw_random_tree(language, random, subtree_size, is_skewed) for subtree_size in sizes),
    )


def draw_random_trees(language, random, count, width, max_depth=None):
    """Draw balanced and skewed trees of all sizes from 1 to `width`."""
    trees = []
    while len(trees) < count:
        max_size = random.choice([1, width, *random.choices(range(1, width + 1), k=6)])
        tree = draw_random_tree(language, random, max_size, is_skewed=random.random() < 0.5)
        if max_depth is None or compute_depth(tree) <= max_depth:
            trees.append(tree)
    return trees
