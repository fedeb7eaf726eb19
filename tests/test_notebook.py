import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]


def read_notebook():
    return nbformat.read(ROOT / "docs" / "tour.ipynb", as_version=4)


def test_notebook_is_stored_without_outputs():
    notebook = read_notebook()
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_notebook_executes_and_renders_its_plots(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    # Empty directories hide other kernels with this name, so the kernel uses this interpreter.
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = NotebookClient(read_notebook(), timeout=300).execute(cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 5
    stdout_text = "".join(output.get("text", "") for output in outputs)
    assert "candidates per solution" in stdout_text
    assert "Food by part" in stdout_text
