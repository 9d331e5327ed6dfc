"""Each notebook in a kernel of its own, with the tiny CLIP and a few steps."""

import re
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

CHECKOUT = Path(__file__).parents[2]
NOTEBOOKS = {path.stem: path for path in (CHECKOUT / "colabs").glob("*.ipynb")}
# The shapes of tests/workflows/test_few_shot.py, whose compilations are then shared.
FEW_SHOT = """
settings["clip"] = {clip!r}
training |= dict(steps=20, batch_size=8, learning_rate=1e-2, augment=False) | {{"adapter.depth": 1}}
"""
OFDB = """
categories = 3
network = {"network.image_size": 16, "network.patch": 8, "network.width": 16, "network.depth": 1}
training |= {"steps": 10, "batch_size": 16}
"""


def execute(name, small, folder, monkeypatch):
    """Runs all but the install, with `small` after the parameters. Gives the text and the number of pictures."""
    notebook = nbformat.read(NOTEBOOKS[name], 4)
    del notebook.cells[0]
    [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    parameters.source += small
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.setenv("IPYTHONDIR", str(folder / ".ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=600, startup_timeout=300).execute(cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.text for output in outputs if output.get("name") == "stdout")
    return text, sum("image/png" in output.get("data", ()) for output in outputs)


def test_fine_tuning_with_nothing_uploaded(tiny_clip, tmp_path, monkeypatch):
    text, pictures = execute("finetune", FEW_SHOT.format(clip=tiny_clip), tmp_path, monkeypatch)
    instant, _ = map(float, re.findall(r"'accuracy': ([\d.]+)", text))
    assert instant > 50 and pictures == 4 and (tmp_path / "my_classifier.zip").exists()


def test_lora_and_export_with_an_uploaded_archive(tiny_clip, colours, tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "photos", "zip", colours.parent, colours.name)
    text, pictures = execute("lora_export", FEW_SHOT.format(clip=tiny_clip), tmp_path, monkeypatch)
    assert float(re.search(r"'accuracy': ([\d.]+)", text)[1]) >= 90 and not (tmp_path / "digits").exists()
    assert float(re.search(r"at most (\S+)\.", text)[1]) < 1e-4 and pictures == 3


def test_fractals_with_nothing_uploaded(tmp_path, monkeypatch):
    text, pictures = execute("fractals_ofdb", OFDB, tmp_path, monkeypatch)
    assert "'accuracy'" in text and pictures == 4 and list(tmp_path.glob("runs/export-*/network.pth"))


@pytest.mark.parametrize("name", sorted(NOTEBOOKS))
def test_no_outputs_are_stored_and_the_first_cell_installs_from_its_source(name, monkeypatch, tmp_path):
    cells = nbformat.read(NOTEBOOKS[name], 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    asked = []

    def pip(command, **options):
        asked.append(command[-1])
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", pip)
    monkeypatch.chdir(CHECKOUT / "colabs")
    exec(cells[0].source, {})
    exec(cells[0].source.replace('SOURCE = ".."', 'SOURCE = "https://git.example/x.git"'), {})
    assert [requirement.split(" @ ")[1] for requirement in asked] == [
        CHECKOUT.as_uri(),
        "git+https://git.example/x.git",
    ]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="Set SOURCE"):
        exec(cells[0].source, {})
