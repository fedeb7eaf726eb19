"""Atomic replacement of a file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def open_replacement(
    path: Path,
    temporary_path: Path,
    mode: str = "w",
    check_access: Callable[[Path], None] = lambda _: None,
) -> Iterator[IO[Any]]:
    """Open a temporary file that replaces `path` once it is complete and flushed to disk.

    Args:
        path: The file to create or replace. An exception leaves it unchanged.
        temporary_path: The file to write first, on the same file system.
        mode: "w" for UTF-8 without newline translation, or "wb".
        check_access: Called with `path` before each change to the directory. It raises to abort.

    Yields:
        The open temporary file.
    """
    text_options: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    check_access(path)
    # A previous writer may still have its temporary file open, so that file is not reused.
    temporary_path.unlink(missing_ok=True)
    try:
        with open(temporary_path, mode, **text_options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        check_access(path)
        os.replace(temporary_path, path)
    except BaseException:
        check_access(path)
        temporary_path.unlink(missing_ok=True)
        raise
