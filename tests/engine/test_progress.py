import pytest

from jaxgp.engine import loop
from tests.engine import job

pytestmark = pytest.mark.slow


def test_progress_is_logged_as_lines_without_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(loop, "LOG_SECONDS", 0)
    job.run_job(progress=True)
    captured = capsys.readouterr()
    assert not captured.out
    assert all(line.isprintable() and " of 24 runs" in line for line in captured.err.splitlines())
    assert "24 of 24 runs" in captured.err
