"""The regression domain: building searches from flat settings, and interpreting their results."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack, overload

from jaxgp.api.cells import build_cell
from jaxgp.api.searches import run_search
from jaxgp.base.errors import InputError, require, require_choice, require_range
from jaxgp.base.suggestions import find_names
from jaxgp.core.domain import Domain, StoredSettings
from jaxgp.core.method import Method
from jaxgp.core.problem import Task
from jaxgp.core.settings import Settings
from jaxgp.engine.cell import Cell
from jaxgp.methods import registry
from jaxgp.methods.cgp.tree_problems import TreeGraphTask, create_tree_cgp
from jaxgp.methods.custom_fitness import WrappedTask
from jaxgp.regression.benchmarks import BENCHMARKS, HIT_TOLERANCE, KOZA_FUNCTIONS, count_shared_rows
from jaxgp.regression.data import Data
from jaxgp.regression.fit_points import load_fit_points, serialise_fit_points
from jaxgp.regression.formula import Formula
from jaxgp.regression.functions import FUNCTIONS
from jaxgp.regression.keywords import DataKeywords, RegressCellKeywords, RegressKeywords
from jaxgp.regression.problem import CONSTANTS, Regression, build_primitives, choose_error_unit
from jaxgp.regression.settings import FitSettings, load_source, split_names
from jaxgp.regression.units import build_leaves, compute_spread
from jaxgp.report.document import Block
from jaxgp.stats import median
from jaxgp.storage.result import CellResult, Result
from jaxgp.trees import PrimitiveSpace

METHODS: registry.MethodRegistry = {
    "gp": registry.TOURNAMENT_GP,
    "rgat": registry.RANDOM_SEARCH,
    "hill-climb": registry.HILL_CLIMBING,
    "cgp": registry.TREE_CGP,
}
# Benchmarks use Koza's defaults. These overrides give better, shorter formulas on user data.
_USER_DATA_METHODS = METHODS | {"gp": METHODS["gp"].with_defaults(mutation_rate=0.25, elites=1)}
_USER_DATA_TREE_DEFAULTS = {"max_size": 48, "initial_depth": 4}
# The default tolerance for users' data, as a fraction of the targets' standard deviation.
_RELATIVE_TOLERANCE = 1e-4


@overload
def regress(
    data: Any, method: str | None = None, *, seed: int = 0, **settings: Unpack[RegressKeywords]
) -> Result: ...
@overload
def regress(
    data: Any, method: Method | type[Method], *, seed: int = 0, **settings: Any
) -> Result: ...
def regress(data: Any, method: Any = None, *, seed: int = 0, **settings: Any) -> Result:
    """Search for a formula that fits data.

    Args:
        data: A benchmark's name, a file, or a pair `(inputs, targets)`.
        method: "gp" (the default), "rgat", "hill-climb" or "cgp"; or a subclass of `Method`, an
            instance of one, or the `module:name` of either.
        seed: The random seed.
        **settings: The options of `jaxgp regress --help`, and the fields of a `Method` subclass.
            None selects the default.

    Returns:
        The result of one cell.

    Raises:
        InputError: If the data is invalid, or a setting is unknown, invalid or has no effect.
        Stopped: If `max_time` or a signal ends the search early.
    """
    return run_search(DOMAIN, data, method, seed, settings)


@overload
def regress_cell(
    data: Any, method: str | None = None, **settings: Unpack[RegressCellKeywords]
) -> Cell: ...
@overload
def regress_cell(data: Any, method: Method | type[Method], **settings: Any) -> Cell: ...
def regress_cell(data: Any, method: Any = None, **settings: Any) -> Cell:
    """Build the cell that `regress` would run, for `run_cells`.

    Args:
        data: As in `regress`.
        method: As in `regress`.
        **settings: As in `regress`, without the execution options such as `out`.

    Returns:
        The cell.

    Raises:
        InputError: If the data is invalid, or a setting is unknown, invalid or has no effect.
    """
    return build_cell(DOMAIN, data, method, settings)


def load_data(data: Any, **settings: Unpack[DataKeywords]) -> Data:
    """Load the training and test rows that `regress` would use.

    Args:
        data: As in `regress`.
        **settings: The settings that select rows and columns, such as `test_share`.

    Returns:
        The `train` and `test` rows, and the names of the columns.

    Raises:
        InputError: If the data is invalid, or a setting is unknown, invalid or has no effect.
    """
    data_settings = Settings(settings)
    loaded = load_source(data, data_settings)
    data_settings.reject_unused("load_data")
    return loaded


def best_formula(result: Result | CellResult, run: int | None = None) -> Formula:
    """Return the best formula of a regression.

    Args:
        result: One cell, or a result that has only one.
        run: The index of a run. By default, the best run is used.

    Returns:
        The callable formula.

    Raises:
        InputError: If `result` is not a regression, or it has no such run.
    """
    cell = result.only_cell if isinstance(result, Result) else result
    problem = cell.settings["problem"]
    require(problem["domain"] == "regression", "only a regression has a formula")
    row = cell.best if run is None else next(cell.iter_runs(run, run + 1), None)
    if row is None:
        raise InputError(f"there is no run {run}")
    input_names = tuple(problem["input_names"])
    is_protected = row["protected_rows"] > 0
    return Formula(row["best"], input_names, problem["target_name"], protected=is_protected)


@dataclass(frozen=True)
class RegressionTask:
    """The task that consists of one regression problem."""

    problem: Regression
    constants: str
    tolerance: float

    @property
    def name(self) -> str:
        return self.problem.data.name

    @property
    def checksum(self) -> int:
        """The checksum of the training rows only, so that test rows cannot affect the seeds."""
        data = self.problem.data
        return data.compute_checksum(data.train, data.train_weights)

    def problems(self) -> list[Regression]:
        return [self.problem]

    def describe(self) -> dict[str, Any]:
        data, space = self.problem.data, self.problem.space
        notes = list(data.notes)
        if (error_unit := choose_error_unit(data.train.targets)) != 1:
            notes.append(f"Errors during the search (history) are in units of {error_unit:g}.")
        return {
            "domain": "regression",
            "name": self.name,
            "checksum": self.checksum,
            "test_checksum": data.compute_checksum(data.test, data.test_weights),
            "input_names": list(data.variables),
            "target_name": data.target,
            "training_rows": len(data.train.targets),
            "test_rows": len(data.test.targets),
            "functions": ",".join(name for name in FUNCTIONS if name in space.language.names),
            "constants": self.constants,
            "scaling": self.problem.scaling,
            "tolerance": self.tolerance,
            "space": space,
            **({} if data.train_weights is None else {"weighted": True}),
            **({} if data.seed is None else {"data_seed": data.seed}),
            **({"notes": notes} if notes else {}),
        }


class RegressionDomain(Domain):
    """Symbolic regression on benchmarks and on users' data."""

    problem_key = "data"
    methods = METHODS
    work = "nodes evaluated on every row"
    hidden_keys = ("test_checksum", "shown_rows", "fit_points")
    descriptive_keys = ("input_names", "target_name", "shown_rows", "fit_points")
    path_settings = ("test",)
    solutions_differ = True

    def build_search(self, problem: Any, method: Any, settings: Settings) -> tuple[Task, Method]:
        data = load_source(problem, settings)
        is_benchmark = data.seed is not None
        if is_benchmark:
            *_, functions, constants = BENCHMARKS[data.name]
            tolerance = HIT_TOLERANCE
        else:
            functions, constants = KOZA_FUNCTIONS, "uniform"
            tolerance = float(f"{_RELATIVE_TOLERANCE * compute_spread(data.train.targets):.2g}")
        fit: Any = settings.construct_instance(
            FitSettings,
            functions=functions,
            constants=constants,
            scaling=not is_benchmark,
            tolerance=tolerance,
        )
        require_choice("constants", fit.constants, CONSTANTS)
        require_range("tolerance", fit.tolerance, 0.0, sys.float_info.max)
        require(fit.scaling in (True, False), "scaling must be true or false")
        names = list(FUNCTIONS)
        indices = find_names(split_names("functions", fit.functions), names, "no function is named")
        leaves = build_leaves(data, fit.scaling)
        primitives = build_primitives([names[index] for index in indices], leaves, fit.constants)
        tree_defaults = {} if is_benchmark else _USER_DATA_TREE_DEFAULTS
        space = settings.construct_instance(PrimitiveSpace, primitives, **tree_defaults)
        regression = Regression.from_data(data, space, bool(fit.scaling), float(fit.tolerance))
        task = RegressionTask(regression, fit.constants, float(fit.tolerance))
        if method == "cgp":
            return create_tree_cgp(task, settings)
        methods = METHODS if is_benchmark else _USER_DATA_METHODS
        return task, registry.construct_method(method, methods, settings)

    def with_verification(self, task: Task) -> Task | None:
        if isinstance(task, TreeGraphTask):
            inner = self.with_verification(task.inner)
            return inner and replace(task, inner=inner)
        if isinstance(task, RegressionTask):
            return replace(task, problem=task.problem.with_verification())
        # A user's fitness function defines its own success.
        return None

    def describe_best(self, task: Task, cell: CellResult) -> dict[str, Any]:
        while isinstance(task, WrappedTask):
            task = task.inner
        assert isinstance(task, RegressionTask)
        data = task.problem.data
        if data.seed is not None:
            return {}
        return {"fit_points": serialise_fit_points(data, best_formula(cell), cell.best["run"])}

    def get_notes(self, cells: Sequence[CellResult]) -> list[str]:
        notes = _describe_shared_rows(cell.settings["problem"] for cell in cells)
        if false_count := sum(map(_count_false_successes, cells)):
            notes.append(
                f"Runs marked solved although their error exceeds the tolerance: {false_count:,}. "
                "An earlier version tested success in float32; repeat them in a new directory."
            )
        return notes

    def get_identity(self, problem: StoredSettings) -> Any:
        return [problem["checksum"], problem["tolerance"]]

    def get_caveats(self, first: StoredSettings, second: StoredSettings) -> list[str]:
        differences = [
            f"They differ in {key} ({first[key]} against {second[key]}), so this does not compare "
            "methods alone."
            for key in ("functions", "constants", "scaling")
            if first[key] != second[key]
        ]
        return differences + _describe_shared_rows([first, second])

    def is_complete_text(self, problem: StoredSettings, text: str, size: int) -> bool:
        return text.count("(") == text.count(")")

    def get_extra_metrics(self, cell: CellResult) -> dict[str, Any]:
        metrics = {"median training error": median(cell.column("errors"))}
        if cell.settings["problem"]["test_rows"]:
            metrics["median test error"] = median(cell.column("test_errors"))
        return metrics

    def describe_score(self, cell: CellResult) -> str:
        def format_error(column: str) -> str:
            return "infinity" if cell.best[column] is None else f"{cell.best[column]:.4g}"

        problem = cell.settings["problem"]
        weighted = "weighted " if problem.get("weighted") else ""
        training_error = format_error("errors")
        text = f"has a {weighted}root-mean-square error of {training_error} on the training rows"
        if problem["test_rows"]:
            text += f", and {format_error('test_errors')} on the test rows"
        if shared_count := _count_shared_rows(problem):
            text += f", of which {shared_count:,} of {problem['test_rows']:,} are training rows"
        return text

    def format_listing(self, cell: CellResult) -> list[str]:
        return best_formula(cell).format_for_reading()

    def render_solution(self, cell: CellResult, cell_index: int) -> list[Block]:
        from jaxgp.regression.drawing import render_solution_blocks

        formula = best_formula(cell)
        points = load_fit_points(cell.settings["problem"], formula, cell.best["run"])
        return render_solution_blocks(cell, formula, points, cell_index)


DOMAIN = RegressionDomain()


def _count_shared_rows(problem: StoredSettings) -> int:
    return count_shared_rows(problem["name"], problem["data_seed"]) if "data_seed" in problem else 0


def _describe_shared_rows(problems: Iterable[StoredSettings]) -> list[str]:
    """Return one warning for each benchmark whose test rows include training rows."""
    warnings = [
        f"{shared_count:,} of the {problem['test_rows']:,} test rows of {problem['name']} are "
        "also training rows, so its test error is not a held-out error."
        for problem in problems
        if (shared_count := _count_shared_rows(problem))
    ]
    return list(dict.fromkeys(warnings))


def _count_false_successes(cell: CellResult) -> int:
    problem = cell.settings["problem"]
    if "fitness" in problem:
        return 0
    # The margin covers the rounding of a root mean square of residuals equal to the tolerance.
    is_inaccurate = cell.column("errors") > problem["tolerance"] * (1 + 1e-9)
    return int((cell.column("solved") & is_inaccurate).sum())
