"""Identifies file formats that jaxgp cannot read, so that the error can say how to convert them."""

import re
import shlex
import zipfile
from pathlib import Path
from typing import Literal

from jaxgp.base.errors import InputError

_EXCEL, _OPEN_DOCUMENT = "an Excel workbook", "an OpenDocument spreadsheet"
_NUMBERS = "an Apple Numbers spreadsheet"
_WORKBOOK_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls"), _EXCEL),
    ".ods": _OPEN_DOCUMENT,
    ".numbers": _NUMBERS,
}
_WORKBOOK_BY_ZIP_MEMBER = {
    "xl/workbook.xml": _EXCEL,
    "xl/workbook.bin": _EXCEL,
    "content.xml": _OPEN_DOCUMENT,
    "Index/Document.iwa": _NUMBERS,
}
_ZIP_SIGNATURE = b"PK\x03\x04"
_OLE_SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")
_AIGER_HEADER = re.compile(rb"(aig|aag)( [0-9]+){5}")
_HEADER_BYTES = 128
_ABC_COMMANDS = {"table": "collapse; write_pla table.pla", "design": "write_blif design.blif"}
_WORKBOOK_REMEDIES = {
    "table": "save the sheet as CSV first",
    "design": "a design must be BLIF, and a truth table saved as CSV can be the target",
}


def reject_unsupported_format(path: Path, role: Literal["table", "design"]) -> None:
    """Reject a workbook or an AIGER circuit, identified by its content or its suffix.

    Args:
        path: The file that is about to be read.
        role: Whether it should hold a truth table or a design to start from.

    Raises:
        InputError: If the file has one of those formats, or cannot be opened.
    """
    try:
        header = _read_header(path)
        workbook = _WORKBOOK_BY_SUFFIX.get(path.suffix.lower()) or _identify_workbook(path, header)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if workbook:
        raise InputError(f"{path}: this is {workbook}; {_WORKBOOK_REMEDIES[role]}")
    if aiger := _AIGER_HEADER.match(header):
        commands = _ABC_COMMANDS[role]
        if aiger[1] == b"aig":
            script = shlex.quote(f'read_aiger "{path}"; {commands}')
            remedy = f"berkeley-abc -q {script}"
        else:
            # ABC reads only the binary form.
            script = shlex.quote(f"read_aiger binary.aig; {commands}")
            remedy = f"aigtoaig {shlex.quote(str(path))} binary.aig && berkeley-abc -q {script}"
        raise InputError(f"{path}: this is an AIGER circuit; convert it with: {remedy}")


def _read_header(path: Path) -> bytes:
    """Return the first `_HEADER_BYTES` bytes of `path`, or b"" if it is not a regular file."""
    if not path.is_file():
        return b""
    with open(path, "rb") as file:
        return file.read(_HEADER_BYTES)


def _identify_workbook(path: Path, header: bytes) -> str | None:
    if header.startswith(_OLE_SIGNATURE):
        return "an Excel 97-2003 workbook or another Office document"
    if not header.startswith(_ZIP_SIGNATURE):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except zipfile.BadZipFile:
        return None
    for member, format_name in _WORKBOOK_BY_ZIP_MEMBER.items():
        if member in members:
            return format_name
    return None
