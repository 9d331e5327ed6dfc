"""Each notebook in a Jupyter kernel, with the tiny CLIP and a few steps.

To run their install too, as Colab does, name the Python of a throwaway environment. That takes minutes:

    python3.13 -m venv /tmp/colab && /tmp/colab/bin/pip install -r tests/colabs/colab_packages.txt
    COLAB_PYTHON=/tmp/colab/bin/python pytest tests/colabs/test_notebooks.py
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

CHECKOUT = Path(__file__).parents[2]
NOTEBOOKS = {path.stem: path for path in (CHECKOUT / "colabs").glob("*.ipynb")}
COLAB_PYTHON = os.environ.get("COLAB_PYTHON")
# Colab's kernel has imported these before the first cell runs.
LOADED = "import matplotlib.pyplot, numpy, pandas, PIL.Image, requests"
UNCHANGED = """
import chardet, importlib.metadata
for name, module in {"numpy": numpy, "pillow": PIL, "jax": jax, "chardet": chardet}.items():
    assert importlib.metadata.version(name) == module.__version__, name
"""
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


@pytest.fixture(scope="function" if COLAB_PYTHON else "module")
def kernel(tmp_path_factory):
    """One for all notebooks, since importing JAX and PyTorch takes as long as running one."""
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    environment["IPYTHONDIR"] = str(tmp_path_factory.mktemp("ipython"))
    manager = AsyncKernelManager()
    if COLAB_PYTHON:
        subprocess.run([COLAB_PYTHON, "-m", "pip", "uninstall", "--yes", "imaginefsl-jax"], check=True)
        manager.kernel_spec.argv[0] = COLAB_PYTHON
    else:
        environment["PYTHONPATH"] = str(CHECKOUT)
    run_sync(manager.start_kernel)(env=environment, cwd=tmp_path_factory.mktemp("start"))
    yield manager
    run_sync(manager.shutdown_kernel)()


def execute(name, small, folder, kernel):
    """Runs a notebook, with `small` after the parameters. Gives the text and the number of pictures."""
    notebook = nbformat.read(NOTEBOOKS[name], 4)
    notebook.cells.insert(0, new_code_cell(f"%reset -f\nimport os\nos.chdir({str(folder)!r})"))
    if COLAB_PYTHON:
        skipped = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs", "tests")
        shutil.copytree(CHECKOUT, folder / "uploaded", ignore=skipped)
        notebook.cells.insert(0, new_code_cell(LOADED))
        notebook.cells.append(new_code_cell(LOADED + UNCHANGED))
    else:
        del notebook.cells[1]
    [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    parameters.source += small
    client = NotebookClient(notebook, km=kernel, timeout=900, startup_timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.text for output in outputs if output.get("name") == "stdout")
    return text, sum("image/png" in output.get("data", ()) for output in outputs)


def test_the_working_loop_with_nothing_uploaded(tiny_clip, tmp_path, kernel):
    text, pictures = execute("finetune", FEW_SHOT.format(clip=tiny_clip), tmp_path, kernel)
    _, corrected = map(float, re.findall(r"Estimated accuracy: ([\d.]+)", text))
    assert int(re.search(r"Right: (\d+) of 200", text)[1]) > 80
    assert re.search(r"From names alone: \d+ of 200", text)
    assert corrected > 50 and pictures == 4 and (tmp_path / "my_classifier.zip").exists()


def test_lora_and_export_with_an_uploaded_archive(tiny_clip, colours, tmp_path, kernel):
    shutil.make_archive(tmp_path / "photos", "zip", colours.parent, colours.name)
    text, pictures = execute("lora_export", FEW_SHOT.format(clip=tiny_clip), tmp_path, kernel)
    assert float(re.search(r"'accuracy': ([\d.]+)", text)[1]) >= 90 and not (tmp_path / "digits").exists()
    assert float(re.search(r"at most (\S+)\.", text)[1]) < 1e-4 and pictures == 3


def test_fractals_with_nothing_uploaded(tmp_path, kernel):
    text, pictures = execute("fractals_ofdb", OFDB, tmp_path, kernel)
    assert "'accuracy'" in text and pictures == 4 and list(tmp_path.glob("runs/export-*/network.pth"))
