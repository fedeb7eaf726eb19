"""Chooses between the CPU and the GPUs for a group of runs."""

from dataclasses import dataclass
from typing import Any

import jax

from jaxgp.backend.layouts import is_cpu
from jaxgp.base.errors import InputError
from jaxgp.engine.devices import choose_devices, describe_devices, use_devices
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.planning import Group

# The work per CPU core, in batches of `cpu_lanes` candidates, that amortises a GPU compilation.
MIN_GPU_BATCHES = 40_000


@dataclass(frozen=True, eq=False)
class DeviceGroup:
    """Devices of one type, with a name such as "CPU x 2"."""

    devices: list[Any]
    name: str

    @classmethod
    def from_devices(cls, devices: list[Any]) -> "DeviceGroup":
        return cls(devices, describe_devices(devices))


def list_device_groups(execution: ExecutionOptions) -> list[DeviceGroup]:
    """List the devices that `execution` allows. If there is a choice, the CPU is first."""
    default = DeviceGroup.from_devices(execution.get_devices())
    is_cpu_allowed = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    if execution.device == "auto" and not is_cpu(default.devices[0]) and is_cpu_allowed:
        return [DeviceGroup.from_devices(choose_devices("cpu")), default]
    return [default]


def prefers_gpu(group: Group, run_count: int, budget: int, core_count: int) -> bool:
    """Return whether `run_count` runs fill `core_count` cores for `MIN_GPU_BATCHES` batches."""
    method = group.example.method
    candidates_on_all_cores = group.example.problem.cpu_lanes * core_count
    return (
        run_count * method.batch >= candidates_on_all_cores
        and run_count * budget >= MIN_GPU_BATCHES * candidates_on_all_cores
    )


def choose_device_group(
    group: Group,
    run_count: int,
    budget: int,
    choices: list[DeviceGroup],
    execution: ExecutionOptions,
) -> DeviceGroup:
    """Return the preferred of `choices` with enough memory for `group`, or raise `InputError`."""
    if not group.example.method.prefers_gpu:
        choices = choices[:1]
    elif prefers_gpu(group, run_count, budget, len(choices[0].devices)):
        choices = choices[::-1]
    errors = []
    for choice in choices:
        try:
            with use_devices(choice.devices):
                adapted = group.adapt_to_devices(run_count, choice.devices)
                devices = adapted.limit_devices(run_count, choice.devices)
                adapted.count_slots(run_count, devices, execution)
        except InputError as error:
            errors.append(error)
        else:
            return choice
    raise errors[0]
