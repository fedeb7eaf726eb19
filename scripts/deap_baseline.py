"""Run a benchmark workload in DEAP on one core, and print the candidates scored per second.

The implementation is optimised: truth-table rows are packed in one integer, trees are never
deep-copied, and a circuit is evaluated on a stack rather than through `eval`.
"""

import argparse
import operator
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from deap import base, creator, gp, tools

import jaxgp
from jaxgp import rng, trees
from jaxgp.ants.trail import STEPS
from jaxgp.circuits import Logic

creator.create("Errors", base.Fitness, weights=(-1.0,))
creator.create("Tree", gp.PrimitiveTree, fitness=creator.Errors)

GATES = {
    "and": operator.and_,
    "or": operator.or_,
    "nand": lambda a, b: 255 ^ a & b,
    "nor": lambda a, b: 255 ^ (a | b),
}
INPUTS = {"x0": 0xAA, "x1": 0xCC, "x2": 0xF0}


def measure_gp_rate(
    create_population: Callable,
    count_errors: Callable,
    select_trees: Callable,
    generations: int,
    seconds: float,
) -> float:
    """Repeat Koza's GP until a run ends after `seconds`, and return the candidates per second."""
    scored_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < seconds:
        population = create_population()
        for generation in range(generations + 1):
            if generation:
                parents = select_trees(population)
                population = [creator.Tree(parent) for parent in parents]
                for pair in zip(population[::2], population[1::2], strict=True):
                    if random.random() < 0.9:
                        gp.cxOnePointLeafBiased(*pair, termpb=0.1)
                population = [
                    creator.Tree(parent) if child.height > 17 else child
                    for child, parent in zip(population, parents, strict=True)
                ]
            for tree in population:
                tree.fitness.values = (count_errors(tree),)
            scored_count += len(population)
            if not all(tree.fitness.values[0] for tree in population):
                break
    return scored_count / (time.perf_counter() - start_time)


def measure_circuit_rate(seconds: float) -> float:
    """Run Lang's GP on rule 150 for at least `seconds`, and return the candidates per second.

    DEAP cannot sample trees uniformly, so jaxgp generates the initial trees before the timing.
    """
    primitives = gp.PrimitiveSet("circuit", 0)
    language = Logic().language
    for name, gate in GATES.items():
        primitives.addPrimitive(gate, 2, name)
    for name, column in INPUTS.items():
        primitives.addTerminal(column, name)
    drawn_trees = trees.draw(language, rng.split(rng.key(0), 5000), 20).tolist()
    initial_trees = [
        [primitives.mapping[language.names[x]] for x in reversed(tree)] for tree in drawn_trees
    ]

    def count_errors(tree: Any) -> int:
        stack: list[int] = []
        for node in reversed(tree):
            stack.append(
                GATES[node.name](stack.pop(), stack.pop()) if node.arity else INPUTS[node.name]
            )
        return (stack[0] ^ 150).bit_count()

    def select_trees(population: list) -> list:
        weights = [1 / (1 + tree.fitness.values[0]) for tree in population]
        return random.choices(population, weights, k=len(population))

    return measure_gp_rate(
        lambda: list(map(creator.Tree, random.sample(initial_trees, 50))),
        count_errors,
        select_trees,
        24,
        seconds,
    )


class Ant:
    """An ant simulator on a toroidal grid. The ant starts at row 0, column 0, facing east."""

    def __init__(self, trail: Any) -> None:
        self.size = len(trail.parts[0])
        self.max_actions = trail.rules.max_actions
        self.pellets = set(zip(*(x.tolist() for x in trail.parts[0].nonzero()), strict=True))

    def count_errors(self, routine: Callable) -> int:
        self.food = set(self.pellets)
        self.row = self.column = 0
        self.heading = 1
        self.remaining_actions = self.max_actions
        while self.remaining_actions > 0 and self.food:
            routine()
        return len(self.food)

    def get_square_ahead(self) -> tuple[int, int]:
        row_step, column_step = STEPS[self.heading]
        return (self.row + row_step) % self.size, (self.column + column_step) % self.size

    def turn_right(self, quarter_turns: int) -> None:
        self.remaining_actions -= 1
        self.heading = (self.heading + quarter_turns) & 3

    def move_forward(self) -> None:
        if self.remaining_actions > 0:
            self.remaining_actions -= 1
            self.row, self.column = square = self.get_square_ahead()
            self.food.discard(square)

    def branch_on_food(self, then: Callable, otherwise: Callable) -> Callable:
        return lambda: then() if self.get_square_ahead() in self.food else otherwise()


def measure_ant_rate(seconds: float) -> float:
    """Run tree GP on the Santa Fe trail for at least `seconds`; return candidates per second."""
    ant = Ant(jaxgp.load_trail("santa-fe"))
    primitives = gp.PrimitiveSet("ant", 0)
    primitives.addPrimitive(ant.branch_on_food, 2)
    primitives.addPrimitive(lambda a, b: lambda: (a(), b()), 2, "progn2")
    primitives.addPrimitive(lambda a, b, c: lambda: (a(), b(), c()), 3, "progn3")
    for name, action in (
        ("move", ant.move_forward),
        ("right", partial(ant.turn_right, 1)),
        ("left", partial(ant.turn_right, 3)),
    ):
        primitives.addTerminal(action, name)

    def count_errors(tree: Any) -> int:
        stack: list[Callable] = []
        for node in reversed(tree):
            function = primitives.context[node.name]
            stack.append(
                function(*[stack.pop() for _ in range(node.arity)]) if node.arity else function
            )
        return ant.count_errors(stack[0])

    def create_population() -> list:
        return [creator.Tree(gp.genHalfAndHalf(primitives, 2, 6)) for _ in range(500)]

    return measure_gp_rate(
        create_population,
        count_errors,
        partial(tools.selTournament, k=500, tournsize=7),
        50,
        seconds,
    )


WORKLOADS = {"circuits": measure_circuit_rate, "ants": measure_ant_rate}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("seconds", type=float, help="start no further run after this time")
    options = parser.parse_args()
    random.seed(0)
    print(WORKLOADS[options.workload](options.seconds))
