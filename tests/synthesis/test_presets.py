import collections

import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.synthesis.draws import choose
from imaginefsl_jax.synthesis.presets import load_preset, preset_for

GENERAL = {"base": 45, "background": 40, "lighting": 10, "degradation": 5}
TABLE_S5 = {
    **dict.fromkeys(["imagenet", "caltech", "aircraft", "cars", "food", "pets", "flowers", "ucf101"], GENERAL),
    **dict.fromkeys(["dtd", "eurosat"], {"base": 100}),
    **dict.fromkeys(["sketch", "rendition"], {"base": 70, "background": 30}),
    "sun": {"base": 85, "lighting": 10, "degradation": 5},
}


@pytest.mark.parametrize("preset", TABLE_S5)
def test_proportions_are_those_of_table_s5(preset):
    recipe = load_preset(preset)
    assert recipe.counts(100) == TABLE_S5[preset]
    assert all(recipe.defaults[factor] for factor in recipe.factors)


def test_no_pattern_shrinks_when_the_total_grows():
    recipe = load_preset("imagenet")
    for total in range(60):
        before, after = recipe.counts(total), recipe.counts(total + 1)
        assert sorted(after[pattern] - before[pattern] for pattern in after) == [0, 0, 0, 1]


def test_presets_by_data_set():
    assert [preset_for(name) for name in ("sun397", "eurosat", "my photos")] == ["sun", "eurosat", "imagenet"]
    with pytest.raises(UserError, match="eurosat"):
        load_preset("euro")


def test_choices_are_even_and_survive_the_removal_of_another_value():
    values = [f"value {number}" for number in range(10)]
    before = [choose(values, 1, number)[0] for number in range(3000)]
    after = [choose(values[1:], 1, number)[0] for number in range(3000)]
    assert all(240 < count < 360 for count in collections.Counter(before).values())
    assert all(old == new for old, new in zip(before, after, strict=True) if old != values[0])
