import importlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from imaginefsl_jax import UserError, __version__, cli, usage
from imaginefsl_jax.config import commands, config_names, load_config, user_settings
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
    assert set(FIXED_NAMES.split()) | set(config_names()) <= set(shown.split())
    listed = re.findall(r"^  (\S+)  +[A-Z]", shown, re.MULTILINE)
    assert listed[:2] == ["instant", "predict"] and listed[-1].startswith("ablations/")


def test_examples_use_the_command_that_was_typed():
    command = [sys.executable, "main.py", "instant", "--help"]
    shown = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "usage: python main.py instant DATA.ROOT" in shown and "imaginefsl " not in shown


def test_the_version_and_a_missing_job(capsys):
    assert cli.main(["--version"]) == 0 and capsys.readouterr().out == f"imaginefsl {__version__}\n"
    assert cli.main([]) == 2 and "Name a job first" in capsys.readouterr().err
    assert cli.main(["instnat", "photos/"]) == 1 and "Did you mean instant?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("instant photos/", {"data.root": "photos/"}),
        ("instant --config.base_to_new photos/", {"data.root": "photos/", "base_to_new": True}),
        ("instant --config.cache no --config.seed 3 photos/", {"data.root": "photos/", "cache": False, "seed": 3}),
        ("predict runs/birds new/", {"model": "runs/birds", "images": "new/"}),
        ("predict new/", {"model": "", "images": "new/"}),
        ("predict runs/birds --config.images=new/", {"model": "runs/birds", "images": "new/"}),
        ("evaluate runs/birds test/", {"model": "runs/birds", "data.root": "test/"}),
        ("ofdb_finetune photos/", {"pretrained": "", "data.root": "photos/"}),
        ("table sets/ --config.clip=mine --config.steps=3", {"data.root": "sets/", "options": "clip=mine steps=3"}),
    ],
)
def test_main_inputs_go_to_their_settings(command, expected):
    name, *words = command.split()
    assert expected.items() <= user_settings(cli.read_command(name, words)).items()


def test_the_short_form_runs_a_job(colours, tmp_path, capsys):
    assert cli.main(["pack", str(colours), "--workdir", str(tmp_path / "out")]) == 0
    assert f"Packed 52 pictures from {colours} into 3 files." in capsys.readouterr().out
    assert cli.main(["predict", "run", "a.jpg", "b.jpg"]) == 1
    assert "predict takes [MODEL] IMAGES. Put quotes" in capsys.readouterr().err


def test_sigterm_ends_a_job_that_does_not_train(tmp_path):
    command = [sys.executable, str(ROOT / "main.py"), "ofdb_generate", "--config.categories=50000", "--workdir=out"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as child:
        try:
            while child.poll() is None and not (tmp_path / "out/config.json").exists():
                time.sleep(0.05)
            child.send_signal(signal.SIGTERM)
            message = child.communicate(timeout=120)[1]
        finally:
            child.kill()
    assert child.returncode == 130 and "Stopped." in message and "Traceback" not in message


@pytest.mark.parametrize("name", config_names())
def test_every_config_loads_and_explains_itself(name, capsys):
    assert callable(importlib.import_module(f"imaginefsl_jax.workflows.{WORKFLOWS[load_config(name).job]}").run)
    assert cli.main([f"--config={name}", "--help"]) == 0
    shown = capsys.readouterr().out
    assert f"    imaginefsl {name}" in shown and "main.py" not in shown
    for key in user_settings(load_config(name)):
        assert re.search(rf"\n  (\S+, or )?--config\.{re.escape(key)}=.*\n      \w+\W", shown), f"{key} has no meaning."


@pytest.mark.parametrize("name", config_names())
def test_the_examples_in_a_jobs_help_are_read(name):
    examples = re.findall(r"^    imaginefsl (.*)", usage.job_help(name).replace("\\\n", ""), re.MULTILINE)
    assert examples
    for typed in examples:
        job, *words = shlex.split(re.sub(r"[][]|--workdir=\S+", "", typed))
        assert cli.read_command(job, words).job == load_config(name).job


def test_a_jobs_help_explains_the_terms_in_it():
    explained = re.findall(r"^  (\S+)  ", usage.job_help("homdino").partition("\nTerms:")[2], re.MULTILINE)
    assert {"adapter", "HoM", "HoM-DINO", "teacher", "tower"} <= set(explained) and "LoRA" not in explained


def test_an_option_without_its_prefix_is_written_out():
    with pytest.raises(UserError, match=r"like this: --config\.data\.shots=4"):
        cli.read_command("instant", ["photos/", "--shots=4"])


PATHS = st.text(min_size=1).filter(lambda text: not text.startswith("~/"))


@given(st.just("") | PATHS, PATHS, st.booleans())
@example("-run", "--all of them", True)
def test_a_written_command_is_read_back(model, images, sort):
    values = {"model": model, "images": images, "sort": sort}
    _, job, *words = shlex.split(commands.command("predict", values))
    assert user_settings(cli.read_command(job, words)) == user_settings(load_config("predict", values))


@given(st.text().filter(lambda text: not text.startswith("~/")), st.integers(1, 10**6), st.floats(0, 1))
def test_values_arrive_as_they_were_typed(text, number, rate):
    words = [f"--config.data.root={text}", "--config.steps", str(number), f"--config.learning_rate={rate}"]
    config = cli.read_command("configs/finetune.py", [*words, "--config.search.enabled"])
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
        ("instant", {"method": "finetune"}, "Use --config=finetune instead"),
        ("baselines/mae", {"method": "homdino"}, "Use --config=homdino instead"),
        ("table", {"data__root": ".", "data__shots": 2}, "--config.shots="),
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
    assert done.returncode == 1 and "give its folder" in done.stderr and "Traceback" not in done.stderr


def test_a_missing_extra_is_named(refusal, tiny_clip, colours, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "teacher.pth").write_bytes(b"PK")
    message = refusal("finetune", clip=tiny_clip, data__root=colours, pretrained=tmp_path / "teacher.pth")
    assert 'pip install ".[torch]"' in message
    with pytest.raises(UserError, match="needs torch"):
        require("torch", "torch")
