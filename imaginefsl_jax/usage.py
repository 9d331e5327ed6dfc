"""What `--help` prints."""

import ast
import os
import re
import sys
import textwrap

from imaginefsl_jax.config import config_file, config_names, declared, load_config, user_settings
from imaginefsl_jax.setting import Range, Setting

# A name that ends in a slash stands for the configs in that folder.
_GROUPS = {
    "Classify your pictures": ("instant", "predict", "suggest", "evaluate", "export"),
    "ImagineFSL": ("quickstart", "finetune", "finetune_lora", "synthesize", "homdino", "homdino_fixed_mask", "pack"),
    "The paper's tables and figures": ("table", "figures"),
    "Fractal pretraining (OFDB)": ("ofdb_generate", "ofdb_pretrain", "ofdb_finetune", "ofdb_prune"),
    "Baselines": ("baselines/",),
    "Ablations": ("ablations/",),
    "Other jobs": ("",),
}
_WIDTH = 118


def program() -> str:
    """The command as the user typed it."""
    return f"python {sys.argv[0]}" if os.path.basename(sys.argv[0]) == "main.py" else "imaginefsl"


def overview() -> str:
    command, remaining = program(), config_names()
    width = max(map(len, remaining))
    lines = [
        f"usage: {command} JOB [INPUT ...] [--workdir=DIR] [--config.KEY=VALUE ...]",
        "",
        f"  {command} instant photos/ --workdir=runs/birds    # learns from a folder for each class",
        f"  {command} predict runs/birds new/                 # labels new pictures",
        "",
        "JOB is a name below or the path of a config, and may be written --config=JOB. JOB --help explains its",
        "inputs and settings, and --version prints the release.",
    ]
    for title, members in _GROUPS.items():
        names = [name for member in members for name in remaining if _belongs(name, member)]
        remaining = [name for name in remaining if name not in names]
        if names:
            lines += ["", f"{title}:", *(f"  {name:{width}}  " + _docstring(name).partition("\n")[0] for name in names)]
    return "\n".join(lines)


def job_help(name: str) -> str:
    config, command = load_config(name), program()
    rules = declared(config)
    inputs = main_inputs(rules)
    lines = [
        " ".join(["usage:", command, name, *input_names(inputs), "[--workdir=DIR] [--config.KEY=VALUE ...]"]),
        "",
        _as_typed(_docstring(name), command),
        "",
        "Settings and their defaults:",
    ]
    values = user_settings(config)
    for key in dict.fromkeys([*inputs, *values]):
        value = values[key]
        shown = ",".join(map(str, value)) if isinstance(value, tuple | list) else "" if value is None else str(value)
        lines.append(f"  --config.{key}=" + (f'"{shown}"' if " " in shown else shown))
        lines += textwrap.wrap(_meaning(key, rules), _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def main_inputs(rules: dict[str, Setting]) -> dict[str, Setting]:
    """The settings that the short form gives by position, in order."""
    return {key: rules[key] for key in sorted(rules, key=lambda key: rules[key].place) if rules[key].place}


def input_names(inputs: dict[str, Setting]) -> list[str]:
    return [f"[{key.upper()}]" if rule.optional else key.upper() for key, rule in inputs.items()]


def _belongs(name: str, member: str) -> bool:
    return name.startswith(member) if member[-1:] in ("/", "") else name == member


def _meaning(key: str, rules: dict[str, Setting]) -> str:
    if key not in rules:
        tried = key.removeprefix("search.")
        return f"The values of {tried} that a search tries." if tried in rules else ""
    rule = rules[key]
    if isinstance(rule.allowed, Range):
        return f"{rule.meaning} ({rule.allowed})"
    return f"{rule.meaning} ({', '.join(rule.allowed)})" if rule.allowed else rule.meaning


def _docstring(name: str) -> str:
    return (ast.get_docstring(ast.parse(config_file(name).read_bytes()), clean=False) or "").strip()


def _as_typed(text: str, command: str) -> str:
    """A config's examples are written for a checkout."""
    return re.sub(r"python main\.py --config=configs/(\S+)\.py", lambda found: f"{command} {found[1]}", text)
