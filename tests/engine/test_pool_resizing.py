"""Tests of moving the last active runs to a smaller or rebalanced pool."""

from types import SimpleNamespace

import numpy as np
import pytest

from jaxgp.engine import pool
from jaxgp.engine.pool import BlockPool
from tests.engine import job


@pytest.mark.parametrize(
    ("active_slots", "pending_count", "max_serial_runs", "idle_seconds", "expected"),
    [
        ([0, 1, 16], 0, 0, 1, None),
        ([0, 1, 16], 0, 0, 4, 2),
        ([0, 1, 16], 9, 0, 4, None),
        ([0, 1, 16], 0, 1, 4, 2),
        ([0, 1, 16], 0, 2, 99, None),
        ([0, 1, 2, 3], 0, 2, 1, 16),
        ([0, 1, 2, 3], 0, 0, 1, None),
        (range(5, 25), 0, 0, 99, None),
        ([], 0, 0, 99, None),
    ],
)
def test_propose_slot_count_returns_the_expected_size(
    active_slots, pending_count, max_serial_runs, idle_seconds, expected, monkeypatch
):
    monkeypatch.setattr(pool, "time", SimpleNamespace(monotonic=lambda: idle_seconds))
    fake_pool = SimpleNamespace(
        active_slots=np.array(active_slots, int),
        _mesh=SimpleNamespace(size=2),
        _slot_count=16,
        _max_serial_runs=max_serial_runs,
        _last_busy_time=0,
    )
    assert BlockPool.propose_slot_count(fake_pool, pending_count) == expected


@pytest.mark.slow
def test_resizing_does_not_change_the_runs(monkeypatch):
    cells = [job.make_cell(runs=8, budget=3000)]
    expected = job.run_job(cells=cells, batch=8).runs
    proposals = []
    propose_slot_count = BlockPool.propose_slot_count

    def record_proposal(*arguments):
        proposals.append(propose_slot_count(*arguments))
        return proposals[-1]

    monkeypatch.setattr(pool, "COMPILE_SECONDS", 0.0)
    monkeypatch.setattr(pool, "SHRINK_FACTOR", 8)
    monkeypatch.setattr(BlockPool, "propose_slot_count", record_proposal)
    job.commit_every_step(monkeypatch.setattr)
    assert job.run_job(cells=cells, batch=8).runs == expected
    assert 1 in proposals
