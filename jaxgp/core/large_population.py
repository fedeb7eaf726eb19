"""The protocol for a population that all CPU cores process together, one run at a time.

The method keeps the population in host memory, in a format of its choice, and computes each step
with kernels. The engine compiles those kernels, distributes them over the cores, and keeps the
run's status. The results must equal those of the method's own `init` and `step`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxgp import rng
from jaxgp.core.method import Individuals
from jaxgp.core.problem import Problem
from jaxgp.core.tally import Tally


class StepInputs(NamedTuple):
    """The first argument of every kernel: the method and the arguments of its current step."""

    method: Any
    problem: Problem
    key: rng.Key
    tally: Tally


class KernelExecutor(Protocol):
    """Runs kernels for the current step. They must be module-level functions, to be cached."""

    device_count: int

    def allocate_buffer(self, byte_count: int) -> Any:
        """Allocate a byte array with `byte_count` elements on each device."""

    def run_sharded_kernel(
        self, kernel: Callable, shared: Any, sharded: Any, buffer: Any = None
    ) -> Any:
        """Start `kernel(inputs, shared, sharded, buffer)` on every device.

        Each device receives all of `shared`, and its shard of the first axis of `sharded` and of
        `buffer`, which is donated. The devices' results are concatenated.
        """

    def finish_step(self, kernel: Callable[..., tuple[Individuals, Tally]], shared: Any) -> None:
        """End the step with the population and tally that `kernel(inputs, shared)` returns."""


class LargePopulation(Protocol):
    """The state of one run. It holds no memory until `allocate_memory` is called."""

    @property
    def state_shapes(self) -> Any:
        """The shapes of `export_state`. Its last leaf is a byte array of variable length."""

    @property
    def required_bytes(self) -> int:
        """An estimate of the peak memory use, in bytes."""

    def allocate_memory(self, executor: KernelExecutor, max_bytes: int) -> None:
        """Allocate at most `max_bytes` of memory, and use `executor` for all later steps."""

    def init(self) -> None:
        """Start a new run."""

    def step(self) -> None:
        """Advance the run by one step."""

    def export_state(self) -> Any:
        """Return the state for a checkpoint."""

    def import_state(self, state: Any) -> None:
        """Restore a state that `export_state` returned."""


@runtime_checkable
class SupportsLargePopulation(Protocol):
    """A method whose runs can use a `LargePopulation`."""

    def create_large_population(self, problem: Problem, tally: Tally) -> LargePopulation | None:
        """Return the state of a run with the shapes in `tally`, or None if it is unsupported."""
