"""Validates output paths before a search starts, so that no output overwrites an input."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from jaxgp.base.errors import require


@dataclass
class _CommandFiles:
    """The real paths that a command has read, and the outputs that it has declared."""

    inputs: set[str] = field(default_factory=set)
    outputs: set[Path] = field(default_factory=set)


_command_files: _CommandFiles | None = None


@contextmanager
def protect_inputs() -> Iterator[None]:
    """Record each file that Python opens for reading, so that `check_output` can protect it.

    An audit hook does the recording, which therefore includes files that user code reads.
    """
    global _command_files
    _install_audit_hook()
    _command_files = _CommandFiles()
    try:
        yield
    finally:
        _command_files = None


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_input)


def _record_input(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (files := _command_files):
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & os.O_WRONLY:
            files.inputs.add(os.path.realpath(os.fsdecode(path)))


def check_output(path: Path, *sources: Path | str | None) -> None:
    """Raise `InputError` if `path` is the same file as an input, including through links.

    Args:
        path: The file to be written. Within `protect_inputs`, `recheck_outputs` checks it again.
        sources: Inputs, besides the files read and modules imported within `protect_inputs`.

    Raises:
        InputError: If writing `path` would replace an input.
    """
    inputs = [source for source in sources if source]
    if _command_files:
        _command_files.outputs.add(path)
        inputs += _command_files.inputs.copy()
        inputs += _list_module_files()
    # Writing creates missing directories, after which `missing/../name` is `name`.
    real_path = Path(os.path.realpath(path))
    if not os.path.exists(real_path):
        return
    for source in inputs:
        with suppress(OSError):
            require(
                not real_path.samefile(source),
                f"{path}: this file is read as an input and would be overwritten; choose another "
                "output file",
            )


def recheck_outputs() -> None:
    """Check the command's outputs against the files that it has read since it declared them.

    Raises:
        InputError: If writing one of them would replace an input.
    """
    if _command_files:
        for path in list(_command_files.outputs):
            check_output(path)


def _list_module_files() -> list[str]:
    """List the loaded modules' source files, which an import from cached bytecode never opens."""
    namespaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    return [namespace["__file__"] for namespace in namespaces if namespace.get("__file__")]


def validate_output_suffix(
    path: Path | str, suffixes: Collection[str], *sources: Path | str | None
) -> str:
    """Return the lower-case extension of `path`, after checking that it is in `suffixes`."""
    path = Path(path)
    check_output(path, *sources)
    require(
        path.suffix.lower() in suffixes,
        f"{path}: the extension selects the format and must be one of {', '.join(suffixes)}",
    )
    require(not os.path.isdir(path), f"{path}: this is a directory; specify a file")
    for directory in path.parents:
        require(not os.path.isfile(directory), f"{path}: {directory} is a file, not a directory")
    return path.suffix.lower()
