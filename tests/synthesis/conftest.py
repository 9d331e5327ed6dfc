"""An OpenAI-compatible server on loopback whose answers depend on the request alone."""

import base64
import http.server
import io
import json
import re
import threading

import numpy as np
import pytest
from PIL import Image

from imaginefsl_jax import jobs
from imaginefsl_jax.synthesis.trials import IMAGE_PROMPT, TEXT_PROMPT


class MockServer(http.server.ThreadingHTTPServer):
    """`fault(body)` may return (status, payload) to send in place of the proper answer.

    Trial calls are kept apart, in `trials`, and meet `trial_fault`.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.trials, self.keys = [], [], set()
        self.fault = self.trial_fault = lambda body: None

    def handle_error(self, request, client_address):
        """Clients that timed out or were killed hang up."""

    @staticmethod
    def chat(text, finish_reason="stop"):
        return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}]}

    @staticmethod
    def picture(pixels):
        encoded = io.BytesIO()
        Image.fromarray(pixels).save(encoded, "PNG")
        return 200, {"data": [{"b64_json": base64.b64encode(encoded.getvalue()).decode()}]}

    def black(self):
        return self.picture(np.zeros((16, 16, 3), np.uint8))

    def answer(self, body):
        if "messages" not in body:
            return self.picture(np.random.default_rng(body["seed"]).integers(0, 256, (16, 16, 3), np.uint8))
        if count := re.search(r"of (\d+) strings", body["prompt"]):
            items = [f"trait {body['seed']}x{number}" for number in range(int(count[1]))]
            return self.chat(f"Here you are:\n```json\n{json.dumps(items)}\n```")
        attribute = re.findall(r"attribute: ([^;]+);", body["prompt"])[-1]
        return self.chat(f'"Picture number {body["seed"]} shows {attribute}."')


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" in body:
            body["prompt"] = body["messages"][0]["content"]
        trial = body["prompt"] in (TEXT_PROMPT, IMAGE_PROMPT)
        (self.server.trials if trial else self.server.requests).append(body)
        self.server.keys.add(self.headers["Authorization"])
        status, payload = (self.server.trial_fault if trial else self.server.fault)(body) or self.server.answer(body)
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.send_response(status)
        for header in (("Content-Type", "application/json"), ("Content-Length", len(data)), ("retry-after-ms", 1)):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with MockServer() as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def names_file(tmp_path):
    path = tmp_path / "names.txt"
    path.write_text("heron\nkettle\n")
    return path


@pytest.fixture
def small_job(server, names_file):
    """Settings for 13 text calls and 8 images a class, all from the mock server."""
    counts = {"attributes": 4, "backgrounds": 4, "descriptions": 2, "examples": 3}
    models = {"llm": "strong", "caption_llm": "small", "images": "painter"}
    return {
        "classes": str(names_file),
        "until": "images",
        "captions": 4,
        "views": 2,
        **{f"counts.{key}": count for key, count in counts.items()},
        **{f"{key}.model": model for key, model in models.items()},
        **{f"{key}.url": server.url for key in models},
    }


@pytest.fixture
def synthesize(small_job, tmp_path):
    return lambda workdir="run", **overrides: jobs.run("synthesize", small_job | overrides, tmp_path / workdir)


@pytest.fixture
def contents(tmp_path):
    """The files of a workdir, but for those that record one call's settings, time or locks."""

    def read(workdir="run", pattern="**/*"):
        paths = [path for path in (tmp_path / workdir).glob(pattern) if path.is_file() and path.name[0] != "."]
        files = {path.relative_to(tmp_path / workdir).as_posix(): path.read_bytes() for path in paths}
        return {name: data for name, data in files.items() if name not in ("config.json", "results.json")}

    return read
