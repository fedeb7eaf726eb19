"""Reads text files with encoding detection, and writes them atomically."""

import errno
import gzip
import io
import os
import shutil
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from jaxgp.base.errors import InputError, require
from jaxgp.io.atomic_file import open_replacement

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
WORKBOOKS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls"), "an Excel workbook"),
    ".ods": "an OpenDocument workbook",
    ".numbers": "an Apple Numbers workbook",
}


def read_text(path: Path, max_bytes: int) -> str:
    """Read a text file, and decompress it if its name ends in `.gz`.

    Args:
        path: The file.
        max_bytes: The limit on its size, both before and after decompression.

    Returns:
        The text, without a byte-order mark and with every line ending in a plain newline.

    Raises:
        InputError: If the file is unreadable, too large, a workbook or not text.
    """
    import chardet  # Offline GPU hosts often lack it.

    too_large = f"{path}: the file is larger than the limit of {max_bytes:,} bytes"
    not_text = f"{path}: not a text file; save it as UTF-8 text or CSV"
    try:
        size = path.stat().st_size
        if workbook := WORKBOOKS.get(path.suffix.lower()):
            raise InputError(f"{path}: this is {workbook}; save the sheet as CSV")
        require(size <= max_bytes, too_large)
        with open(path, "rb") if path == strip_gzip_suffix(path) else gzip.open(path) as file:
            content = file.read(max_bytes + 1)
        require(len(content) <= max_bytes, too_large)
        detected = chardet.detect(content, max_bytes=max_bytes, include_encodings=ENCODINGS)
        require(detected["encoding"], not_text)
        return io.TextIOWrapper(io.BytesIO(content), detected["encoding"]).read()
    except UnicodeError as error:
        raise InputError(not_text) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not valid gzip: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def strip_gzip_suffix(path: Path) -> Path:
    """Return `path` without a final `.gz`."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, so that a failure leaves an existing file unchanged."""
    real_path = Path(os.path.realpath(path))
    try:
        if real_path.exists() and not os.access(real_path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        real_path.parent.mkdir(parents=True, exist_ok=True)
        with (
            TemporaryDirectory(prefix=".jaxgp-", dir=real_path.parent) as directory,
            open_replacement(real_path, Path(directory, real_path.name)) as file,
        ):
            file.write(text)
            if real_path.exists():
                shutil.copymode(real_path, file.name)
    except OSError as error:
        raise InputError(f"{path}: not written ({error.strerror})") from error
