"""The command line: `imaginefsl JOB [INPUT ...] [--workdir=DIR] [--config.KEY=VALUE ...]`."""

import _thread
import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from imaginefsl_jax import __version__, usage
from imaginefsl_jax.config import checked, load_config, user_settings
from imaginefsl_jax.config.commands import main_inputs, program
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.setting import is_truth

# The other jobs can be shared by the hosts of a pod. These never wait for another process.
_SINGLE_HOST_JOBS = ("synthesize", "pack", "export", "ofdb_generate")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(usage=f"{program()} JOB [INPUT ...]", add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    parser.add_argument("--workdir")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    arguments, rest = parser.parse_known_args(argv)
    name = arguments.config or (rest.pop(0) if rest and not rest[0].startswith("-") else None)
    try:
        with _sigterm_as_ctrl_c():
            if arguments.version:
                print(f"imaginefsl {__version__}")
            elif arguments.help:
                print(usage.job_help(name) if name else usage.overview())
            elif name:
                _run(read_command(name, rest), arguments.workdir)
            else:
                print(usage.overview(), flush=True)
                print(f"\nError: Name a job first, as in: {program()} instant photos/", file=sys.stderr)
                return 2
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to go on.", file=sys.stderr)
        return 130
    return 0


def read_command(name: str, words: Sequence[str]) -> ConfigDict:
    """The config with its main inputs, `--config.KEY=VALUE`, `--config.KEY VALUE` and a bare key, which means True."""
    config = load_config(name)
    known = user_settings(config)
    switches = [key for key, value in known.items() if isinstance(value, bool)]
    overrides: dict[str, str] = {}
    inputs: list[str] = []
    waiting = None
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else "True"
            waiting = None if equals else key
        elif word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            key = typed if typed in known else next((key for key in known if key.endswith(f".{typed}")), typed)
            raise UserError(f"Unknown option {word}. Settings are written like this: --config.{key}{equals}{value}")
        elif waiting and (waiting not in switches or is_truth(word)):
            overrides[waiting], waiting = word, None
        else:
            inputs.append(word)
            waiting = None
    return checked(config, _placed(config, inputs, overrides) | overrides)


def _placed(config: ConfigDict, words: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    """The setting that each main input goes to. Optional ones are filled last."""
    inputs = main_inputs(config)
    open_keys = [key for key in inputs if key not in given]
    if len(words) > len(open_keys):
        raise UserError(
            f"Unexpected argument {words[len(open_keys)]!r}: {config.name} takes "
            f"{' '.join(usage.input_names(inputs)) or 'no input'}. Put quotes around a value that has spaces or a *."
        )
    filled = sorted(open_keys, key=lambda key: inputs[key].optional)[: len(words)]
    return dict(zip([key for key in open_keys if key in filled], words, strict=True))


def _run(config: ConfigDict, workdir: str | None) -> None:
    from imaginefsl_jax import hosts, jobs
    from imaginefsl_jax.devices import process
    from imaginefsl_jax.workflows.reports.summary import summary

    if config.job not in _SINGLE_HOST_JOBS:
        hosts.connect()
    process.keep_compilations()
    results = jobs.run(config, workdir=workdir)
    if hosts.is_leader():
        # A dry run makes no workdir, and a console may be unable to show a name.
        text, encoding = summary(config, {"workdir": workdir} | results), sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def try_again(lost: Any) -> None:
        # Python drops an exception that lands in a finaliser or in JAX's callback for the garbage collector.
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            hook(lost)

    handler, hook = signal.signal(signal.SIGTERM, signal.default_int_handler), sys.unraisablehook
    sys.unraisablehook = try_again
    try:
        yield
    except ImportError as error:  # A compiled library reports an interrupt while it loads in this way.
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        if sys.unraisablehook is try_again:
            sys.unraisablehook = hook
        signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)
