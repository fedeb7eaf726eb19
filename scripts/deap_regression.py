"""Koza's GP for symbolic regression in DEAP, with jaxgp's default rules for benchmarks.

The trees, their generator, the tournaments and the generational step are DEAP's. The rule for
leaves, the crossover points and the limits follow Koza, where DEAP's built-in ones differ.
"""

import random
from collections.abc import Callable

import numpy as np
from deap import algorithms, base, creator, gp, tools

creator.create("Error", base.Fitness, weights=(-1.0,))


class Formula(gp.PrimitiveTree):
    def __init__(self, nodes: list) -> None:
        super().__init__(nodes)
        self.fitness = creator.Error()
        self.solved = False

    def clone_tree(self) -> "Formula":
        """Return a shallow copy with the same `fitness` and `solved`, faster than `deepcopy`."""
        copy = Formula(self)
        copy.fitness.wvalues = self.fitness.wvalues
        copy.solved = self.solved
        return copy


def protected_div(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a / b`, or 1 where `b` is 0."""
    quotient = a / b
    quotient[b == 0] = 1
    return quotient


def protected_log(a: np.ndarray) -> np.ndarray:
    """Return the logarithm of `abs(a)`, or 0 where `a` is 0."""
    return np.log(np.abs(a) + (a == 0))


BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": protected_div}
UNARY = {"sin": np.sin, "cos": np.cos, "exp": np.exp, "log": protected_log}


def build_primitive_set(variable_count: int) -> gp.PrimitiveSet:
    """Return a primitive set of `BINARY`, `UNARY` and `variable_count` inputs named x0, x1, ..."""
    primitives = gp.PrimitiveSet("formula", variable_count, prefix="x")
    for name, function in (BINARY | UNARY).items():
        primitives.addPrimitive(function, 2 if name in BINARY else 1, name)
    return primitives


def generate_ramped_tree(primitives: gp.PrimitiveSet) -> Formula:
    """Generate a tree like `genHalfAndHalf` for depths 2 to 6, but allow leaves at depth 1."""
    uses_grow = random.random() < 0.5

    def is_leaf(height: int, depth: int) -> bool:
        return depth == height or (
            uses_grow and depth > 0 and random.random() < primitives.terminalRatio
        )

    return Formula(gp.generate(primitives, 2, 6, is_leaf))


def choose_subtree(tree: Formula) -> slice:
    """Return the slice of a random subtree of `tree`, rooted at a function 90% of the time."""
    if len(tree) == 1:
        return slice(0, 1)
    is_internal = random.random() < 0.9
    while True:
        point = random.randrange(len(tree))
        if bool(tree[point].arity) == is_internal:
            return tree.searchSubtree(point)


def cross_trees(first: Formula, second: Formula) -> list[Formula]:
    """Swap random subtrees of `first` and `second`, and return the 2 children.

    A child over 512 nodes or depth 17 is replaced by its own parent, whereas DEAP's `staticLimit`
    would choose either parent.
    """
    selections = [(first, choose_subtree(first)), (second, choose_subtree(second))]
    children = []
    for (tree, tree_slice), (donor, donor_slice) in (selections, selections[::-1]):
        child = Formula(tree[: tree_slice.start] + donor[donor_slice] + tree[tree_slice.stop :])
        is_within_limits = len(child) <= 18 or (len(child) <= 512 and child.height <= 17)
        children.append(child if is_within_limits else tree)
    return children


def create_scorer(inputs: np.ndarray, targets: np.ndarray, tolerance: float) -> Callable:
    """Return a function that sets a tree's `fitness` (RMSE on `inputs`, `targets`) and `solved`."""
    columns = {f"x{index}": column for index, column in enumerate(inputs)}

    def score_tree(tree: Formula) -> None:
        stack: list[np.ndarray] = []
        for node in reversed(tree):
            if node.arity == 2:
                stack.append(BINARY[node.name](stack.pop(), stack.pop()))
            else:
                stack.append(UNARY[node.name](stack.pop()) if node.arity else columns[node.name])
        residuals = stack[0] - targets
        error = (residuals @ residuals / len(residuals)) ** 0.5
        tree.fitness.values = (error if error < np.inf else np.inf,)
        tree.solved = bool(error <= tolerance and np.abs(residuals).max() <= tolerance)

    return score_tree


@np.errstate(all="ignore")
def run_search(
    inputs: np.ndarray, targets: np.ndarray, tolerance: float, population: int, generations: int
) -> dict:
    """Run GP once on `inputs` and `targets`, and return `solved`, `generations` and `errors`."""
    primitives = build_primitive_set(len(inputs))
    score_tree = create_scorer(inputs, targets, tolerance)
    toolbox = base.Toolbox()
    toolbox.register("clone", Formula.clone_tree)
    toolbox.register("mate", cross_trees)
    trees = [generate_ramped_tree(primitives) for _ in range(population)]
    min_error = np.inf
    for generation in range(generations + 1):
        if generation:
            parents = tools.selTournament(trees, population, tournsize=7)
            trees = algorithms.varAnd(parents, toolbox, cxpb=0.9, mutpb=0.0)
        for tree in trees:
            if not tree.fitness.valid:
                score_tree(tree)
        min_error = min(min_error, *(-tree.fitness.wvalues[0] for tree in trees))
        if solved := any(tree.solved for tree in trees):
            break
    return {"solved": solved, "generations": generation, "errors": float(min_error)}
