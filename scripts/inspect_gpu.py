#!/usr/bin/env python3
"""Compiles each main loop for an H100, with no GPU, and counts its launches and instructions.

It fails if a count is above its limit. It installs its dependencies in .venv-inspect.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="sample, gp, hill-climb, ... (default: all)")
    parser.add_argument("--dump", type=Path, metavar="DIR", help="keep XLA's dumps in DIR/CASE")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the Markdown here")
    options = parser.parse_args()
    venv = SCRIPTS.parent / ".venv-inspect"
    if Path(sys.prefix) != venv:
        settings = {"JAXGP_VENV": str(venv), "EXTRAS": "inspect"}
        os.execve(SCRIPTS / "python", ["python", __file__, *sys.argv[1:]], os.environ | settings)

    os.environ["JAX_PLATFORMS"] = "cpu"
    from gpu_counts import inspect_cases

    with tempfile.TemporaryDirectory() as scratch:
        page, excesses = inspect_cases(options.cases, options.dump or Path(scratch))
    print(page)
    if options.out:
        options.out.write_text(page, encoding="utf-8")
    sys.exit("\n".join(excesses) or None)


if __name__ == "__main__":
    main()
