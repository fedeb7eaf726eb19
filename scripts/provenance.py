"""The sentence that records how a report under results/ was generated."""

import os
import platform
import re
import shlex
import sys
from importlib.metadata import version
from pathlib import Path


def describe_cpu() -> str:
    """Return a description of the CPU, such as "2 cores of AMD EPYC with AVX-512"."""
    cpuinfo_path = Path("/proc/cpuinfo")
    cpuinfo = cpuinfo_path.read_text() if cpuinfo_path.exists() else ""
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    extensions = " with AVX-512" if "avx512" in cpuinfo else ""
    return f"{core_count} cores of {model[1] if model else platform.processor()}{extensions}"


def format_provenance() -> str:
    """Return a sentence with the running command, the CPU, and the Python and JAX versions."""
    command = shlex.join(["python", f"scripts/{Path(sys.argv[0]).name}", *sys.argv[1:]])
    return (
        f'Made by "{command}" on {describe_cpu()}, with Python {platform.python_version()} and JAX '
        f"{version('jax')}."
    )
