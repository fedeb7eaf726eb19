"""Assembles a CUDA kernel for an H100 with NVIDIA's tools, and measures its machine code."""

import re
import subprocess
from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from jaxgp.backend.cuda import nvrtc
from jaxgp.backend.cuda.translator import Kernel


class MachineCode(NamedTuple):
    """A kernel's per-thread registers and local memory, and its innermost loops' lengths."""

    register_count: int
    local_bytes: int
    loop_lengths: list[int]


@cache
def _find_tool(name: str) -> Path:
    directories = find_spec("nvidia").submodule_search_locations
    return next(path for root in directories for path in Path(root).glob(f"*/bin/{name}"))


def _measure_innermost_loops(assembly: str) -> Iterator[int]:
    """Yield the instruction count of each innermost loop in the SASS text `assembly`, in order."""
    labels, last_loop_end, index = {}, -1, 0
    for line in assembly.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = index
        elif re.match(r"\s+/\*[0-9a-f]+\*/", line):
            index += 1
            branch = re.search(r"BRA.*`\((\.L\w+)\)", line)
            if branch and labels.get(branch[1], index) < index - 1:
                if labels[branch[1]] >= last_loop_end:
                    yield index - labels[branch[1]]
                last_loop_end = index


def assemble_kernel(kernel: Kernel, output_directory: Path) -> MachineCode:
    """Assemble `kernel`, and keep the output of each stage in `output_directory`."""
    stem = output_directory / kernel.name
    ptx, binary = stem.with_suffix(".ptx"), stem.with_suffix(".cubin")
    stem.with_suffix(".cu").write_text(kernel.source)
    architecture = nvrtc.choose_architecture()
    ptx.write_text(nvrtc.compile_to_ptx(kernel.source, architecture, kernel.rounding))
    run = partial(subprocess.check_output, text=True, stderr=subprocess.STDOUT)
    usage = run([_find_tool("ptxas"), "-v", "-arch=sm_90", ptx, "-o", binary])
    assembly = run([_find_tool("nvdisasm"), "--print-code", binary])
    stem.with_suffix(".sass").write_text(assembly)
    return MachineCode(
        register_count=int(re.search(r"(\d+) registers", usage)[1]),
        local_bytes=int(re.search(r"(\d+) bytes stack frame", usage)[1]),
        loop_lengths=list(_measure_innermost_loops(assembly)),
    )
