"""The processes of a distributed experiment, which synchronise through `jax.distributed`.

Runs are independent, so no array is sent between hosts. The processes use the coordinator's
key-value store for heartbeats, barriers and stop notifications.
"""

import atexit
import json
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

import jax

from jaxgp.backend import jax_internals
from jaxgp.base.errors import InputError, Stopped, require
from jaxgp.engine.compilation_cache import set_config_default

EXIT_PROCESS_LOST = 4
HEARTBEAT_INTERVAL_SECONDS = 0.5
# A process that misses this many heartbeats is considered dead.
MAX_MISSED_HEARTBEATS = 30
_POLL_SECONDS = 0.05
_EXITED = "exited"
_SLURM_VARIABLES = ("JOB_ID", "STEP_NODELIST", "NTASKS", "PROCID", "LOCALID")


@cache
def join_process_group(
    coordinator: str | None, processes: int | None, process_id: int | None
) -> "ProcessGroup":
    """Connect to the other processes, once. Without `coordinator`, use SLURM's variables."""
    if not jax.distributed.is_initialized():
        require(
            coordinator or all(f"SLURM_{name}" in os.environ for name in _SLURM_VARIABLES),
            "distributed needs SLURM's srun, or else coordinator, processes and process_id",
        )
        if coordinator and process_id == 0:
            _require_free_port(coordinator)
        # Gloo would open an additional port, and the preemption service would intercept SIGTERM.
        set_config_default("jax_cpu_collectives_implementation", None)
        set_config_default("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                cluster_detection_method="deactivate" if coordinator else "slurm",
                coordinator_bind_address=coordinator,
            )
        except RuntimeError as error:
            raise InputError(f"cannot join the processes: {str(error).splitlines()[0]}") from error
    try:
        return ProcessGroup(*jax_internals.get_cluster_state())
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"distributed does not work with JAX {jax.__version__}: use shard"
        ) from error


def _require_free_port(address: str) -> None:
    """Raise `InputError` if `address` cannot be bound, since JAX would crash."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        raise InputError(
            f"process 0 cannot listen on {address} ({error.strerror}): pass its host and a "
            "free port as coordinator"
        ) from error


class ProcessGroup:
    """One process's handle on the processes of a distributed experiment.

    Attributes:
        index: The index of this process.
        count: The number of processes.
        stop_reason: The exception to raise, once any process has stopped.
    """

    def __init__(self, client: Any, index: int, count: int) -> None:
        self._client = client
        self.index = index
        self.count = count
        self.stop_reason: Exception | None = None
        self._barrier_count = 0
        self._is_exiting = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._monitor_heartbeats, daemon=True)
        self._heartbeat_thread.start()
        atexit.register(self._announce_exit)

    def wait_at_barrier(
        self, get_stop_reason: Callable[[], Exception | None], value: str = ""
    ) -> set[str]:
        """Wait for all processes and return each one's `value`, or raise the stop reason."""
        self._barrier_count += 1
        key = f"barrier-{self._barrier_count}"
        self._set_value(key, value)
        while True:
            # A process may exit as soon as the barrier is complete, so its exit is checked first.
            stop_reason = get_stop_reason()
            if len(values := self._get_values(key)) == self.count:
                return set(values.values())
            if stop_reason:
                raise stop_reason
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Notify the other processes to stop if the `with` block raises an exception."""
        try:
            yield
        except Exception as error:
            if error is not self.stop_reason:
                status = getattr(error, "status", None if isinstance(error, InputError) else 1)
                self._set_value("stop", json.dumps([str(error).partition("\n")[0], status]))
            raise

    def _monitor_heartbeats(self) -> None:
        previous: dict[int, str] = {}
        missed_counts = Counter[int]()
        sequence_number = 0
        while not self._is_exiting.wait(HEARTBEAT_INTERVAL_SECONDS):
            sequence_number += 1
            self._set_value("heartbeat", str(sequence_number))
            heartbeats = self._get_values("heartbeat")
            self.stop_reason = self.stop_reason or self._find_stop_reason(heartbeats)
            for process in range(self.count):
                heartbeat = heartbeats.get(process)
                is_missed = heartbeat != _EXITED and heartbeat == previous.get(process)
                missed_counts[process] = missed_counts[process] + 1 if is_missed else 0
                if missed_counts[process] >= MAX_MISSED_HEARTBEATS:
                    self._abort_process(process)
            previous = heartbeats

    def _find_stop_reason(self, heartbeats: dict[int, str]) -> Exception | None:
        for process, notification in self._get_values("stop").items():
            cause, status = json.loads(notification)
            message = f"process {process} stopped: {cause}"
            return InputError(message) if status is None else Stopped(message, status)
        for process, heartbeat in heartbeats.items():
            if heartbeat == _EXITED:
                return Stopped(_describe_process_failure(process, "ended early"), EXIT_PROCESS_LOST)
        return None

    def _abort_process(self, dead_process: int) -> NoReturn:
        """Exit immediately: JAX cannot disconnect without the dead process, and would crash."""
        print(
            f"jaxgp: {_describe_process_failure(dead_process, 'has died')}",
            file=sys.stderr,
            flush=True,
        )
        if self.index == 0:
            # The coordinator exits last, so that the other processes also report the real cause.
            time.sleep(4 * HEARTBEAT_INTERVAL_SECONDS)
        os._exit(EXIT_PROCESS_LOST)

    def _announce_exit(self) -> None:
        self._is_exiting.set()
        self._heartbeat_thread.join()
        if jax.distributed.is_initialized():
            self._set_value("heartbeat", _EXITED)

    def _set_value(self, key: str, value: str) -> None:
        with self._abort_if_disconnected():
            self._client.key_value_set(f"jaxgp/{key}/{self.index}", value, allow_overwrite=True)

    def _get_values(self, key: str) -> dict[int, str]:
        with self._abort_if_disconnected():
            entries = self._client.key_value_dir_get(f"jaxgp/{key}/")
        return {int(path.rpartition("/")[2]): value for path, value in entries}

    @contextmanager
    def _abort_if_disconnected(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError:
            self._abort_process(0)


def _describe_process_failure(process: int, event: str) -> str:
    return f"process {process} {event}: the work so far is stored, and the same command resumes it"
