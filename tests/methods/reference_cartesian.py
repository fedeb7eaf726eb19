"""A reference implementation of Cartesian GP on Python lists, using jaxgp's random numbers."""

from dataclasses import dataclass
from functools import cache
from itertools import count

WORD_MASK = 2**32 - 1


def generate_word(key, index):
    x = key[0] + index * 0x9E3779B9 & WORD_MASK
    x = (x ^ x >> 17) * 0xED5AD4BB + key[1] & WORD_MASK
    x = (x ^ x >> 11) * 0xAC4C1B51 & WORD_MASK
    x = (x ^ x >> 15) * 0x31848BAB & WORD_MASK
    return x ^ x >> 14


def draw_bounded_integer(key, bound, index):
    return generate_word(key, index) * bound >> 32


@dataclass(frozen=True)
class GenomeLayout:
    leaf_count: int
    arities: tuple
    node_count: int

    @property
    def genes_per_node(self):
        return 1 + max(self.arities)

    def count_alleles(self, index):
        node, slot = divmod(index, self.genes_per_node)
        if node >= self.node_count:
            return self.leaf_count + self.node_count
        return self.leaf_count + node if slot else len(self.arities)

    def get_outputs(self, genes):
        return genes[self.node_count * self.genes_per_node :]

    def get_gene_indices(self, genes, signal):
        """Return the indices of the function gene and the used argument genes of node `signal`."""
        start = (signal - self.leaf_count) * self.genes_per_node
        return range(start, start + 1 + self.arities[genes[start]])

    def find_active_genes(self, genes):
        active = set(range(self.node_count * self.genes_per_node, len(genes)))
        stack = list(self.get_outputs(genes))
        while stack:
            signal = stack.pop()
            if signal < self.leaf_count:
                continue
            indices = self.get_gene_indices(genes, signal)
            if indices[0] not in active:
                active.update(indices)
                stack += [genes[index] for index in indices[1:]]
        return active

    def count_active_nodes(self, genes):
        active = self.find_active_genes(genes)
        return sum(node * self.genes_per_node in active for node in range(self.node_count))

    def evaluate_outputs(self, genes, get_leaf, apply_function):
        @cache
        def evaluate_signal(signal):
            if signal < self.leaf_count:
                return get_leaf(signal)
            function, *arguments = (genes[index] for index in self.get_gene_indices(genes, signal))
            return apply_function(function, *map(evaluate_signal, arguments))

        return [evaluate_signal(signal) for signal in self.get_outputs(genes)]


def mutate_single_gene(layout, parent, active, key):
    child = list(parent)
    for draw in count():
        index = draw_bounded_integer(key, len(child), 2 * draw)
        child[index] = draw_bounded_integer(key, layout.count_alleles(index), 2 * draw + 1)
        if index in active and child[index] != parent[index]:
            return child


def mutate_at_rate(layout, genes, key, draws, thresholds):
    """Mutate in one pass. A draw skips as many genes as there are `thresholds` above its word."""
    child = list(genes)
    index = 0
    for draw in draws:
        random_word = generate_word(key, 2 * draw)
        gap = next(
            (k for k, threshold in enumerate(thresholds) if random_word >= threshold),
            len(thresholds),
        )
        index += gap
        if index >= len(child):
            return child
        if gap < len(thresholds):
            alternatives = [x for x in range(layout.count_alleles(index)) if x != child[index]]
            if alternatives:
                child[index] = alternatives[
                    draw_bounded_integer(key, len(alternatives), 2 * draw + 1)
                ]
            index += 1


def run_cgp(layout, parent, key, compute_errors, mutation, offspring, budget, thresholds=None):
    """Return the evaluations, the minimum errors, their first genome and the final parent."""
    evaluations = 1
    best, errors = parent, compute_errors(parent)
    child_indices = count()
    while errors and evaluations < budget:
        active = layout.find_active_genes(parent)
        children = []

        def has_active_change(child, parent=parent, active=active):
            return any(child[index] != parent[index] for index in active)

        for _ in range(offspring):
            child_index = next(child_indices)
            draws = count()
            child_key = (
                generate_word(key, 2 * child_index),
                generate_word(key, 2 * child_index + 1),
            )
            if mutation == "single":
                child = mutate_single_gene(layout, parent, active, child_key)
            else:
                previous = child = mutate_at_rate(layout, parent, child_key, draws, thresholds)
            while mutation == "accumulate" and not has_active_change(child):
                previous, child = child, mutate_at_rate(layout, child, child_key, draws, thresholds)
            evaluations += mutation != "skip" or has_active_change(child)
            if mutation == "accumulate" and compute_errors(child) > errors:
                child = previous
            children.append((compute_errors(child), child))
            if not children[-1][0] or evaluations == budget:
                break
        min_errors, best_child = min(children, key=lambda pair: pair[0])
        best = best_child if min_errors < errors else best
        if min_errors <= errors:
            errors, parent = min_errors, best_child
    return evaluations, errors, best, parent
