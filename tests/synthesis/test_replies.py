import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imaginefsl_jax.synthesis.replies import MAX_WORDS, Reply, parse_caption, parse_list, parse_sentences

ITEMS = ["red beak", "the bird's crest", "long, thin legs"]
ARRAY = json.dumps(ITEMS)
CAPTION = "A heron with a red beak stands in a pond."


@pytest.mark.parametrize(
    "text",
    [
        ARRAY,
        repr(ITEMS),
        json.dumps(ITEMS, indent=2).replace("\n", "\r\n"),
        f"Sure! Here are [3] features:\n```python\nfeatures = {ARRAY}\n```\nSee [1] for more.",
        f'<think>Perhaps ["wings"]?</think>{ARRAY}',
        json.dumps({"features": ITEMS}),
        json.dumps([{"id": 1, "feature": item, "why": "visible"} for item in ITEMS]),
        ARRAY[:-1] + ",]",
        ARRAY[:-1],
        ARRAY[:-1] + ', "half a phra',
        json.dumps([*ITEMS, "Red beak.", "", 7, None, ["nested"], "..."]),
        "Features:\n1. **red beak**\n2) the bird's crest\n- long, thin legs\nThat is all.",
    ],
)
def test_a_list_is_found_in_its_wrapping(text):
    assert parse_list(Reply(text)) == ITEMS


def test_a_cut_off_bullet_is_dropped():
    assert parse_list(Reply("- red beak\n- long th", cut_off=True)) == ["red beak"]


@pytest.mark.parametrize(
    "text", ["", "[]", "I'm sorry, I can't help.", '["I cannot help with that."]', "<think>- a thought", "[{" * 5000]
)
def test_no_list(text):
    assert parse_list(Reply(text)) == []


def test_descriptions_may_come_as_prose():
    prose = f"Here is what a heron looks like. {CAPTION} Each sentence has under 30 words.\nThe heron also has a very"
    assert parse_sentences(Reply(prose, cut_off=True), "heron") == [CAPTION]
    assert parse_sentences(Reply("I'm sorry, I cannot describe a heron."), "heron") == []


def test_code_is_not_run(tmp_path):
    parse_list(Reply(f"['a' + open({str(tmp_path / 'ran')!r}, 'w').name]"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "reply",
    [
        Reply(CAPTION),
        Reply(f'Sure, here is a caption of the heron:\n\n"{CAPTION}"\n\nI hope that it helps.'),
        Reply(f"Here is the caption: {CAPTION}"),
        Reply(f'The caption for the heron is: "{CAPTION}"'),
        Reply(f"```text\n**Caption:** {CAPTION}\n```"),
        Reply(json.dumps({"caption": CAPTION}, indent=2)),
        Reply(json.dumps([CAPTION])),
        Reply(f"attribute: red beak; viewpoint: side view => {CAPTION}"),
        Reply(f"{CAPTION} Behind it the", cut_off=True),
        Reply(f"{CAPTION}\nAnother one would", cut_off=True),
        Reply(f"{CAPTION} " + "and on " * 60),
    ],
)
def test_a_caption_is_found_in_its_wrapping(reply):
    assert parse_caption(reply, "heron", ["red beak"]) == CAPTION


@pytest.mark.parametrize(
    "reply",
    [
        Reply(""),
        Reply("I’m sorry, but I can’t write a caption of a heron."),
        Reply("A heron with a red beak stands in", cut_off=True),
        Reply("heron heron heron heron heron heron"),
        Reply("attribute: red beak; viewpoint: side view of a heron"),
        Reply("Quarterly revenue rose in all regions."),
    ],
)
def test_no_caption(reply):
    assert parse_caption(reply, "heron", ["red beak"]) is None


def test_a_caption_that_leaves_out_the_class_gets_its_name():
    assert parse_caption(Reply("It scatters seed with a red beak."), "cat", ["red beak"]).startswith("cat: It")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text(max_size=6) | st.sampled_from([*"[]{}\"',:\n\\", "- ", "a heron ", "\ud800"])), st.booleans())
def test_any_reply_gives_short_printable_text(pieces, cut_off):
    reply = Reply("".join(pieces), cut_off)
    for text in [*parse_list(reply), parse_caption(reply, "heron", []) or "none"]:
        assert text and text.isprintable() and len(text.split()) <= MAX_WORDS + 1
