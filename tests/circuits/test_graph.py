from itertools import product

import jax
import numpy as np
import pytest

from jaxgp import rng
from jaxgp.circuits import Logic, Netlist, TruthTable, parse_gates
from jaxgp.circuits.goal_splitting.goals import derive_forced_goal, derive_preferred_goal
from jaxgp.circuits.graph.space import GraphSpace, GraphTask
from jaxgp.circuits.truth_table import make_input_columns, pack_rows, unpack_rows

LOGIC = Logic(6, parse_gates("nand,nimply,not,if,maj,false,odd=10010110"))
SPACE = GraphSpace(LOGIC, outputs=3, max_gates=30)


@pytest.fixture(scope="module")
def genomes():
    return np.asarray(jax.jit(jax.vmap(SPACE.draw))(rng.split(rng.key(1), 40)))


def count_live_gates(genome):
    live, nodes = set(genome[:3].tolist()), genome[3:].reshape(-1, 4).tolist()
    for signal, (_, *arguments) in reversed(list(enumerate(nodes, LOGIC.inputs))):
        if signal in live:
            live.update(arguments)
    return sum(signal >= LOGIC.inputs for signal in live)


def test_scores_and_sizes_match_the_reference(genomes):
    on, care = np.random.default_rng(0).random((2, 3, 64)) < 0.6
    table = TruthTable.from_rows("random", on, care)
    (problem,) = GraphTask(table, LOGIC, SPACE).problems()
    errors, sizes = jax.jit(jax.vmap(lambda x: (problem.score(x).errors, SPACE.size(x))))(genomes)
    for genome, actual, size in zip(genomes, errors.tolist(), sizes.tolist(), strict=True):
        values = Netlist.from_texts(SPACE.to_text(genome), LOGIC.gates, 6).simulate()
        assert actual == np.bitwise_count((values ^ table.on) & table.care).sum()
        assert size == count_live_gates(genome)


def test_is_valid_rejects_out_of_range_genes(genomes):
    is_valid = jax.jit(SPACE.is_valid)
    assert all(is_valid(genome) for genome in [*genomes, np.zeros_like(genomes[0])])
    # Invalid: an out-of-range output, an unknown gate, a self-loop, a third argument of nand.
    for index, value in [(0, 36), (3, 7), (4, 6), (6, 1)]:
        invalid = np.zeros_like(genomes[0])
        invalid[index] = value
        assert not is_valid(invalid)


def compute_reference_goals(gate, earlier, goal_value, is_in_mask):
    """Return the values forced on the next argument, and those forced or preferred."""
    outputs = {0: set(), 1: set()}
    for bits in product((0, 1), repeat=gate.arity):
        if bits[: len(earlier)] == earlier:
            case = sum(bit << slot for slot, bit in enumerate(bits))
            outputs[bits[len(earlier)]].add(gate.table >> case & 1)
    forced = {1 - value for value in outputs if goal_value not in outputs[value]}
    satisfying = {value for value in outputs if outputs[value] == {goal_value}}
    if forced or not is_in_mask or len(satisfying) == 2:
        return forced, forced
    return forced, satisfying or {goal_value}


def test_argument_goals_match_the_reference():
    # Inputs 0 and 1 are the earlier arguments. Inputs 2 to 4 are the goal's value, its care set
    # and the row mask.
    values = make_input_columns(6)
    bits = unpack_rows(values, 64)
    goal = pack_rows(np.stack([~bits[2] & bits[3], bits[2] & bits[3]]))

    @jax.jit
    def derive_goals(node, slot):
        arguments = (LOGIC, values, goal, node, slot)
        return derive_forced_goal(*arguments), derive_preferred_goal(*arguments, values[4])

    for gate_index, gate in enumerate(LOGIC.gates):
        for slot in range(gate.arity):
            actual = unpack_rows(np.stack(derive_goals(np.int32([gate_index, 0, 1, 0]), slot)), 64)
            for row, (*earlier, goal_value, is_care_row, is_in_mask, _) in enumerate(
                bits.T.tolist()
            ):
                expected = compute_reference_goals(
                    gate, tuple(earlier[:slot]), goal_value, is_in_mask
                )
                required = tuple(set(np.flatnonzero(sides).tolist()) for sides in actual[..., row])
                assert required == (expected if is_care_row else (set(), set()))
