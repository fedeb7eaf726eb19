"""The host loop of every long job: it runs short chunks, reports progress, saves and stops."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from jaxgp.base.errors import Stopped
from jaxgp.engine.execution import ExecutionOptions

# The target duration of a chunk, which trades host overhead against the latency of a stop.
CHUNK_SECONDS = 0.25
COMMIT_SECONDS = 2.0
# Saving takes at most about this fraction of the time.
MAX_SAVE_FRACTION = 0.05
LOG_SECONDS = 10
EXIT_TIMEOUT = 3
_EXIT_SIGNAL_BASE = 128

# Takes the progress so far and a status message.
type ProgressCallback = Callable[[int, str], None]


class ResumableJob(Protocol):
    """A computation that proceeds in chunks, and can be saved between any two of them."""

    @property
    def is_done(self) -> bool: ...

    def run_chunk(self) -> tuple[int, str]:
        """Run for about `CHUNK_SECONDS`, and return the total progress and a status message."""

    def save_checkpoint(self) -> None:
        """Store the state from which a later job resumes."""


class AdaptiveChunkSize:
    """The `amount` of work, at most `max_amount`, that takes about `CHUNK_SECONDS`."""

    def __init__(self, max_amount: int) -> None:
        self.amount = 1
        self._max_amount = max_amount

    def record_duration(self, seconds_per_unit: float) -> None:
        """Set `amount` from the measured `seconds_per_unit`, growing it at most 8-fold."""
        target = int(CHUNK_SECONDS / max(seconds_per_unit, 1e-9))
        self.amount = max(1, min(target, 8 * self.amount, self._max_amount))


class StopMonitor:
    """Detects a signal, a timeout or a stop in another process. It is polled between chunks."""

    def __init__(self, execution: ExecutionOptions) -> None:
        self.execution = execution
        self._signal = 0

    @contextmanager
    def catch_signals(self) -> Iterator["StopMonitor"]:
        """Defer SIGINT and SIGTERM to the end of the current chunk."""
        # Without `out` there is nothing to save, and only the main thread receives signals.
        can_catch = self.execution.out and threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if can_catch else ()
        previous_handlers = [signal.signal(number, self._handle_signal) for number in numbers]
        try:
            yield self
        finally:
            for number, handler in zip(numbers, previous_handlers, strict=True):
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._signal:
            raise self.get_stop_reason()  # type: ignore[misc]

    def _handle_signal(self, number: int, _: Any) -> None:
        is_second_interrupt = number == self._signal == signal.SIGINT
        self._signal = number
        if is_second_interrupt:
            # Writes are atomic, so an immediate exit loses only the work since the last checkpoint.
            raise self.get_stop_reason()  # type: ignore[misc]

    def get_stop_reason(self) -> Exception | None:
        """Return the exception to raise if the job should stop now, or None."""
        execution = self.execution
        advice = f"the work so far is in {execution.out}, and the same command resumes it"
        if self._signal:
            return Stopped(f"interrupted: {advice}", _EXIT_SIGNAL_BASE + self._signal)
        elapsed_seconds = time.monotonic() - execution.start_time
        if execution.max_time is not None and elapsed_seconds > execution.max_time:
            return Stopped(f"out of time: {advice}", EXIT_TIMEOUT)
        processes = execution.join_processes()
        return processes.stop_reason if processes else None


def run_job_to_completion(
    job: ResumableJob, monitor: StopMonitor, report_progress: ProgressCallback
) -> None:
    """Run `job` to completion with periodic checkpoints, or raise the stop reason of `monitor`."""
    next_save_time = time.monotonic() + COMMIT_SECONDS
    while not job.is_done:
        report_progress(*job.run_chunk())
        stop_reason = monitor.get_stop_reason()
        start_time = time.monotonic()
        if monitor.execution.out and (stop_reason or start_time > next_save_time):
            job.save_checkpoint()
            save_seconds = time.monotonic() - start_time
            next_save_time = start_time + max(COMMIT_SECONDS, save_seconds / MAX_SAVE_FRACTION)
        if stop_reason:
            raise stop_reason


@contextmanager
def show_progress(
    unit: str, total: int, is_enabled: bool, eager: bool = False
) -> Iterator[ProgressCallback]:
    """Show progress on standard error, as a bar on a terminal and as log lines elsewhere.

    Args:
        unit: The display name of the unit of `total`.
        total: The progress at which the job is done.
        is_enabled: Whether to show the progress.
        eager: Whether a changed message is logged after one second, and not after `LOG_SECONDS`.

    Yields:
        The callback that receives the progress.
    """
    if not is_enabled:
        yield lambda completed, message: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress, TextColumn, TimeElapsedColumn

        columns = (
            *Progress.get_default_columns(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[message]}"),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(f"{total:,} {unit}", total=total, message="compiling")
            yield lambda completed, message: bar.update(task, completed=completed, message=message)
    else:
        start_time = last_log_time = time.monotonic()
        last_message = ""

        def log_progress(completed: int, message: str) -> None:
            nonlocal last_log_time, last_message
            interval = 1 if eager and message != last_message else LOG_SECONDS
            if time.monotonic() - last_log_time >= interval:
                last_log_time = time.monotonic()
                last_message = message
                elapsed = last_log_time - start_time
                line = f"{elapsed:.0f} s: {completed:,} of {total:,} {unit} {message}"
                print(line.rstrip(), file=sys.stderr, flush=True)

        yield log_progress
