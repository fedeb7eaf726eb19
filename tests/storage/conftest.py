"""Imports the fixtures of the experiment that the storage tests share."""

from tests.engine.conftest import completed_runs, finished_directory, start_process

__all__ = ["completed_runs", "finished_directory", "start_process"]
