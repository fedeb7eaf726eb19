"""Enables JAX's on-disk compilation cache, and removes its corrupt entries."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax

from jaxgp.backend import jax_internals

_MAX_CACHE_BYTES = 1 << 30
_UNLIMITED = -1
_ENTRY_SUFFIX = "-cache"
_ACCESS_TIME_SUFFIX = "-atime"
# This file holds the change time of the newest entry that has been verified.
_VERIFIED_TIME_FILE = ".jaxgp-checked"
# Bounds the verification in one command. Later commands verify the remaining entries.
_VERIFICATION_TIMEOUT_SECONDS = 0.5


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of jaxgp's per-user cache directory."""
    import platformdirs

    return Path(platformdirs.user_cache_dir("jaxgp"), name)


def is_compilation_cache_enabled() -> bool:
    """Return whether JAX's compilation cache is enabled and uses jaxgp's directory."""
    options = jax.config.values
    return (
        options["jax_compilation_cache_dir"] == str(get_cache_directory("compiled"))
        and options["jax_compilation_cache_max_size"] != 0
        and options["jax_enable_compilation_cache"]
    )


def set_config_default(name: str, value: object) -> None:
    """Set a JAX option, unless its environment variable is set.

    Args:
        name: The option's name. JAX reads the variable with that name in upper case.
        value: The value to use if the variable is not set.
    """
    if name.upper() not in os.environ:
        jax.config.update(name, value)


def enable_compilation_cache() -> None:
    """Configure JAX's compilation cache, except where environment variables override it."""
    directory = get_cache_directory("compiled")
    set_config_default("jax_compilation_cache_dir", str(directory))
    set_config_default("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    set_config_default("jax_persistent_cache_min_compile_time_secs", 0.1)
    if is_compilation_cache_enabled() and (decompress := jax_internals.get_cache_decompressor()):
        remove_corrupt_cache_entries(directory, decompress)


def remove_corrupt_cache_entries(directory: Path, decompress: Callable[[bytes], object]) -> None:
    """Delete the entries that a killed process or a full disk truncated, so that JAX recompiles.

    JAX warns about such an entry, but never replaces it.

    Args:
        directory: The cache directory. Only entries that changed since the last call are read.
        decompress: JAX's decompressor, which raises for a corrupt entry.
    """
    # Without a size limit, JAX neither writes nor reads access times.
    needs_access_time = jax.config.values["jax_compilation_cache_max_size"] != _UNLIMITED
    verified_time = 0
    with suppress(OSError, ValueError):
        verified_time = int((directory / _VERIFIED_TIME_FILE).read_text())
    entries = []
    # Another process may be evicting entries, and the cache may be read-only.
    for path in directory.glob(f"*{_ENTRY_SUFFIX}"):
        with suppress(OSError):
            entries.append((path.stat().st_ctime_ns, path))
    latest_time = verified_time
    deadline = time.monotonic() + _VERIFICATION_TIMEOUT_SECONDS
    for change_time, path in sorted(entries):
        if latest_time > verified_time and time.monotonic() > deadline:
            break
        latest_time = max(latest_time, change_time)
        access_path = path.with_name(path.name.removesuffix(_ENTRY_SUFFIX) + _ACCESS_TIME_SUFFIX)
        with suppress(OSError):
            # One entry without an access time prevents JAX from adding any other.
            is_orphan = needs_access_time and not access_path.exists()
            if is_orphan or (change_time >= verified_time and _is_corrupt(path, decompress)):
                path.unlink()
                access_path.unlink()
    if latest_time > verified_time:
        with suppress(OSError):
            (directory / _VERIFIED_TIME_FILE).write_text(str(latest_time))


def _is_corrupt(path: Path, decompress: Callable[[bytes], object]) -> bool:
    data = path.read_bytes()
    try:
        decompress(data)
    except Exception:  # The exception type depends on the compression library that JAX uses.
        return True
    return False
