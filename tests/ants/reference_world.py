"""An unoptimised ant simulator: the reference for the batched one.

A controller is any object whose `generate_actions(is_food_ahead)` returns an iterator of actions.
The simulator calls it at the start of each part and, if the rules require, after each pellet.
`is_food_ahead()` returns the current sensor value. If the iterator ends, so does the part.
"""

from dataclasses import dataclass, field
from itertools import cycle

RIGHT, LEFT, MOVE = 0, 1, 2
# (row, column) offsets, independent of the library's table so that an error there is detected.
DIRECTIONS = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}


@dataclass
class PartTrace:
    """The steps on one part. `squares` has the start and then the square after each action."""

    squares: list
    actions: list = field(default_factory=list)
    eating_steps: list = field(default_factory=list)  # The indices of the actions that ate.


def simulate_part(part, rules, controller):
    height, width = part.shape
    food = {(int(row), int(column)) for row, column in zip(*part.nonzero(), strict=True)}
    row, column = rules.start or (0, width // 2)
    down, across = DIRECTIONS[rules.heading]

    def get_square_ahead():
        if rules.torus:
            return (row + down) % height, (column + across) % width
        return row + down, column + across

    def is_food_ahead():
        return get_square_ahead() in food

    trace = PartTrace([(row, column)])
    moves = turns = 0
    actions = controller.generate_actions(is_food_ahead)
    while (action := next(actions, None)) is not None:
        if action == MOVE:
            row, column = get_square_ahead()
            moves += 1
        else:
            down, across = (across, -down) if action == RIGHT else (-across, down)
            turns += 1
        if (row, column) in food:
            food.remove((row, column))
            trace.eating_steps.append(len(trace.actions))
            if rules.restart_on_eating:
                actions = controller.generate_actions(is_food_ahead)
        trace.actions.append(action)
        trace.squares.append((row, column))
        is_off_grid = not (0 <= row < height and 0 <= column < width)
        at_limit = moves == rules.max_moves or turns == rules.max_turns
        if is_off_grid or at_limit or moves + turns == rules.max_actions:
            break
    return trace


def simulate_trail(trail, controller):
    """Return a `PartTrace` for each part of `trail`."""
    return [simulate_part(part, trail.rules, controller) for part in trail.parts]


def count_food_by_part(trail, controller):
    return [len(trace.eating_steps) for trace in simulate_trail(trail, controller)]


class SearchingAnt:
    """A controller that moves onto food ahead, and otherwise repeats a pattern such as "RRRRM"."""

    def __init__(self, search):
        self.search = ["RLM".index(letter) for letter in search]

    def generate_actions(self, is_food_ahead):
        search = cycle(self.search)
        while True:
            if is_food_ahead():
                search = cycle(self.search)
                yield MOVE
            else:
                yield next(search)


class LinearAnt:
    """A program of 12-bit words. Its registers persist, so use a new instance per evaluation.

    `executed` has the index of the instruction that performed each action, over all parts.
    """

    def __init__(self, words, registers=4, hyper=False):
        self.words = [int(word) for word in words]
        self.registers = [RIGHT] * registers
        self.hyper = hyper
        self.executed = []

    def generate_actions(self, is_food_ahead):
        consecutive_loads = 0
        for index, word in cycle(enumerate(self.words)):
            first = (word >> 8 & 7) % len(self.registers)
            if word >> 11:
                second = (word >> 5 & 7) % len(self.registers)
                action = self.registers[first if is_food_ahead() else second]
            else:
                action = self.registers[first] = min(word >> 6 & 3, MOVE)
                if not self.hyper:
                    consecutive_loads += 1
                    if consecutive_loads == len(self.words):
                        return
                    continue
            consecutive_loads = 0
            self.executed.append(index)
            yield action
