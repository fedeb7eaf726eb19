"""Creates samples of the current format: `python -m tests.storage.make_sample DIRECTORY`.

Create a new directory whenever the format changes, and keep the old ones: every later release
must resume them.
"""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import jaxgp
from jaxgp.engine.loop import StopMonitor
from tests.engine import job
from tests.engine.own_problems import make_bowl_cell


def interrupt_job(out, check_count, **settings):
    """Start the shared experiment, and stop it after `check_count` checks of the stop condition."""
    reasons = [None] * check_count + [jaxgp.Stopped("enough", 3)]
    with patch.object(StopMonitor, "get_stop_reason", side_effect=reasons), suppress(jaxgp.Stopped):
        job.run_job(out, **settings)


if __name__ == "__main__":
    jaxgp.configure(1)
    job.commit_every_step()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        job.run_job(root / "finished", cells=[make_bowl_cell()])
        interrupt_job(root / "unfinished", 12, cells=[make_bowl_cell()])
        # Git must not change the line endings.
        (root / ".gitattributes").write_text("* -text\n")
        shutil.copytree(root, sys.argv[1], ignore=shutil.ignore_patterns(".jaxgp*"))
