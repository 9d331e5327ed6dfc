import importlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imaginefsl_jax import UserError, cli
from imaginefsl_jax.config import config_names, load_config
from imaginefsl_jax.errors import require
from imaginefsl_jax.jobs import WORKFLOWS

ROOT = Path(__file__).parents[1]
FIXED_NAMES = "quickstart homdino finetune finetune_lora instant predict export"
FIXED_NAMES += " ofdb_generate ofdb_pretrain ofdb_finetune synthesize"


def test_help_lists_every_job_without_importing_jax():
    script = (
        "import sys; from imaginefsl_jax import cli; assert cli.main(['--help']) == 0; assert 'jax' not in sys.modules"
    )
    shown = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert set(FIXED_NAMES.split()) <= set(shown.split())


@pytest.mark.parametrize("name", config_names())
def test_every_config_loads_and_explains_itself(name, capsys):
    assert callable(importlib.import_module(f"imaginefsl_jax.workflows.{WORKFLOWS[load_config(name).job]}").run)
    assert cli.main([f"--config={name}", "--help"]) == 0
    shown = capsys.readouterr().out
    assert f"configs/{name}.py" in shown and "--config.seed=" in shown


@given(st.text().filter(lambda text: not text.startswith("~/")), st.integers(1, 10**6), st.floats(0, 1))
def test_values_arrive_as_they_were_typed(text, number, rate):
    words = [f"--config.data.root={text}", "--config.steps", str(number), f"--config.learning_rate={rate}"]
    config = load_config("configs/finetune.py", cli._overrides([*words, "--config.search.enabled"]))
    assert (config.data.root, config.steps, config.learning_rate, config.search.enabled) == (text, number, rate, True)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("fintune", {}, "Did you mean finetune?"),
        ("finetune", {"batchsize": 8}, "Did you mean batch_size?"),
        ("finetune", {"shots": 8}, "Did you mean data.shots?"),
        ("finetune", {"steps": "many"}, "steps must be a whole number"),
        ("finetune", {"steps": 0}, "steps must be at least 1"),
        ("finetune", {"learning_rate": "nan"}, "learning_rate must be at least 0"),
        ("instant", {}, "data.root is not set"),
        ("instant", {"data__root": "no/such/folder"}, "no/such/folder"),
        ("homdino", {"data__root": "no/such/folder"}, "no/such/folder"),
        ("predict", {"model": "no/such/run"}, "does not exist"),
    ],
)
def test_mistakes_get_a_remedy_and_leave_no_workdir(refusal, tmp_path, name, settings, message):
    assert message in refusal(name, **settings)
    assert not list(tmp_path.iterdir())


def test_an_unreachable_hub_is_named(colours, tmp_path):
    with socket.socket() as closed:  # Ours, and never listening.
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        command = [sys.executable, str(ROOT / "main.py"), "--config=instant", f"--config.data.root={colours}"]
        environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_CACHE"} | hub
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "set clip to its folder" in done.stderr and "Traceback" not in done.stderr


def test_a_missing_extra_is_named(refusal, tiny_clip, colours, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "teacher.pth").write_bytes(b"PK")
    message = refusal("finetune", clip=tiny_clip, data__root=colours, pretrained=tmp_path / "teacher.pth")
    assert 'pip install ".[torch]"' in message
    with pytest.raises(UserError, match="needs torch"):
        require("torch", "torch")
