"""The leases that this process holds on directories, and the check that precedes each write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxgp.base.errors import InputError

if TYPE_CHECKING:
    from filelock import SoftFileLease

_leases: dict[Path, "SoftFileLease"] = {}


class LeaseLostError(InputError):
    """Raised before a write if this process no longer holds the directory's lease."""


@contextmanager
def hold_lease(marker_path: Path, duration_seconds: float) -> Iterator[None]:
    """Hold the lease on the directory that contains `marker_path`.

    Args:
        marker_path: The file that names the lease's owner.
        duration_seconds: How long a lease must go unrenewed before another process may take it.

    Raises:
        filelock.Timeout: If another process holds the lease and keeps renewing it.
    """
    from filelock import SoftFileLease  # An offline GPU host's filelock may be too old for it.

    directory = marker_path.parent.absolute()
    # Finished runs are stored from a second thread, which must see the same token.
    lease = SoftFileLease(
        marker_path.absolute(),
        lease_duration=duration_seconds,
        timeout=1.25 * duration_seconds,
        thread_local=False,
    )
    with lease:
        _leases[directory] = lease
        try:
            yield
        finally:
            del _leases[directory]


def check_lease(path: Path) -> None:
    """Check that this process still owns each lease that it took on a directory above `path`.

    The marker is read on every call: a process that wakes from suspension would otherwise write
    before its heartbeat thread notices the loss.

    Args:
        path: The file that is about to be written or deleted.

    Raises:
        LeaseLostError: If a lease was taken over, deleted, or could not be renewed.
    """
    for directory, lease in _leases.copy().items():
        if not path.absolute().is_relative_to(directory):
            continue
        owner = lease.owner
        if lease.compromise or owner is None or owner.token != lease.token:
            raise LeaseLostError(
                f"{directory}: this process lost its lease and stopped writing; committed work is "
                "safe, and the same command resumes it once no other process is writing here"
            )
