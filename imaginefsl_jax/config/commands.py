"""How a job and its settings are typed in a shell."""

import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax.config.loading import declared, load_config, user_settings
from imaginefsl_jax.setting import Setting, as_typed


def program() -> str:
    """The command as the user typed it."""
    return shlex.join(["python", sys.argv[0]]) if os.path.basename(sys.argv[0]) == "main.py" else "imaginefsl"


def main_inputs(config: ConfigDict) -> dict[str, Setting]:
    """The settings that the short form gives by position, in order."""
    rules = declared(config)
    return {key: rules[key] for key in sorted(rules, key=lambda key: rules[key].place) if rules[key].place}


def option(key: str, value: Any) -> str:
    text = as_typed(value)
    return f"--config.{key}={shlex.quote(text) if text else ''}"


def command(job: str, settings: Mapping[str, Any], workdir: str | None = None) -> str:
    """The short form, ready to paste. Settings that the job lacks, or has by default, are left out."""
    config = load_config(job)
    changed = {
        key: settings[key] for key, default in user_settings(config).items() if settings.get(key, default) != default
    }
    words = [program(), job]
    for key in main_inputs(config):
        if key in changed and not as_typed(changed[key]).startswith("-"):
            words.append(shlex.quote(as_typed(changed.pop(key))))
    words += [f"--config.{key}" if value is True else option(key, value) for key, value in changed.items()]
    return " ".join(words + ([f"--workdir={shlex.quote(workdir)}"] if workdir else []))
