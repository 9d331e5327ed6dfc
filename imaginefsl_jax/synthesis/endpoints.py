"""Text and images from an OpenAI-compatible server, through the official client."""

import base64
import concurrent.futures
import functools
import logging
import os
import re
import urllib.parse
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax.errors import UserError, require
from imaginefsl_jax.inputs.pictures import read_picture
from imaginefsl_jax.synthesis.backends import Request, parse_options
from imaginefsl_jax.synthesis.replies import Reply

Result = TypeVar("Result")
logger = logging.getLogger(__name__)
# This many requests in a row that fail after all their retries mean that the server is down or the quota is spent.
_OUTAGE = 16
_HTTP_RETRIED = (408, 409, 429)


class _Unusable(Exception):
    """The server answered, but with no result."""


class Endpoint(Generic[Result]):
    """Sends a bounded number of requests at a time. Retries and their delays are the client's own."""

    def __init__(self, settings: ConfigDict, key: str, network: ConfigDict):
        self._settings, self._key, self._network = settings, key, network
        self._official = _checked_host(settings, key) == "api.openai.com" and settings.url.startswith("https:")
        self._options = parse_options(settings.options, key)
        self._failures_in_a_row = 0

    def generate(self, requests: Sequence[Request], save: Callable[[int, Result], None]) -> dict[int, str]:
        if not requests:
            return {}
        client = self._client
        failures = {}
        pool = concurrent.futures.ThreadPoolExecutor(self._network.concurrency)
        try:
            # Workers save, so that the answers in flight are kept even when this thread stops on an error or Ctrl-C.
            positions = {
                pool.submit(self._attempt, client, request, functools.partial(save, position)): position
                for position, request in enumerate(requests)
            }
            for future in concurrent.futures.as_completed(positions):
                if reason := future.result():
                    logger.warning("%s: %s", self._settings.url, reason)
                    failures[positions[future]] = reason
                    if self._failures_in_a_row >= _OUTAGE:
                        raise self._stop(f"failed {_OUTAGE} requests in a row ({reason})", "When it is back")
        finally:
            pool.shutdown(cancel_futures=True)
        return failures

    def close(self) -> None:
        if "_client" in vars(self):
            vars(self).pop("_client").close()

    def _call(self, client: Any, request: Request) -> Result:
        raise NotImplementedError

    def _attempt(self, client: Any, request: Request, save: Callable[[Result], None]) -> str | None:
        """Saves one result, or says why there is none."""
        openai = require("openai", "synthesis")
        try:
            result = self._call(client, request)
        except openai.APIStatusError as error:
            return self._judge(error)
        except openai.APIConnectionError as error:
            self._failures_in_a_row += 1
            return "timed out" if isinstance(error, openai.APITimeoutError) else "no connection"
        except _Unusable as error:
            self._failures_in_a_row += 1
            return str(error)
        self._failures_in_a_row = 0
        save(result)
        return None

    def _judge(self, error: Any) -> str:
        """Describes an HTTP error, and stops the job if every other request would meet it too."""
        status, prefix = error.status_code, f"--config.{self._key}"
        if status in (401, 403):
            # The body is left out: servers quote a part of the key in it.
            remedy = f"Put a valid key in an environment variable and name that in {prefix}.key_variable; then"
            raise self._stop(f"refused the API key (HTTP {status})", remedy) from None
        reason = f"HTTP {status}: {' '.join(self._redact(error.response.text).split())[:300]}"
        if status in (402, 404, 405) or error.param not in (None, "prompt", "messages"):
            remedy = f"Check {prefix}.url (it usually ends in /v1), {prefix}.model and {prefix}.options; then"
            raise self._stop(f"answered {reason}", remedy) from None
        if status >= 500 or status in _HTTP_RETRIED:
            self._failures_in_a_row += 1
        return reason

    def _stop(self, what: str, remedy: str) -> UserError:
        return UserError(f"{self._settings.url} {what}. {remedy}, run the command again. All answers so far are saved.")

    def _body(self, **fields: Any) -> dict[str, Any]:
        """The fields of a request, with the user's options on top. An option of null removes a field."""
        return {name: value for name, value in (fields | self._options).items() if value is not None}

    def _redact(self, text: str) -> str:
        # A shorter key is a placeholder such as "EMPTY" or "ollama", and may well be a word of a caption.
        return text.replace(self._secret, "[key]") if len(self._secret) >= 8 else text

    @functools.cached_property
    def _secret(self) -> str:
        # OpenAI's key goes to OpenAI alone, unless the user asks for it by name.
        variable = self._settings.key_variable or ("OPENAI_API_KEY" if self._official else "")
        secret = os.environ.get(variable, "").strip() if variable else ""
        if variable and not re.fullmatch(r"[!-~]+", secret):
            raise UserError(f"Put the API key for {self._settings.url}, and nothing else, in the variable {variable}.")
        return secret

    @functools.cached_property
    def _client(self) -> Any:
        return require("openai", "synthesis").OpenAI(
            base_url=self._settings.url,
            api_key=self._secret or "none",
            timeout=self._network.timeout,
            max_retries=self._network.retries,
        )


class ChatEndpoint(Endpoint[Reply]):
    def _call(self, client: Any, request: Request) -> Reply:
        try:
            return self._chat(client, request)
        except require("openai", "synthesis").BadRequestError as error:
            # OpenAI's reasoning models take no temperature, and only this answer tells which models those are.
            if error.param != "temperature" or not str(error.code).startswith("unsupported"):
                raise
        logger.warning("%s takes no temperature but its own, so none is sent.", self._settings.model)
        self._options["temperature"] = None
        return self._chat(client, request)

    def _chat(self, client: Any, request: Request) -> Reply:
        # OpenAI's reasoning models reject max_tokens, and Ollama ignores its successor.
        limit = "max_completion_tokens" if self._official else "max_tokens"
        response = client.chat.completions.with_raw_response.create(
            model=self._settings.model,
            messages=[{"role": "user", "content": request.prompt}],
            extra_body=self._body(
                seed=request.seed, temperature=self._settings.temperature, **{limit: self._settings.max_tokens}
            ),
        )
        try:
            choice = response.parse().choices[0]
            return Reply(self._redact(choice.message.content or ""), choice.finish_reason == "length")
        except (ValueError, AttributeError, LookupError, TypeError):
            raise _Unusable("the answer is not a chat completion") from None


class ImageEndpoint(Endpoint[Image.Image]):
    def _call(self, client: Any, request: Request) -> Image.Image:
        # OpenAI's own image models take neither field, and always answer in base64.
        fields = {} if self._official else {"seed": request.seed, "response_format": "b64_json"}
        size = self._settings.size
        response = client.images.with_raw_response.generate(
            model=self._settings.model,
            prompt=request.prompt,
            extra_body=self._body(size=f"{size}x{size}" if size else None, **fields),
        )
        try:
            # A link is never followed: it could lead to a host that the user did not name.
            return read_picture(base64.b64decode(response.parse().data[0].b64_json))
        except (ValueError, AttributeError, LookupError, TypeError, UserError):
            raise _Unusable("the answer holds no readable image in b64_json") from None


def _checked_host(settings: ConfigDict, key: str) -> str:
    """The endpoint's host. Settings are written to config.json, so those that may hold a key are refused unquoted."""
    try:
        url = urllib.parse.urlsplit(settings.url)
        plain = url.scheme in ("http", "https") and url.port != 0 and not (url.username or url.password or url.query)
    except ValueError:
        plain = False
    if not plain or not url.hostname:
        raise UserError(
            f"--config.{key}.url must look like http://localhost:8000/v1, with no password or query. "
            f"A key belongs in an environment variable, named by --config.{key}.key_variable."
        )
    if not settings.model:
        raise UserError(f"--config.{key}.url is set, so set --config.{key}.model to a model that it serves.")
    return url.hostname
