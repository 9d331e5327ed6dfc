"""The first cell of the notebooks and the installer that it runs, with a stand-in for pip."""

import runpy
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import nbformat
import numpy as np
import PIL
import pytest

COLABS = Path(__file__).parents[2] / "colabs"
CELLS = [nbformat.read(path, 4).cells for path in sorted(COLABS.glob("*.ipynb"))]
FIRST = CELLS[0][0].source


def test_no_outputs_are_stored_and_the_first_cells_differ_only_in_their_packages():
    assert not any(cell.get("outputs") or cell.get("execution_count") for cells in CELLS for cell in cells)
    assert {cells[0].source.replace('["torch"]', "") for cells in CELLS} == {FIRST}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A checkout whose installer prints `installed`, and an empty working folder where nothing is installed yet."""
    root = tmp_path / "far/away/imaginefsl-jax-main"
    for name in ("setup.py", "imaginefsl_jax/__init__.py", "colabs/install.py"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("def install(): print('installed')")
    (tmp_path / "content").mkdir()
    monkeypatch.chdir(tmp_path / "content")
    monkeypatch.setattr(metadata, "distributions", lambda name: iter(()))
    return root


@pytest.mark.parametrize("place", ["above", "uploaded", "zip", "asked", "git"])
def test_the_source_is_found_or_asked_for(checkout, place, monkeypatch, capsys):
    answer = {"asked": str(checkout), "git": checkout.as_uri()}
    if place == "above":
        monkeypatch.chdir(checkout / "colabs")
    elif place == "uploaded":
        shutil.move(checkout, ".")
    elif place == "zip":
        shutil.make_archive(checkout.name, "zip", checkout.parent)
    elif place == "git":
        for command in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m a"):
            subprocess.run(["git", *command.split()], cwd=checkout, check=True, capture_output=True)
    exec(FIRST, {"input": lambda question: answer[place]})
    assert capsys.readouterr().out == "installed\n"


def test_a_wrong_source_is_refused(checkout):
    with pytest.raises(ValueError, match="Set SOURCE"):
        exec(FIRST, {"input": lambda question: "elsewhere"})


@pytest.mark.parametrize(("codes", "message"), [([0], None), ([1, 0], "Restart the session"), ([1, 1], "pip's words")])
def test_imported_packages_are_held_or_else_a_restart_is_asked_for(monkeypatch, codes, message):
    held = []

    def pip(command, **options):
        assert {f"imaginefsl-jax[cuda] @ {COLABS.parent.resolve().as_uri()}", "torch"} <= set(command)
        held.append(Path(command[-1]).read_text().split() if "--constraint" in command else [])
        return subprocess.CompletedProcess(command, codes[len(held) - 1], stderr="pip's words")

    monkeypatch.setattr(subprocess, "run", pip)
    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr(sys, "platform", "linux")
    owners = {"numpy": ["numpy"], "PIL": ["pillow"], "chardet": ["chardet"], "not_imported": ["pytest"]}
    monkeypatch.setattr(sys, "modules", sys.modules | {"chardet": np})
    monkeypatch.setattr(metadata, "packages_distributions", lambda: owners)
    install = runpy.run_path(str(COLABS / "install.py"))["install"]
    if message:
        with pytest.raises(RuntimeError, match=message):
            install(["torch"])
    else:
        install(["torch"])
    assert {f"numpy=={np.__version__}", f"pillow=={PIL.__version__}", f"jax=={metadata.version('jax')}"} <= set(held[0])
    assert not any(pin.startswith(("pytest", "chardet")) for pin in held[0])
    assert ("chardet" in sys.modules) == bool(message)
    assert held[1:] == [[]] * (len(codes) - 1)
