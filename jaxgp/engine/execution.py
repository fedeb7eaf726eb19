"""Options for devices, time limits, storage and distribution. None affects a run's result."""

import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxgp.base.errors import require, require_range
from jaxgp.core.settings import setting
from jaxgp.engine.devices import choose_devices, get_free_bytes
from jaxgp.engine.distributed import ProcessGroup, join_process_group


@dataclass(frozen=True)
class ExecutionOptions:
    """Where and how runs are executed.

    Attributes:
        out: The output directory, or None to keep the results in memory.
        device: "auto", "cpu" or "gpu".
        batch: The number of concurrent runs on each device.
        memory: The memory limit for each device, in GiB.
        max_time: The time limit, in seconds from the creation of this object.
        shard: A subset of the runs. "2/8" selects every eighth run, starting at index 2.
        history: Whether to store every run's improvements and statistics by generation.
        progress: Whether to show progress on standard error.
        distributed: Whether to divide the runs among processes that all share `out`.
        coordinator: The HOST:PORT of process 0. Outside SLURM, `distributed` requires it.
        processes: The number of processes, if `coordinator` is given.
        process_id: The index of this process, if `coordinator` is given.

    Raises:
        InputError: If an option is out of range, or requires another that is not set.
    """

    out: Path | str | None = setting(
        None,
        "Output directory for the runs and report.html. The same command resumes or extends them.",
        metavar="DIR",
    )
    device: str = setting(
        "auto", "Device type; auto uses a GPU for large jobs.", choices=("auto", "cpu", "gpu")
    )
    batch: int | None = setting(None, "Concurrent runs on each device.  [default: automatic]")
    memory: float | None = setting(
        None,
        "Memory limit for the runs on each device.  [default: all free memory]",
        metavar="GIB",
    )
    max_time: float | None = setting(
        None,
        "Time limit, after which the job exits with status 3 and can be resumed. Requires --out.",
        metavar="SECONDS",
    )
    shard: str | None = setting(
        None,
        "Execute only runs I, I + N, ..., as one job of an array. `jaxgp merge` combines them.",
        metavar="I/N",
    )
    history: bool = setting(
        False,
        "Also store every run's improvements in history.csv, and its population statistics in "
        "generations.csv. Requires --out.",
    )
    progress: bool = False
    distributed: bool = setting(False, "Divide the runs among the processes of a cluster job.")
    coordinator: str | None = setting(
        None, "Address of process 0.  [default: from the scheduler]", metavar="HOST:PORT"
    )
    processes: int | None = setting(None, "Number of processes.  [default: from the scheduler]")
    process_id: int | None = setting(
        None, "Index of this process, from 0.  [default: from the scheduler]"
    )
    start_time: float = field(default_factory=time.monotonic, repr=False)

    def __post_init__(self) -> None:
        if self.batch is not None:
            require_range("batch", self.batch, 1, 1 << 24)
        if self.memory is not None:
            require_range("memory", self.memory, 0.001, 1e6)
        if self.max_time is not None:
            require_range("max_time", self.max_time, 0.0, 1e9)
            require(self.out, "max_time needs out, a directory in which to store partial results")
        index, count = self.parse_shard()
        require(index < count, f"shards count from 0, so {index}/{count} is out of range")
        self._validate_distribution()

    def _validate_distribution(self) -> None:
        require(
            self.out or not self.distributed,
            "distributed needs out, a directory that all processes share",
        )
        is_set = [x is not None for x in (self.coordinator, self.processes, self.process_id)]
        if any(is_set):
            require(
                self.distributed and all(is_set),
                "coordinator, processes and process_id go together, and with distributed",
            )
            address = re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):(\d{1,5})", str(self.coordinator))
            require(address, f"coordinator must be HOST:PORT, not {self.coordinator!r}")
            require_range("the coordinator's port", int(address[2]), 1, 65535)  # type: ignore[index]
            require_range("processes", self.processes, 1, 1 << 16)
            require_range("process_id", self.process_id, 0, (self.processes or 1) - 1)

    def parse_shard(self) -> tuple[int, int]:
        """Return the index of this shard and the number of shards."""
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(self.shard or "0/1"))
        require(match, f"shard must be like 0/8, not {self.shard!r}")
        return int(match[1]), int(match[2])  # type: ignore[index]

    def join_processes(self) -> ProcessGroup | None:
        """Return the process group, if `distributed`. The first call waits for all processes."""
        if not self.distributed:
            return None
        return join_process_group(self.coordinator, self.processes, self.process_id)

    def get_devices(self) -> list[Any]:
        """Return this process's devices of the requested type."""
        self.join_processes()
        return choose_devices(self.device)

    def get_available_bytes(self, devices: list[Any]) -> int:
        """Return the number of bytes that may be used on each of `devices`."""
        free_bytes = get_free_bytes(devices)
        return free_bytes if self.memory is None else min(free_bytes, int(self.memory * 2**30))
