"""Adds `--fail-on-skip`, with which CI detects a missing tool or data directory."""

import pytest

EXPECTED_SKIP_REASONS = ("needs a GPU", "there is a GPU")


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the option."""
    parser.addoption("--fail-on-skip", action="store_true", help="Fail on an unexpected skip.")


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Fail the session if a test or a module was skipped for an unexpected reason."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and session.config.getoption("--fail-on-skip"):
        for report in reporter.stats.get("skipped", []):
            if not report.longrepr[2].endswith(EXPECTED_SKIP_REASONS):
                reporter.write_line(f"\nUnexpected skip of {report.nodeid}: {report.longrepr[2]}")
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
