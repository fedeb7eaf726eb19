import json
import os
import subprocess
import sys
import zlib

import jax
import pytest

from jaxgp.engine.compilation_cache import remove_corrupt_cache_entries
from tests.engine import job

COMPILE = """
import sys, jax
from pathlib import Path
from jaxgp.backend.jax_internals import get_cache_decompressor
from jaxgp.engine.compilation_cache import remove_corrupt_cache_entries
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_compilation_cache_max_size", 1 << 20)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
remove_corrupt_cache_entries(Path(sys.argv[1]), get_cache_decompressor())
jax.jit(lambda x: x + 1)(1)
"""


def test_jax_recreates_a_truncated_entry(tmp_path):
    command = [sys.executable, "-W", "error::UserWarning", "-c", COMPILE, tmp_path / "cache"]
    subprocess.run(command, cwd=job.ROOT, check=True)
    [entry] = (tmp_path / "cache").glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    subprocess.run(command, cwd=job.ROOT, check=True)
    assert entry.stat().st_size > 100


@pytest.fixture
def set_max_size():
    name = "jax_compilation_cache_max_size"
    original = jax.config.values[name]
    yield lambda size: jax.config.update(name, size)
    jax.config.update(name, original)


def test_only_corrupt_entries_are_deleted_and_only_changed_entries_are_read(tmp_path, set_max_size):
    set_max_size(1 << 20)
    intact = zlib.compress(bytes(range(256)))
    for name, data in {
        "intact": intact,
        "truncated": intact[:-1],
        "empty": b"",
        "orphan": intact,
    }.items():
        (tmp_path / f"{name}-cache").write_bytes(data)
        (tmp_path / f"{name}-atime").write_bytes(bytes(8))
    (tmp_path / "orphan-atime").unlink()
    remove_corrupt_cache_entries(tmp_path, zlib.decompress)
    assert sorted(os.listdir(tmp_path)) == [".jaxgp-checked", "intact-atime", "intact-cache"]
    later_time = (tmp_path / "intact-cache").stat().st_ctime_ns + 1
    (tmp_path / ".jaxgp-checked").write_text(str(later_time))
    read_entries = []
    remove_corrupt_cache_entries(tmp_path, read_entries.append)
    assert not read_entries


def test_unlimited_cache_keeps_entries_without_access_times(tmp_path, set_max_size):
    set_max_size(-1)
    data = zlib.compress(bytes(range(256)))
    (tmp_path / "intact-cache").write_bytes(data)
    (tmp_path / "truncated-cache").write_bytes(data[:-1])
    remove_corrupt_cache_entries(tmp_path, zlib.decompress)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["intact-cache"]


PRINT_CONFIG = """
import json, jax, jaxgp
from jaxgp.engine.compilation_cache import is_compilation_cache_enabled
jaxgp.configure()
is_caching = bool(is_compilation_cache_enabled())
print(json.dumps(jax.config.values | {"is_caching": is_caching}, default=str))
"""


@pytest.mark.parametrize(
    ("user_settings", "other_settings"),
    [
        ({}, {"jax_compilation_cache_max_size": 1 << 30, "is_caching": True}),
        (
            {"jax_compilation_cache_max_size": 12345, "jax_num_cpu_devices": 3},
            {"jax_persistent_cache_min_compile_time_secs": 0.1, "is_caching": True},
        ),
        (
            {"jax_compilation_cache_max_size": 0, "jax_persistent_cache_min_compile_time_secs": 7},
            {"is_caching": False},
        ),
        ({"jax_compilation_cache_dir": ""}, {"is_caching": False}),
    ],
)
def test_configure_respects_environment_variables(user_settings, other_settings, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    environment |= {name.upper(): str(value) for name, value in user_settings.items()}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    command = [sys.executable, "-c", PRINT_CONFIG]
    config = json.loads(subprocess.check_output(command, cwd=job.ROOT, env=environment))
    expected = user_settings | other_settings
    assert {name: config[name] for name in expected} == expected
