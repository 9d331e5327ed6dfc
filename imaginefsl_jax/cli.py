"""The command line: `imaginefsl --config=NAME [--workdir=DIR] [--config.KEY=VALUE ...]`."""

import argparse
import ast
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from imaginefsl_jax.config import config_file, config_names, load_config, user_settings
from imaginefsl_jax.errors import UserError

_USAGE = "imaginefsl --config=NAME [--workdir=DIR] [--config.KEY=VALUE ...]"
# Jobs that can be shared by the hosts of a pod. The others never wait for another process.
_SINGLE_HOST_JOBS = ("synthesize", "pack", "export", "ofdb_generate")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(usage=_USAGE, add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    parser.add_argument("--workdir")
    parser.add_argument("-h", "--help", action="store_true")
    arguments, rest = parser.parse_known_args(argv)
    try:
        if arguments.help or not arguments.config:
            print(_job_help(arguments.config) if arguments.config else _help())
            return 0 if arguments.help else 2
        config = load_config(arguments.config, _overrides(rest))

        from imaginefsl_jax import hosts, jobs

        if config.job not in _SINGLE_HOST_JOBS:
            hosts.connect()
        results = jobs.run(config, workdir=arguments.workdir)
        if hosts.is_leader():
            print(_summary(results))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to go on.", file=sys.stderr)
        return 130
    return 0


def _overrides(words: Sequence[str]) -> dict[str, str]:
    """Reads `--config.KEY=VALUE`, `--config.KEY VALUE` and a bare `--config.KEY`, which means True."""
    overrides: dict[str, str] = {}
    waiting = None
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else "True"
            waiting = None if equals else key
        elif word.startswith("--"):
            raise UserError(f"Unknown option {word}. Settings are written like this: --config.{word[2:]}")
        elif waiting:
            overrides[waiting], waiting = word, None
        else:
            raise UserError(f"Unexpected argument {word!r}. Put quotes around a value that has spaces or a *.")
    return overrides


def _docstring(name: str) -> str:
    return ast.get_docstring(ast.parse(config_file(name).read_bytes())) or ""


def _help() -> str:
    names = config_names()
    width = max(map(len, names))
    lines = [f"  {name:{width}}  " + _docstring(name).partition("\n")[0] for name in names]
    return "\n".join([f"usage: {_USAGE}", "", "Configs (add --help to one to see its settings):", *lines])


def _job_help(name: str) -> str:
    lines = [f"  --config.{key}={value!r}" for key, value in user_settings(load_config(name)).items()]
    return "\n".join([_docstring(name), "", "Settings and their defaults (None is worked out by the job):", *lines])


def _summary(results: Mapping[str, Any]) -> str:
    """One line for each plain value; tables and lists stay in results.json."""
    plain = {key: value for key, value in results.items() if isinstance(value, str | int | float)}
    return "\n".join(f"{key}: {round(value, 4) if isinstance(value, float) else value}" for key, value in plain.items())
