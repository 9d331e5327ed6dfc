"""A workdir's `config.json`, and whether it describes the run that a command asks for."""

import dataclasses
import functools
import hashlib
import json
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from etils import epath
from ml_collections import ConfigDict

from imaginefsl_jax.config import DEFAULT_CLIP, declared, flatten, option_words
from imaginefsl_jax.disk.files import write_json
from imaginefsl_jax.errors import UserError

FORMAT_VERSION = 2
RECORD = "config.json"
# These change how a run is carried out, not what it computes.
ALWAYS_FREE = ("name", "checkpoint_every", "log_every", "chunk_size", "cache")
# The values with which a setting asks for nothing special.
_NEUTRAL: tuple[Any, ...] = (None, False, "", "auto", [])
_updating = threading.RLock()


class Fingerprinted(Protocol):
    """It may also have `format_1_fingerprint()`, which gives what release 0.1.0 recorded for it."""

    def fingerprint(self) -> str: ...


Input = str | Fingerprinted | Sequence[str | Fingerprinted | None] | None


def read_record(workdir: epath.PathLike) -> dict[str, Any]:
    """A workdir's `config.json`."""
    path = epath.Path(workdir) / RECORD
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{workdir} was written by a newer release. Upgrade imaginefsl-jax to open it.")
        if not all(isinstance(record[key], dict) for key in ("settings", "inputs")):
            raise ValueError(path)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a run's config.json. Choose an empty folder for --workdir.") from error
    return record


def update_record(workdir: epath.Path, **entries: Any) -> None:
    with _updating:
        write_json(workdir / RECORD, read_record(workdir) | entries)


def began_in_format_1(record: Mapping[str, Any]) -> bool:
    return record["format_version"] == 1 or bool(record.get("began_in_format_1"))


@dataclasses.dataclass(frozen=True)
class Differences:
    """What a command asks for that a record does not have, in words."""

    settings: list[str]
    inputs: list[str]

    def __bool__(self) -> bool:
        return bool(self.settings or self.inputs)

    def __str__(self) -> str:
        return "; ".join(self.settings + self.inputs)


class Request:
    """The run that a command asks for."""

    def __init__(self, config: ConfigDict, inputs: Mapping[str, Input], free: Collection[str]) -> None:
        self.name, self.free = config.name, (*ALWAYS_FREE, *free)
        self.settings = _as_json(config.to_dict())
        self._defaults = _as_json({key: setting.default for key, setting in declared(config).items()})
        self._parts = {key: _parts(value) for key, value in inputs.items()}
        self.inputs = {key: " ".join(map(_fingerprint, parts)) for key, parts in self._parts.items()}

    def identity(self) -> dict[str, Any]:
        """All that decides the result."""
        contents = {f"the contents of {key}": value for key, value in self.inputs.items()}
        return self._binding(self.settings) | contents

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()[:8]

    def differences(self, record: Mapping[str, Any]) -> Differences:
        was, now = self._binding(record["settings"]), self._binding(self.settings)
        is_automatic = {was.get("clip"), now.get("clip")} == {DEFAULT_CLIP, "."}  # An empty path is "." by now.
        if began_in_format_1(record) and was.get("method") == "instant" and is_automatic:
            was["clip"] = now["clip"]  # The default was written out then.
        same_config = record["settings"].get("name") == self.name

        def differs(key: str) -> bool:
            if key in was and key in now:
                return bool(was[key] != now[key])
            value = was[key] if key in was else now[key]
            if not same_config:
                return value not in (*_NEUTRAL, ".")
            # Another release added or removed this key. It counts only if the user has set it.
            return key in now and key in self._defaults and value != self._normal(key, self._defaults[key])

        raw_was, raw_now = flatten(record["settings"]), flatten(self.settings)
        settings = [_change(key, raw_was.get(key), raw_now.get(key)) for key in now | was if differs(key)]
        stored = record["inputs"]
        if record["format_version"] == 1:
            changed = [key for key in self.inputs if key in stored and stored[key] not in self._format_1_inputs[key]]
        else:
            changed = [key for key in self.inputs | stored if stored.get(key, "") != self.inputs.get(key, "")]
        inputs = [_change(f"the contents of {key}", stored.get(key), self.inputs.get(key)) for key in changed]
        return Differences(settings, inputs)

    @functools.cached_property
    def _format_1_inputs(self) -> dict[str, set[str]]:
        """Each way in which the jobs of release 0.1.0 joined an input's fingerprints."""
        old = {key: list(map(_format_1_fingerprint, parts)) for key, parts in self._parts.items()}
        return {key: {joint.join(parts) for joint in (" ", "-", "")} for key, parts in old.items()}

    def _binding(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that may not change, each in one spelling."""
        return {key: self._normal(key, value) for key, value in flatten(settings).items() if not self._is_free(key)}

    def _normal(self, key: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if key == "options":  # A table's settings for its method.
            return {name: given for name, given in option_words(value).items() if name not in ALWAYS_FREE}
        return os.path.normpath(value) if key in self.inputs or key == "clip" else value

    def _is_free(self, key: str) -> bool:
        return key in self.free or key.split(".")[0] in self.free


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _parts(value: Input) -> list[Any]:
    several = isinstance(value, Sequence) and not isinstance(value, str) and not hasattr(value, "fingerprint")
    return [part for part in (value if several else [value]) if part is not None]  # type: ignore[union-attr]


def _fingerprint(part: str | Fingerprinted) -> str:
    return part if isinstance(part, str) else part.fingerprint()


def _format_1_fingerprint(part: Any) -> str:
    return part.format_1_fingerprint() if hasattr(part, "format_1_fingerprint") else _fingerprint(part)


def _change(what: str, was: Any, now: Any) -> str:
    return f"{what} (was {was!r}, now {now!r})"
