"""The manual, read from its Markdown: its examples run, and its links and settings exist."""

import json
import re
import shlex
import string
from pathlib import Path

import pytest
import tiny
from PIL import Image

from imaginefsl_jax import cli
from imaginefsl_jax.config import BEST_CLIP, BEST_TOWERS, config_names, load_config, user_settings

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(?:^|[ '])(?:imaginefsl |python main\.py --config=)(.*?)['& ]*$", re.MULTILINE)


def commands(script, variables=None):
    """The words after the program's name, for each of our commands in a shell script."""
    script = string.Template(script.replace("\\\n", " ")).safe_substitute(variables or {})
    return [shlex.split(line, comments=True) for line in COMMAND.findall(script)]


def follow(page, section=""):
    """Runs a page's examples in order, and returns the Python ones' variables. The quickstart has its own test."""
    variables, text = {}, (CHECKOUT / page).read_text()
    for language, code in FENCE.findall(text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text):
        if language == "python":
            exec(code, variables)
        elif "quickstart" not in code:
            assert [cli.main(words) for words in commands(code)] == [0] * code.count("imaginefsl ")
    return variables


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """Holds the pictures that the examples name. Tiny towers lie in folders named like the default ones."""
    monkeypatch.chdir(tmp_path)
    tiny.write_siglip(BEST_CLIP)
    tiny.write_dinov2(BEST_TOWERS[0])
    for seed, name in enumerate(("photos", "labelled", "new", "dump")):
        tiny.write_classes(name, 6, seed=seed)


def test_the_readme_and_the_python_page(users_folder):
    model = follow("README.md")["model"]
    assert model.predict("new/red/0.png") == ["red"] and Path("birds/model.json").exists()
    assert Path("runs/birds/report.html").exists() and list(Path("runs").glob("predict-*/sorted/red/*.png"))
    assert follow("docs/python.md")["results"]["accuracy"] == 100


def test_the_tutorial(users_folder):
    record = follow("docs/tutorial.md")["record"]
    assert record["label"] == Path(record["path"]).parent.name
    promised = {
        "runs/first": ("suggestions.html", "suggestions.csv"),
        "runs/birds": ("report.html", "held_out.csv"),
        "runs/dump": ("sorted/red", "predictions.csv", "report.html"),
        "runs/named": ("sorted",),
        "exported": ("classifier.json",),
    }
    assert not [name for folder, names in promised.items() for name in names if not Path(folder, name).exists()]


def test_the_onnx_example(users_folder):
    assert cli.main(["instant", "photos", "--workdir=runs/birds"]) == 0
    Image.open("new/green/0.png").save("bird.jpg")
    found = follow("docs/export.md", "ONNX")
    assert found["about"]["classes"][found["probabilities"].argmax()] == "green"
    agreement = json.loads(Path("graph/results.json").read_text())["agreement"]
    assert agreement["same_label"] == 100 and agreement["pictures"] == 24


def test_every_command_is_accepted():
    scripts = [code for page in PAGES for language, code in FENCE.findall(page.read_text()) if language == "bash"]
    assigned = re.findall(r'^([A-Z]+)=("[^"]*"|\S+)$', "\n".join(scripts), re.MULTILINE)
    variables = {name: " ".join(value.strip('"').split()) for name, value in assigned} | {"i": "0"}
    found = [words for script in scripts for words in commands(script, variables)]
    assert len(found) > 30
    for job, *words in found:
        if job != "baselines/residual":  # The reader writes this one.
            cli.read_command(job, [word for word in words if not word.startswith("--workdir=")])


def test_every_setting_exists():
    known = {key for name in config_names() for key in user_settings(load_config(name))}
    groups = "|".join({key.partition(".")[0] for key in known if "." in key})
    named = re.compile(rf"--config\.([a-z_.]+)|`((?:{groups})\.(?!pth`)[a-z_]+)[`=]")
    keys = {flag or quoted for page in PAGES for flag, quoted in named.findall(page.read_text())}
    assert len(keys) > 30 and not keys - known


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_exists():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    assert len(links) > 30
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"


def test_the_source_names_only_pages_that_exist():
    files = [
        path for folder in ("imaginefsl_jax", "configs", "benchmarks") for path in CHECKOUT.glob(f"{folder}/**/*.py")
    ]
    pointers = [(path, page) for path in files for page in re.findall(r"docs/\w+\.md", path.read_text())]
    assert pointers and not [(path, page) for path, page in pointers if not (CHECKOUT / page).exists()]
