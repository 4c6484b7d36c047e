"""The notebook runs as it stands."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def test_the_notebook_finds_the_planted_hospital(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", 4)
    check = "print([s for s, row in compared.iterrows() if list(row).count('retrain') == 2])"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert outputs[-1]["text"] == "['Eastgate']\n"
    plain, restyled = (
        o.data["image/svg+xml"] for o in outputs if "image/svg+xml" in o.get("data", {})
    )
    assert "five simulated hospitals" in restyled
    assert "five simulated hospitals" not in plain
    assert (tmp_path / "outputs" / "tutorial" / "report.html").is_file()
