"""How a config is found, changed by a user and checked."""

import copy
import math
import runpy
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, FrozenConfigDict

from imaginefsl_jax.config.shared import few_shot_settings
from imaginefsl_jax.disk.resources import CONFIGS
from imaginefsl_jax.errors import UserError, abridged, check_choice
from imaginefsl_jax.setting import Setting, as_typed, convert, describe, plain

# The jobs whose `method` picks the code that reads their other settings.
_JOBS_WITH_METHODS = ("few_shot", "homdino")


def config_names() -> list[str]:
    return sorted(path.relative_to(CONFIGS).with_suffix("").as_posix() for path in CONFIGS.rglob("*.py"))


def config_file(name: str) -> Path:
    """The file for a path such as `configs/homdino.py` or a bundled name such as `homdino`."""
    if name.endswith(".py") and Path(name).is_file():
        return Path(name)
    bundled = name.removeprefix("configs/").removesuffix(".py")
    check_choice("config", bundled, config_names())
    return CONFIGS / f"{bundled}.py"


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config and sets dotted keys in it. Text is read as the type that the key has."""
    path = config_file(name)
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise UserError(f"{path} is not a config: it must define get_config(). Start from a file in configs/.")
    config = get_config()
    config.name = path.stem
    for setting in declared(config).values():  # A config that builds on another has defaults of its own.
        setting.default = setting.get()
    return override(config, overrides or {})


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Sets dotted keys in `config` itself, and refuses a value outside its setting's range."""
    known, rules = user_settings(config), declared(config)
    collector = next((rule for rule in rules.values() if rule.collects), None)
    passed_on = {key: value for key, value in overrides.items() if collector is not None and key not in known}
    for key, value in overrides.items():
        if key in passed_on:
            continue
        check_choice("setting", key, known)
        group, leaf = _group_of(config, key)
        rule = rules.get(key)
        example = known[key] if rule is None or known[key] is None else None if rule.automatic else rule.default
        try:
            group[leaf] = convert(value, group.get_type(leaf), example)
        except (TypeError, ValueError, SyntaxError, KeyError) as error:
            raise UserError(f"{key} must be {describe(group.get_type(leaf))}, not {value!r}.") from error
        _check_value(key, group[leaf], rules)
    if collector is not None and passed_on:
        words = [shlex.quote(f"{key}={as_typed(value)}") for key, value in passed_on.items()]
        collector.set(" ".join([collector.get(), *words]).strip())
    return config


def checked(config: ConfigDict, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A copy of `config` with the overrides, once every setting is in its range and its method has all it needs."""
    config = ConfigDict(config) if isinstance(config, FrozenConfigDict) else copy.deepcopy(config)
    config.unlock()
    for key, value in flatten(config).items():
        if (own := plain(value)) is not value and key not in declared(config):
            group, leaf = _group_of(config, key)
            del group[leaf]
            group[leaf] = own
    override(config, overrides or {})
    rules, values = declared(config), user_settings(config)
    # Plain values, as in a config that a user wrote, are held to the ranges that our own config gives them.
    rules = {key: rule for key, rule in rules.items() if rule.meaning or rule.allowed}
    has_plain = any(_rule(key, rules) is None for key in values)
    other_method = "method" in rules and config.job in _JOBS_WITH_METHODS and config.method != rules["method"].default
    if (has_plain or other_method) and (bundled := _bundled_for(config)):
        name, ours = bundled
        if _method(ours) == _method(config):
            _complete(config, name, ours)
        rules = declared(ours) | rules
    for key, value in values.items():
        _check_value(key, value, rules)
    return config


def declared(config: ConfigDict, prefix: str = "") -> dict[str, Setting]:
    """Each `Setting` under its dotted key. Plain values are left out."""
    found: dict[str, Setting] = {}
    for key, value in config.items(preserve_field_references=True):
        if isinstance(value, ConfigDict):
            found |= declared(value, f"{prefix}{key}.")
        elif isinstance(value, Setting):
            found[f"{prefix}{key}"] = value
    return found


def user_settings(config: ConfigDict) -> dict[str, Any]:
    """The settings that users may change, by dotted key."""
    return {key: value for key, value in flatten(config).items() if key not in ("job", "name")}


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> dict[str, Any]:
    """Every setting under its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping | ConfigDict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def option_words(text: str) -> dict[str, str]:
    """The settings in a text of KEY=VALUE words."""
    try:
        return dict(word.split("=", 1) for word in shlex.split(text))
    except ValueError as error:
        raise UserError(f'options must be KEY=VALUE words, as in "steps=100 clip=ID", not {text!r}.') from error


def _group_of(config: ConfigDict, key: str) -> tuple[ConfigDict, str]:
    groups, _, leaf = key.rpartition(".")
    return config[groups] if groups else config, leaf


def _rule(key: str, rules: Mapping[str, Setting]) -> Setting | None:
    """The values of a search list are held to the range of the setting that they are tried for."""
    return rules.get(key, rules.get(key.removeprefix("search.")))


def _check_value(key: str, value: Any, rules: Mapping[str, Setting]) -> None:
    if (rule := _rule(key, rules)) is not None:
        rule.check(key, value)
    items = value if isinstance(value, tuple | list) else [value]
    if any(isinstance(item, float) and math.isnan(item) for item in items):
        raise UserError(f"{key} must be a number, not nan.")


def _method(config: ConfigDict) -> str:
    return config.get("method", config.job) if config.job in _JOBS_WITH_METHODS else config.job


def _bundled_for(config: ConfigDict) -> tuple[str, ConfigDict] | None:
    """Our config for the job and method of this one or, for a method of the user's, our nearest for the job."""

    def same_job() -> Iterator[tuple[str, ConfigDict]]:
        for name in sorted(config_names(), key=lambda name: (name.rpartition("/")[2] != _method(config), "/" in name)):
            if (ours := load_config(name)).job == config.job:
                yield name, ours

    others = []
    for name, ours in same_job():
        if _method(ours) == _method(config):
            return name, ours
        others.append((name, ours))
    keys = flatten(config).keys()
    return max(others, key=lambda pair: len(keys & flatten(pair[1]).keys()), default=None)


def _complete(config: ConfigDict, name: str, ours: ConfigDict) -> None:
    """Gives `config` the keys that it lacks, unless that shows it to be the config of another method."""
    own, rules = flatten(config), declared(ours)
    missing = [key for key in rules if key not in own]
    # A config that differs only in keys which are empty, or which every method has, still describes this method.
    shared = declared(few_shot_settings(""))
    lacking = [key for key in missing if key not in shared and rules[key].default not in ("", ())]
    if lacking and config.job in _JOBS_WITH_METHODS:
        raise UserError(
            f"The method {_method(config)} needs settings that the config {config.name} lacks: {abridged(lacking)}. "
            f"Use --config={name} instead."
        )
    for key in missing:
        first, nested, _ = key.partition(".")
        if nested and first not in config:
            config[first] = {}
        group, leaf = _group_of(config, key)
        group[leaf] = rules[key]
