import json
import shutil
from functools import reduce
from operator import getitem

import pytest

import jaxgp
from jaxgp.storage.manifest import CellRecord, RunsManifest
from tests.engine import job
from tests.engine.own_problems import make_bowl_cell


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["seed"], "1"),
        (["shard", 1], None),
        (["versions"], None),
        (["cells", 0], []),
        (["cells", 0, "runs"], 2.5),
        (["cells", 0, "columns"], ["errors"]),
    ],
)
def test_error_names_the_invalid_key(path, value, finished_directory, tmp_path):
    manifest_path = shutil.copytree(finished_directory, tmp_path / "copy") / "experiment.json"
    manifest = json.loads(manifest_path.read_text())
    reduce(getitem, path[:-1], manifest)[path[-1]] = value
    manifest_path.write_text(json.dumps(manifest))
    dotted_path = ".".join(map(str, path))
    with pytest.raises(jaxgp.InputError, match=f"experiment.json: {dotted_path} is missing"):
        jaxgp.load(manifest_path.parent)


@pytest.mark.slow
def test_schema_declares_every_stored_key(tmp_path):
    cell = make_bowl_cell(runs=1, measures={"worst": lambda _, population: population.errors.max()})
    manifest = job.run_job(tmp_path, cells=[cell], history=True).manifest
    assert manifest.keys() == RunsManifest.__annotations__.keys()
    assert manifest["cells"][0].keys() == CellRecord.__annotations__.keys() - {"study"}
