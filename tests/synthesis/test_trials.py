import pytest
from PIL import Image

from imaginefsl_jax.errors import UserError
from imaginefsl_jax.synthesis.backends import Request
from imaginefsl_jax.synthesis.replies import Reply
from imaginefsl_jax.synthesis.trials import tried_for_images, tried_for_text


def tried(server):
    return [body["model"] for body in server.trials]


@pytest.mark.parametrize(
    ("settings", "models"),
    [
        ({}, ["strong", "small", "painter"]),
        ({"until": "captions"}, ["strong", "small"]),
        ({"until": "examples"}, ["strong"]),
        ({"preset": "sketch"}, ["strong", "painter"]),
        ({"llm.url": "", "llm.model": ""}, ["small", "painter"]),
    ],
)
def test_each_model_that_will_be_used_is_tried_once_and_a_finished_run_tries_none(synthesize, server, settings, models):
    for _ in range(2):
        synthesize(**settings)
        assert tried(server) == models


def test_finished_stages_are_not_tried_again(synthesize, server):
    synthesize(until="captions")
    server.trials.clear()
    synthesize()
    assert tried(server) == ["painter"]


@pytest.mark.parametrize(
    ("model", "answer", "message"),
    [
        ("small", lambda server: (400, {"error": "No such sampler"}), "caption_llm failed a trial.*No such sampler"),
        ("small", lambda server: server.chat("", "length"), "caption_llm.max_tokens"),
        ("small", lambda server: server.chat("<think>First, a teapot", "length"), "caption_llm.max_tokens"),
        ("painter", lambda server: (401, {}), "refused the API key"),
        ("painter", lambda server: server.black(), "pictures are black"),
    ],
)
def test_a_late_model_s_fault_shows_before_any_stage_is_paid_for(synthesize, server, model, answer, message):
    server.trial_fault = lambda body: answer(server) if body["model"] == model else None
    with pytest.raises(UserError, match=message):
        synthesize()
    assert not server.requests
    server.trial_fault = lambda body: None
    assert synthesize(**{"caption_llm.model": "other", "images.model": "another"})["images"] == 16


def test_one_blacked_out_trial_does_not_stop_the_job(synthesize, server):
    server.trial_fault = lambda body: server.black() if (body["model"], body["seed"]) == ("painter", 0) else None
    assert synthesize()["images"] == 16


def test_one_model_is_in_memory_at_a_time():
    loaded = set()

    class Model:
        def __init__(self, result):
            self.result = result

        def generate(self, requests, save):
            loaded.add(self)
            assert loaded == {self}
            save(0, self.result)
            return {}

        def close(self):
            loaded.discard(self)

    painter = tried_for_images(Model(Image.new("RGB", (8, 8), "red")))
    writer = tried_for_text(Model(Reply("One.")), "llm", tried_for_text(Model(Reply("Two.")), "caption_llm", painter))
    saved = {}
    writer.generate([Request("Count.", 0)], saved.__setitem__)
    assert saved == {0: Reply("One.")} and loaded == {writer.backend}
