"""Settings are read as their types, and checked before any work, however they are given."""

import copy
from pathlib import Path

import numpy as np
import pytest
from ml_collections import ConfigDict

from imaginefsl_jax import UserError, jobs
from imaginefsl_jax.config import (
    checked,
    config_names,
    few_shot_settings,
    load_config,
    settings,
    training_settings,
    user_settings,
)


def test_overrides_apply_to_a_copy_of_the_callers_config(colours, tmp_path):
    config = load_config("pack", {"data.root": colours})
    before = copy.deepcopy(config)
    assert jobs.run(config, {"images_per_shard": np.int64(12)}, tmp_path)["num_shards"] == 5
    assert config == before


def test_numpy_values_become_pythons():
    given = {"steps": np.int64(3), "learning_rate": np.float32(0.5), "augment": np.False_}
    config = load_config("finetune", given | {"search.epochs": np.arange(1, 3), "search.learning_rate": np.float32(1)})
    config.batch_size, config.own = np.int32(8), np.int64(2)
    config = checked(config)
    values = [config.steps, config.learning_rate, config.augment, config.batch_size, config.own]
    assert repr([*values, config.search.epochs, config.search.learning_rate]) == "[3, 0.5, False, 8, 2, (1, 2), (1.0,)]"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("facebook/dinov2-small", ("facebook/dinov2-small",)),
        (Path("a,b"), ("a,b",)),
        ("towers (2)", ("towers (2)",)),
        ("a, b", ("a", "b")),
        ("('a', 'b')", ("a", "b")),
        ([Path("a"), "b"], ("a", "b")),
        ("", ()),
    ],
)
def test_a_list_takes_one_value_or_several(given, expected):
    assert load_config("instant", {"towers": given}).towers == expected


@pytest.mark.parametrize("name", config_names())
def test_no_number_may_be_negative_or_nan(name):
    config = checked(load_config(name))
    for key, default in user_settings(config).items():
        *groups, leaf = key.split(".")
        kind = (config[".".join(groups)] if groups else config).get_type(leaf)
        if kind in (int, float) or (kind is tuple and default):
            for wrong in (-1, float("nan"), -float("inf")):
                with pytest.raises(UserError, match=f"{key} must be"):
                    checked(config, {key: wrong})


WRONG = [
    ("homdino", "teacher_momentum", 2.0),
    ("homdino", "heads.prototypes", 0),
    ("homdino", "learning_rate", float("inf")),
    ("baselines/mae", "mask_ratio", 1.0),
    ("finetune", "search.epochs", (10, 0)),
    ("finetune", "search.epochs", (1.5,)),
    ("finetune_lora", "search.lora_rank", (0,)),
    ("finetune", "steps", 2**31),
    ("instant", "framing", "center"),
    ("table", "seeds", (1, -2)),
]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("name", "key", "value"), WRONG)
def test_a_config_given_directly_is_checked_before_any_work(name, key, value, plain, tmp_path):
    config = load_config(name)
    config.update_from_flattened_dict({key: value})
    with pytest.raises(UserError, match=key):
        jobs.run(ConfigDict(config.to_dict()) if plain else config, workdir=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_users_config_with_plain_values_is_held_to_the_shared_ranges():
    keys = training_settings(learning_rate=1e-3, epochs=10, search={"scale": (1.0, 2.0)}) | {"weight_decay": 0.1}
    config = few_shot_settings("residual", scale=1.0, **keys)
    assert checked(config, {"scale": "-3", "search.scale": "4,5"}).search.scale == (4, 5)
    for key, value in {"weight_decay": -1, "scale": "nan"}.items():
        with pytest.raises(UserError, match=key):
            checked(config, {key: value})


def test_a_users_copy_of_an_older_config_gets_the_newer_keys():
    config = checked(settings("evaluate", model="run", data={"root": "photos"}, clip="", precision="auto"))
    assert (config.model, config.cache, config.data.label_column) == ("run", True, "")


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("finetune_lora", "finetune"),
        ("finetune", "finetune_text"),
        ("baselines/tip_adapter", "gda"),
        ("baselines/synclr", "supervised"),
        ("baselines/gda", "instant"),
    ],
)
def test_a_config_may_run_another_method_whose_settings_it_has(name, method):
    config = checked(load_config(name), {"method": method})
    own = load_config(next(other for other in config_names() if other.rpartition("/")[2] == method))
    assert config.method == method
    assert {key for key in user_settings(own) if not key.startswith("search.")} <= user_settings(config).keys()
