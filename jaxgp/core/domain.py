"""The interface between a class of problems and the rest of jaxgp, and the list of domains.

A domain is one package and one entry of `DOMAIN_PACKAGES`. Two of its modules are loaded by name:

- `domain.py` defines `DOMAIN`, an instance of `Domain`.
- `commands.py` defines `COMMANDS`, a list of click commands. Importing it must not import JAX, so
  that `jaxgp --help` is instant. A command named `sample` becomes a part of `jaxgp sample`.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jaxgp.base.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from jaxgp.core.method import Method
    from jaxgp.core.problem import Task
    from jaxgp.core.settings import Settings

# Each key is the "domain" entry of a task's `describe()`.
DOMAIN_PACKAGES = {
    "circuits": "jaxgp.circuits",
    "ants": "jaxgp.ants",
    "regression": "jaxgp.regression",
    "own": "jaxgp.custom",
}

# The entry of a cell, or of its problem, in `experiment.json`.
type StoredSettings = Mapping[str, Any]
# Higher layers define these types, so only subclasses can name them.
type _MethodSpec = Any
type _CellResult = Any
type _Block = Any


class Domain:
    """A class of problems: how to build its searches, and how to interpret their stored results.

    A subclass overrides `build_search` and whatever else differs. An instance of the base class
    reads the results of a domain that is not installed.

    Attributes:
        problem_key: The key that names a problem in a study's `[[problems]]` table.
        methods: The `methods.registry.MethodSpec` of each `--method`. The first is the default.
        work: The unit of a run's `work` column.
        hidden_keys: The keys of a stored problem that the report's table of settings omits.
        descriptive_keys: The keys of a stored problem that no run depends on. A resume may change
            them.
        path_settings: The settings that name files, which a study resolves against its directory.
        effort_settings: The method settings that only limit the effort. A resume may change them.
        solutions_differ: Whether one solution can be better than another, so that reports give
            its score.
    """

    problem_key = "problem"
    methods: Mapping[str, _MethodSpec] = {}
    work = "units"
    hidden_keys: Collection[str] = ()
    descriptive_keys: Collection[str] = ()
    path_settings: Collection[str] = ()
    effort_settings: Collection[str] = ()
    solutions_differ = False

    def build_search(
        self, problem: Any, method: Any, settings: "Settings"
    ) -> "tuple[Task, Method]":
        """Build the task and the method, consuming the `settings` that they use.

        Args:
            problem: The problem as the user gave it.
            method: A key of `methods`, or a user's `Method` subclass or instance.
            settings: The settings of the cell.
        """
        raise NotImplementedError

    def with_verification(self, task: "Task") -> "Task | None":
        """Return `task` with `VERIFIED_SOLVED` tested in the search, or None if unsupported."""
        return None

    def describe_best(self, task: "Task", cell: _CellResult) -> dict[str, Any]:
        """Return JSON data on the cell's best run, which is added to the stored problem."""
        return {}

    def find_inactive_settings(
        self, method_name: str, method: StoredSettings, space: StoredSettings, budget: int
    ) -> dict[str, str]:
        """Return the reason why each inactive setting of `method` has no effect, by name."""
        return {}

    def get_identity(self, problem: StoredSettings) -> Any:
        """Return JSON data that identifies `problem` independently of the representation."""
        return problem.get("checksum")

    def get_unit(self, cell: StoredSettings) -> str:
        """Return the unit in which `cell` counts candidates. Only equal units are comparable."""
        return "whole programs"

    def get_unit_note(self, cell: StoredSettings) -> str:
        """Return a warning about the candidate unit of `cell`, or an empty string."""
        return ""

    def derive_columns(
        self, problem: StoredSettings, counts: "Mapping[str, np.ndarray]"
    ) -> "dict[str, np.ndarray]":
        """Compute additional per-run columns from the stored columns, `counts`."""
        return {}

    def count_outputs(self, problem: StoredSettings) -> int:
        """Return the number of outputs of `problem`, whose searches may share a run's budget."""
        return 1

    def is_complete_text(self, problem: StoredSettings, text: str, size: int) -> bool:
        """Return False if `text` is detectably truncated for a stored program of `size`."""
        return True

    def parse_best(self, text: str) -> Any:
        """Convert `text`, the stored best program of a run, to its JSON value."""
        return text

    def get_notes(self, cells: Sequence[_CellResult]) -> list[str]:
        """Return the notes shown before the results of `cells`, besides their problems' "notes"."""
        return []

    def get_caveats(self, first: StoredSettings, second: StoredSettings) -> list[str]:
        """Describe the differences between `first` and `second` that `get_identity` ignores."""
        return []

    def get_extra_metrics(self, cell: _CellResult) -> dict[str, Any]:
        """Return additional columns of `cell` for the report's table of success and cost."""
        return {}

    def describe_score(self, cell: _CellResult) -> str | None:
        """Describe the best score, such as "eats 9 of 89 pellets", or return None for errors."""
        return None

    def format_listing(self, cell: _CellResult) -> list[str]:
        """Return the best program of `cell` as strings that a report may truncate separately."""
        best = cell.best["best"]
        return [best] if isinstance(best, str) else best

    def render_solution(self, cell: _CellResult, cell_index: int) -> list[_Block]:
        """Return the report blocks below the listing. Name each figure `WORD-{cell_index}`."""
        return []


def import_domain_module(domain_name: str, module_name: str) -> ModuleType | None:
    """Import a domain's `domain` or `commands` module, or return None if it is not installed."""
    if domain_name not in DOMAIN_PACKAGES:
        return None
    package = DOMAIN_PACKAGES[domain_name]
    try:
        return import_module(f"{package}.{module_name}")
    except ModuleNotFoundError as error:
        if error.name not in (package, f"{package}.{module_name}"):
            raise
        return None


def get_domain(name: str) -> Domain:
    """Return the domain called `name`, or raise `InputError` if it is not installed."""
    if module := import_domain_module(name, "domain"):
        return module.DOMAIN
    raise InputError(f"the domain {name!r} is not installed")


def list_domains() -> list[Domain]:
    """Import and return every installed domain."""
    modules = (import_domain_module(name, "domain") for name in DOMAIN_PACKAGES)
    return [module.DOMAIN for module in modules if module]


def get_problem_domain(problem: StoredSettings) -> Domain:
    """Return the domain that interprets the results of a stored problem."""
    return _get_domain_or_default(str(problem.get("domain")))


@cache
def _get_domain_or_default(name: str) -> Domain:
    module = import_domain_module(name, "domain")
    return module.DOMAIN if module else Domain()


def get_cases_per_evaluation(cell: StoredSettings) -> float | None:
    """Return the number of cases per evaluation in `cell`, or None if it has no cases."""
    return cell.get("cases_each")


def get_effort_limits(cell: StoredSettings) -> dict[str, Any]:
    """Return the `Domain.effort_settings` that are set in the cell's method."""
    names = get_problem_domain(cell["problem"]).effort_settings
    return {name: value for name, value in cell["method"].items() if name in names and value}


def get_candidate_unit(cell: StoredSettings) -> str:
    """Return the unit in which a stored cell counts its candidates."""
    return get_problem_domain(cell["problem"]).get_unit(cell)
