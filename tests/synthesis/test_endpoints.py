import collections
import itertools
import logging
import threading
import time

import pytest

from imaginefsl_jax.errors import UserError

KEY = "sk-test-0123456789abcdef"


def test_http_errors_and_time_outs_lose_nothing(synthesize, server, contents):
    synthesize("clean")
    tries = collections.Counter()

    def fault(body):
        tries[body["seed"]] += 1
        if tries[body["seed"]] == 1 and len(tries) in (3, 30):
            time.sleep(1.5)
        return {1: (429, {}), 2: (500, b"<html>Oops")}.get(tries[body["seed"]])

    server.fault = fault
    synthesize(**{"network.timeout": 1})
    assert contents() == contents("clean")


@pytest.mark.parametrize("garbage", [b"<html>", b"[]", {}, {"choices": [], "data": [{"b64_json": "AAAA"}]}])
def test_a_broken_answer_is_all_that_the_next_run_asks_for(synthesize, server, contents, garbage):
    synthesize("clean")
    victims = {next(body["seed"] for body in server.requests if body["model"] == "small" and "heron" in body["prompt"])}
    victims.add(server.requests[-1]["seed"])
    answered = len(server.requests)
    server.requests.clear()
    server.fault = lambda body: (200, garbage) if body["seed"] in victims else None
    with pytest.raises(UserError, match="(?s)'heron': captions.*'kettle': 1 images are missing"):
        synthesize()
    server.fault = lambda body: None
    synthesize()
    assert contents() == contents("clean")
    assert len(server.requests) == answered + 2


def test_bad_replies_are_asked_for_again(synthesize, server):
    bad = [("",), (None,), ("I'm sorry, I can't help with that.",), ('["tra', "length"), ("\ud83d ???",)]
    replies = itertools.cycle(bad)

    def fault(body):
        first_try = "messages" in body and not body["prompt"].startswith("Try number 2")
        return server.chat(*next(replies)) if first_try else None

    server.fault = fault
    assert synthesize()["images"] == 16
    assert len(server.requests) == 2 * 26 + 16


def test_a_class_that_stays_bad_is_named_and_the_others_finish(synthesize, server, contents):
    server.fault = lambda body: server.chat("I cannot do that.") if "heron" in body["prompt"] else None
    with pytest.raises(UserError, match="(?s)1 of 2 classes.*'heron': factors, attributes.*I cannot do that"):
        synthesize(attempts=2)
    assert sum("heron" in body["prompt"] for body in server.requests) == 3 * 2
    assert len(contents(pattern="images/*/kettle/*")) == 8
    server.fault = lambda body: None
    assert synthesize(attempts=2)["images"] == 16
    assert len({body["seed"] for body in server.requests}) == len(server.requests)


def test_a_repeated_caption_is_not_accepted(synthesize, server):
    server.fault = lambda body: server.chat("A heron beside a kettle.") if body["model"] == "small" else None
    with pytest.raises(UserError, match="captions, base: .* repeated"):
        synthesize()


def test_an_outage_stops_the_job_early(synthesize, server):
    server.fault = lambda body: (503, {}) if body["model"] == "painter" else None
    with pytest.raises(UserError, match="requests in a row.*503"):
        synthesize(views=50, **{"network.retries": 0, "network.concurrency": 1})
    assert sum(body["model"] == "painter" for body in server.requests) < 100


def test_a_rejected_parameter_stops_the_job_and_can_be_removed(synthesize, server):
    error = {"error": {"message": "Unknown parameter", "param": "temperature"}}
    server.fault = lambda body: (400, error) if "temperature" in body else None
    with pytest.raises(UserError, match="Unknown parameter.*llm.options"):
        synthesize()
    assert synthesize(**{f"{key}.options": '{"temperature": null}' for key in ("llm", "caption_llm")})["images"] == 16


def test_a_reasoning_model_keeps_its_own_temperature(synthesize, server):
    error = {
        "error": {"message": "Only the default is supported.", "param": "temperature", "code": "unsupported_value"}
    }
    server.fault = server.trial_fault = lambda body: (400, error) if body.get("temperature", 1) != 1 else None
    assert synthesize()["images"] == 16
    sent = {(body["model"], body.get("temperature")) for body in server.requests}
    assert sent == {("strong", 1), ("small", None), ("painter", None)}


def test_black_pictures_are_not_trained_on_or_paid_for_again(synthesize, server, contents):
    server.fault = lambda body: server.black() if body["model"] == "painter" and body["seed"] % 2 else None
    results = synthesize()
    black = sum(body["model"] == "painter" and body["seed"] % 2 for body in server.requests)
    assert 0 < black == results["set_aside"] == len(contents(pattern="set_aside/**/*")) == 16 - results["images"]
    server.requests.clear()
    assert synthesize()["set_aside"] == black and not server.requests


def test_concurrency_is_bounded(synthesize, server):
    # The six factor requests pass only in threes, and a fourth at once would find no slot.
    barrier, slots, crowded = threading.Barrier(3, timeout=20), threading.Semaphore(3), []

    def fault(body):
        crowded.append(not slots.acquire(blocking=False))
        barrier.wait()
        time.sleep(0.05)
        slots.release()

    server.fault = fault
    synthesize(until="factors", **{"network.concurrency": 3})
    assert crowded == [False] * 6 and not barrier.broken


def test_the_key_reaches_the_server_and_nothing_else(synthesize, server, tmp_path, monkeypatch, caplog, capsys):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    caplog.set_level(logging.DEBUG)
    keys = {f"{key}.key_variable": "MY_KEY" for key in ("llm", "caption_llm", "images")}
    messages = []
    for answer in ((401, {"error": f"bad key {KEY}"}), (400, {"error": f"bad {KEY}"}), server.chat(f"Bearer {KEY}")):
        server.fault = lambda body, answer=answer: answer
        with pytest.raises(UserError) as caught:
            synthesize(**keys)
        messages.append(str(caught.value))
    server.fault = lambda body: None
    synthesize(**keys)
    assert server.keys == {f"Bearer {KEY}"}
    assert KEY not in "".join([*messages, caplog.text, *capsys.readouterr()])
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_openai_s_key_is_not_sent_to_another_server(synthesize, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    synthesize(until="factors")
    assert server.keys == {"Bearer none"}


def test_a_key_typed_into_a_setting_is_refused_unquoted(synthesize, server, tmp_path):
    with_password = server.url.replace("//", f"//me:{KEY}@")
    for setting in ({"llm.key_variable": KEY}, {"llm.url": f"{server.url}?key={KEY}"}, {"images.url": with_password}):
        with pytest.raises(UserError, match="environment variable") as caught:
            synthesize(**setting)
        assert KEY not in str(caught.value)
    assert not (tmp_path / "run").exists() and not server.requests
