import json

import pytest

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.prompts import class_prompts, read_descriptions, read_templates


def test_names_stay_text():
    prompts = class_prompts(["{x}", r"\1 {}", ""], ["a {} or {}, {other}."], [["big."], [], ["small."]])
    assert prompts == [["a {x} or {x}, {other}.", "big."], [r"a \1 {} or \1 {}, {other}."], ["small."]]


def test_templates_from_text_files_and_names(tmp_path):
    (tmp_path / "t.txt").write_bytes('a {}.\r\n\r\n"a {class}, in snow."\r\n'.encode("utf-16"))
    assert read_templates(tmp_path / "t.txt") == ("a {}.", "a {}, in snow.")
    assert read_templates("a b/w photo of {}, as on https://example.org") == (
        "a b/w photo of {}, as on https://example.org",
    )
    assert read_templates("dtd") == ("{} texture.",)
    assert len(set(read_templates("ensemble"))) == 7


def test_templates_without_a_place_for_the_name(tmp_path):
    (tmp_path / "t.txt").write_text("a {}.\na bird.")
    with pytest.raises(UserError, match="'a bird.' has no {}"):
        read_templates(tmp_path / "t.txt")
    with pytest.raises(UserError, match="neither a file nor a template"):
        read_templates("a photo of a")


def test_descriptions_match_by_name(tmp_path, said):
    (tmp_path / "d.json").write_text(json.dumps({"tench": ["green.", " "], "Sea Lake": "blue.", "kite": []}))
    assert read_descriptions(tmp_path / "d.json", ["sea_lake", "wren", "n01440764"]) == [["blue."], [], ["green."]]
    assert "wren" in said[0]
    with pytest.raises(UserError, match="none of the classes"):
        read_descriptions(tmp_path / "d.json", ["owl"])
