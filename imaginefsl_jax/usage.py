"""What `--help` prints."""

import ast
import re
import textwrap

from imaginefsl_jax.config import config_file, config_names, declared, load_config, user_settings
from imaginefsl_jax.config.commands import main_inputs, option, program
from imaginefsl_jax.config.terms import terms_in
from imaginefsl_jax.setting import Range, Setting

# A name that ends in a slash stands for the configs in that folder.
_GROUPS = {
    "Classify your pictures": ("instant", "predict", "suggest", "evaluate", "export"),
    "ImagineFSL, which trains a small adapter on frozen CLIP": (
        *("quickstart", "finetune", "finetune_lora", "finetune_bank"),
        *("synthesize", "homdino", "homdino_fixed_mask", "pack"),
    ),
    "The paper's tables and figures": ("table", "figures"),
    "Pretraining on fractals (OFDB, the one-instance fractal database)": (
        *("ofdb_generate", "ofdb_pretrain", "ofdb_finetune", "ofdb_prune"),
    ),
    "Baselines": ("baselines/",),
    "Ablations": ("ablations/",),
    "Other jobs": ("",),
}
_RARELY_SET = ("seed", "precision", "cache", "chunk_size", "checkpoint_every", "log_every")
_WORKDIR = "The folder for the results. The same command resumes a run there. Unset, a folder under runs/."
_WIDTH = 118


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
        "inputs, settings and terms, and --version prints the release.",
    ]
    for title, members in _GROUPS.items():
        names = [name for member in members for name in remaining if _belongs(name, member)]
        remaining = [name for name in remaining if name not in names]
        if names:
            lines += ["", f"{title}:", *(f"  {name:{width}}  " + _docstring(name).partition("\n")[0] for name in names)]
    return "\n".join(lines)


def job_help(name: str) -> str:
    config, command = load_config(name), program()
    rules, inputs, values = declared(config), main_inputs(config), user_settings(config)
    usage = ["usage:", command, name, *input_names(inputs), "[--workdir=DIR] [--config.KEY=VALUE ...]"]
    lines = [" ".join(usage), "", _as_typed(_docstring(name), command)]

    def entry(key: str) -> tuple[str, str]:
        shown = option(key, "" if values[key] is None else values[key])
        return f"{key.upper()}, or {shown}" if key in inputs else shown, _meaning(key, rules)

    own = sorted(values.keys() - inputs.keys() - set(_RARELY_SET), key=lambda key: (not key.startswith("data."), key))
    sections = {
        "Inputs and results": [*map(entry, inputs), ("--workdir=DIR", _WORKDIR)],
        "Settings and their defaults": [entry(key) for key in own],
        "Rarely needed": [entry(key) for key in _RARELY_SET if key in values],
    }
    for title, entries in sections.items():
        lines += ["", f"{title}:"] * bool(entries)
        for typed, meaning in entries:
            lines += [f"  {typed}", *textwrap.wrap(meaning, _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)]
    if terms := terms_in("\n".join(lines)):
        width = max(map(len, terms))
        lines += ["", "Terms:", *(f"  {term:{width}}  {meaning}" for term, meaning in terms.items())]
    return "\n".join(lines)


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
    return re.sub(r"python main\.py (?:--config=configs/(\S+)\.py)?", lambda found: f"{command} {found[1] or ''}", text)
