"""A reference implementation of graph climbing on Python lists, with the same random words.

A circuit is its outputs and its nodes, each a gate index followed by its argument signals.
"""

from jaxgp.circuits.graph.subcircuits import build_subcircuit_table


def find_fanin_cone(inputs, nodes, roots):
    """Return the gates in the fanin cone of `roots`, in ascending order."""
    cone = set(roots)
    for signal in reversed(range(inputs, inputs + len(nodes))):
        if signal in cone:
            cone.update(nodes[signal - inputs][1:])
    return sorted(signal for signal in cone if signal >= inputs)


def mutate_wire(space, words, outputs, nodes, wrong_outputs):
    def draw_integer(bound, word_index):
        return words[word_index] * bound >> 32

    def draw_bernoulli(rate, word_index):
        return words[word_index] < rate * 2**32

    def draw_other_signal(excluded, word_index):
        bound = inputs if draw_bernoulli(1 / 4, word_index) else sink
        choices = [signal for signal in range(bound) if signal not in excluded] or [bound - 1]
        return choices[draw_integer(len(choices), word_index + 1)]

    inputs, gates = space.logic.inputs, space.logic.gates
    outputs = list(outputs)
    nodes_by_name = {signal: list(node) for signal, node in enumerate(nodes, inputs)}
    output = wrong_outputs[draw_integer(len(wrong_outputs), 0)]
    cone = find_fanin_cone(inputs, nodes, [outputs[output]])
    if at_output := not cone or draw_bernoulli(1 / 4, 1):
        sink, reader, slot = inputs + len(nodes), outputs, output
    else:
        sink = cone[draw_integer(len(cone), 2)]
        reader, slot = nodes_by_name[sink], 1 + draw_integer(len(nodes_by_name[sink]) - 1, 3)
    old = reader[slot]
    a = draw_other_signal({old}, 4)
    b = draw_other_signal({old, a}, 6)

    subcircuits = build_subcircuit_table(gates)
    order = list(nodes_by_name)
    total_weight = int(subcircuits.total_weights[min(3, space.max_gates - len(nodes))])
    if total_weight and not draw_bernoulli(1 / 16 if at_output else 3 / 4, 10):
        subcircuit = next(
            k
            for k, end in enumerate(subcircuits.cumulative_weights)
            if draw_integer(total_weight, 11) < end
        )
        names = [None, old, a, b]
        for gate, *fanins in subcircuits.nodes[
            subcircuit, : subcircuits.sizes[subcircuit]
        ].tolist():
            names.append(f"new {len(names)}")
            nodes_by_name[names[-1]] = [gate, *(names[k] for k in fanins[: gates[gate].arity])]
        order[sink - inputs : sink - inputs] = names[4:]
        reader[slot] = names[-1]
    elif old in nodes_by_name and draw_bernoulli(1 / 4, 8):
        reader[slot] = nodes_by_name[old][1 + draw_integer(len(nodes_by_name[old]) - 1, 9)]
    else:
        reader[slot] = a

    live = set(outputs)
    for name in reversed(order):
        live.update(nodes_by_name[name][1:] if name in live else ())
    order = [name for name in order if name in live]
    indices = {name: k for k, name in enumerate([*range(inputs), *order])}
    nodes = [
        (nodes_by_name[name][0], *(indices[x] for x in nodes_by_name[name][1:])) for name in order
    ]
    return [indices[name] for name in outputs], nodes


def run_reference_climber(space, initial, words_by_step, find_failures, reweigh_every):
    """Yield each evaluated circuit until solved. `find_failures` returns (output, row) pairs."""
    parent, parent_failures = initial, find_failures(initial)
    weights = {}
    steps_since_reweigh = 0
    yield initial
    for words in words_by_step:
        if not parent_failures:
            return
        child = mutate_wire(
            space, words, *parent, sorted({output for output, _ in parent_failures})
        )
        child_failures = find_failures(child)
        yield child
        child_cost, parent_cost = (
            sum(weights.get(case, 1) for case in x) for x in (child_failures, parent_failures)
        )
        if (child_cost, len(child[1])) <= (parent_cost, len(parent[1])):
            parent, parent_failures = child, child_failures
        steps_since_reweigh += 1
        if steps_since_reweigh >= reweigh_every * (space.logic.inputs + len(parent[1])):
            steps_since_reweigh = 0
            weights |= {case: weights.get(case, 1) + 1 for case in parent_failures}
            if max(weights.values(), default=1) >= 128:
                weights = {case: (weight + 1) // 2 for case, weight in weights.items()}
