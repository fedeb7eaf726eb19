"""The search methods that `method` and `--method` can name.

Each domain has a `MethodRegistry` of these entries and of its own. The constructor of a method and
the defaults in `--help` both come from its entry.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from jaxgp.base.errors import require
from jaxgp.core.method import Method
from jaxgp.core.settings import Settings
from jaxgp.methods.cgp.method import CartesianGP
from jaxgp.methods.cgp.tree_problems import NODES, TreeCartesianGP
from jaxgp.methods.gp.generational import GeneticProgramming
from jaxgp.methods.hill_climbing import HillClimbing
from jaxgp.methods.random_search import RandomSearch


@dataclass(frozen=True)
class MethodSpec[M: Method]:
    """An entry of a registry of methods.

    Attributes:
        method_class: The method's dataclass, whose fields are its settings.
        summary: The method's description in `--help`.
        defaults: Values that replace the defaults of the class.
    """

    method_class: type[M]
    summary: str
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def with_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which `defaults` are added to the existing ones."""
        return replace(self, defaults={**self.defaults, **defaults})

    def construct_instance(self, settings: Settings) -> M:
        """Build the method, consuming the `settings` that are its fields."""
        return settings.construct_instance(self.method_class, **self.defaults)


# The entries by name. The first is the default method.
type MethodRegistry = dict[str, MethodSpec[Any]]

RANDOM_SEARCH = MethodSpec(RandomSearch, "random generate and test.")
HILL_CLIMBING = MethodSpec(HillClimbing, "Lang's hill climber.")
GP = MethodSpec(GeneticProgramming, "Koza's generational GP.")
TOURNAMENT_GP = GP.with_defaults(population=500, generations=50, selection="tournament")
CGP = MethodSpec(CartesianGP, "Cartesian GP: one parent graph and its mutants.")
TREE_CGP = MethodSpec(TreeCartesianGP, CGP.summary, {"nodes": NODES})


def construct_method(method: Any, registry: MethodRegistry, settings: Settings) -> Method:
    """Build a method from its name in `registry` or from its class, or return an instance as is.

    The class `GeneticProgramming` gets the defaults of the entry "gp", if there is one.
    """
    if method is GeneticProgramming and "gp" in registry:
        method = "gp"
    if isinstance(method, str):
        return registry[method].construct_instance(settings)
    if isinstance(method, type) and issubclass(method, Method):
        return settings.construct_instance(method)
    require(isinstance(method, Method), f"{method!r} is not a subclass of jaxgp.Method")
    return method
