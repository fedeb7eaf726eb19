import jax
import pytest

from tests import pinned


@pytest.mark.parametrize("name", pinned.CASES)
def test_cpu_runs_match_the_pinned_digests(name):
    assert pinned.compute_digest(name, device="cpu") == pinned.load_pinned_digest(name)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("name", pinned.CASES)
def test_gpu_kernels_match_the_pinned_digests(name, caplog):
    assert pinned.compute_digest(name, device="gpu") == pinned.load_pinned_digest(name)
    assert not caplog.messages
