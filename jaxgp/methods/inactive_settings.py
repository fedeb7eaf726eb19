"""Detection of the settings of a cell that have no effect, given its other settings."""

from collections.abc import Mapping
from typing import Any

from jaxgp.core.domain import Domain


def find_inactive_settings(
    domain: Domain,
    method_name: str,
    method: Mapping[str, Any],
    space: Mapping[str, Any],
    budget: int,
) -> dict[str, str]:
    """Return the reason why each inactive setting of a cell has no effect, by setting name.

    Args:
        domain: The cell's domain, which adds the rules of its own methods.
        method_name: The method's name, or the name of its class.
        method: The method's fields, from the object or from a stored experiment.
        space: The space's fields, likewise.
        budget: The budget of one output's search.
    """
    reasons = {}
    if space.get("initialisation") == "ramped":
        reasons["gates"] = "it needs initialisation uniform"
    if space.get("initialisation") == "uniform":
        reasons["initial_depth"] = "it needs initialisation ramped"
    if method_name in ("rgat", "RandomSearch"):
        reason = f"{method_name} draws trees and varies none"
        reasons |= dict.fromkeys(("max_depth", "inner_rate"), reason)
    if method_name == "cgp":
        tree_settings = ("initialisation", "gates", "initial_depth", "inner_rate")
        reasons |= dict.fromkeys(tree_settings, "cgp draws and varies graphs")
    # A user's method may have a setting of the same name.
    reasons = {name: reason for name, reason in reasons.items() if name not in method}
    if method_name == "cgp" and method["mutation"] == "single":
        reasons["mutation_rate"] = (
            "single has no rate; choose the mutation normal, skip or accumulate"
        )
    if method_name in ("gp", "GeneticProgramming"):
        reasons |= find_inactive_gp_settings(method, budget)
    return reasons | domain.find_inactive_settings(method_name, method, space, budget)


def find_inactive_gp_settings(method: Mapping[str, Any], budget: int) -> dict[str, str]:
    """Return the reason why each inactive `GeneticProgramming` field has no effect, by name."""
    reasons = {}
    # A stored experiment may predate a field.
    generation_size = method.get("scored_a_generation") or method["population"]
    if budget != generation_size * (method["generations"] + 1):
        reasons["generations"] = "the budget overrides it; give one of the two"
    if method["selection"] not in ("tournament", "double-tournament"):
        reasons["tournament_size"] = "it needs selection tournament or double-tournament"
    if method["selection"] != "double-tournament":
        reasons["parsimony_size"] = "it needs selection double-tournament"
    if method["selection"] == "nsga2":
        reasons["elites"] = "nsga2 keeps the best of parents and children"
    for name in ("down_sample", "cases_sampled", "scored_a_generation"):
        if method.get(name) is None:
            reasons[name] = "all cases are used"
    for operator in ("crossover", "mutation"):
        if not method[f"{operator}_rate"]:
            reasons[operator] = f"{operator}_rate is 0"
    if "crossover" in reasons and ("mutation" in reasons or method["mutation"] == "point"):
        reasons["inner_rate"] = "no operator chooses a subtree"
    return reasons
