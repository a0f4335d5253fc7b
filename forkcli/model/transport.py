"""One attempt at one request, through the Anthropic SDK. Importing this takes seconds, so it is imported late."""

import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp
import anthropic
import httpx2
import msgspec

from forkcli.model.reply import ModelError, Reply, Trouble
from forkcli.model.request import Body
from forkcli.protocol.blocks import Json

_PATH = "/v1/messages"
# The longest silence before or in a reply. A server on this machine may queue requests and read prompts on a CPU.
_SILENCE_SECONDS, _LOCAL_SILENCE_SECONDS = 300, 3600
_TOO_LONG = re.compile(r"prompt is too long|context (window|length|size)|too many tokens", re.IGNORECASE)
# These match a complaint about a block, not the bare word, which a workspace's or a tool's name may hold.
_BAD_THINKING = re.compile(
    r"invalid `?signature|`(redacted_)?thinking`.{0,30} block|content\.\d+\.(redacted_)?thinking\b"
    r"|thinking.{0,30}signature|signature.{0,30}thinking block",
    re.IGNORECASE,
)
_BAD_IMAGE = re.compile(
    r"content\.\d+\.image\b|(process|decode|invalid|unsupported|many|supports?) (the )?images?(?![\w'-])"
    r"|\bimages? (exceeds|dimensions|does not match|was specified|input|(is|are) (too|not supported))",
    re.IGNORECASE,
)
_ADVICE = {
    401: "The key was refused. Check {key}",
    402: "The account cannot pay for this. Check its billing",
    403: "The key may not do this. Check {key} and what it is allowed",
    404: "The server has no such model or path. Check the model's name and the address",
}
_UNREACHABLE = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_DECODER = msgspec.json.Decoder()


class Transport:
    def __init__(self, url: str | None, key: str | None, key_name: str, headers: dict[str, str]) -> None:
        """With no URL it is Anthropic's, and with no key the SDK looks for other credentials."""
        self._key_name, self._headers = key_name, dict[str, Any](headers)
        if url:  # the SDK adds these to every client, and they may hold a secret that is meant for Anthropic's
            for line in filter(None, os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")):
                self._headers[line.partition(":")[0].strip().lower()] = anthropic.omit
            self._headers["authorization"] = f"Bearer {key}"
        try:
            here = httpx2.URL(url or "").host in _LOOPBACK
            silence = _LOCAL_SILENCE_SECONDS if here else _SILENCE_SECONDS
            timeout = httpx2.Timeout(connect=10, read=silence, write=300, pool=None)
            # The SDK's other HTTP client walks its whole pool for each request, and parses streams in Python.
            http = anthropic.DefaultAioHttpClient(
                limits=httpx2.Limits(max_connections=0, keepalive_expiry=15),
                trust_env=not here,  # a proxy cannot reach this machine
            )
            self._client = anthropic.AsyncAnthropic(
                base_url=url, api_key=key, http_client=http, timeout=timeout, max_retries=0
            )
        except (anthropic.AnthropicError, httpx2.InvalidURL, ValueError) as error:
            raise ModelError(f"The API client cannot be set up: {error}") from None
        self._host = self._client.base_url.netloc.decode()
        self._secret = self._client.api_key or self._client.auth_token or ""
        if not re.fullmatch(r"[!-~]*", self._secret):
            raise ModelError(f"{key_name} holds a space or another character that no key has. Set it again.")
        if self._client.base_url.scheme not in ("http", "https"):
            raise ModelError("The server's address must start with http:// or https://. Check ANTHROPIC_BASE_URL.")

    async def send(self, body: Body, reply: Reply) -> None:
        headers = {"content-type": "application/json", "content-length": str(len(body)), **self._headers}
        with self._translated():
            response = await self._client.post(
                _PATH, cast_to=httpx2.Response, content=body, options={"headers": headers}, stream=True
            )
            assert isinstance(response, httpx2.Response)
            async with contextlib.aclosing(response):
                if body.streams:
                    await self._read_stream(response, reply)
                else:
                    reply.take_whole(json.loads(await response.aread()))
        if not reply.complete:
            raise ModelError("The reply ended before it was complete.", "passing")

    async def send_whole(self, body: Json, reply: Reply) -> None:
        with self._translated():
            message: Any = await self._client.post(_PATH, cast_to=object, body=body)
            reply.take_whole(message)

    async def close(self) -> None:
        await self._client.close()

    async def _read_stream(self, response: httpx2.Response, reply: Reply) -> None:
        async for events in _events(response):
            failure = next((event for event in events if event.get("error")), None)
            reply.feed(events[: events.index(failure)] if failure else events)
            if failure:
                raise self._refusal(response, failure)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except anthropic.APIStatusError as error:
            raise self._refusal(error.response, error.body) from None
        except (anthropic.APIConnectionError, httpx2.RequestError, aiohttp.ClientError) as error:
            causes: list[BaseException] = [error]
            while cause := causes[-1].__cause__:
                causes.append(cause)
            if any(isinstance(cause, _UNREACHABLE) for cause in causes):
                said = f"{self._host} cannot be reached ({causes[-1]}). Check the network and the address."
                raise ModelError(said, "unreachable") from None
            raise ModelError(
                f"The connection to {self._host} broke ({type(causes[-1]).__name__}).", "passing"
            ) from None
        except anthropic.AnthropicError as error:
            raise ModelError(f"The request failed: {error}") from None
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ModelError(f"{self._host} did not answer as a Messages server does ({error!r}).") from None

    def _refusal(self, response: httpx2.Response, body: object) -> ModelError:
        """For a status that refuses, or an error event in a stream, whose status was 200."""
        error = body.get("error", body) if isinstance(body, dict) else body
        details: Json = error if isinstance(error, dict) else {}
        status, said = response.status_code, " ".join(str(details.get("message") or error).split())
        said = (said.replace(self._secret, "[key]") if len(self._secret) > 8 else said)[:400].rstrip(".")
        if advice := _ADVICE.get(status):
            return ModelError(f"{advice.format(key=self._key_name)} ({self._host} answered {status}: {said}).")
        code = "" if status == 200 else f" {status}"
        trouble = _trouble(status, response.headers.get("x-should-retry"), details, said)
        return ModelError(f"{self._host} answered{code}: {said}.", trouble, _retry_after(response.headers))


async def _events(response: httpx2.Response) -> AsyncIterator[list[Json]]:
    """The events of each read, as dicts. Each is one `data:` line, and names its own type."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        yield [_decode(line[5:]) for line in lines if line.startswith(b"data:") and line.rstrip().endswith(b"}")]


def _decode(data: bytes) -> Any:
    try:
        return _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeError):  # half of a surrogate pair, which only json takes
        return json.loads(data.decode(errors="replace"))


def _trouble(status: int, should_retry: str | None, error: Json, said: str) -> Trouble:
    if status == 413 or (status != 429 and _TOO_LONG.search(said)):
        return "too long"
    if status == 400 or error.get("type") == "invalid_request_error":
        if _BAD_THINKING.search(said):
            return "thinking"
        return "image" if _BAD_IMAGE.search(said) else "final"
    if "enforced_spend_limit_reached" in str(error.get("details")) or (should_retry == "false" and status != 200):
        return "final"
    if status == 429 or error.get("type") == "rate_limit_error":
        return "busy"
    return "passing" if should_retry == "true" or status in (200, 408, 409) or status >= 500 else "final"


def _retry_after(headers: httpx2.Headers) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) / scale
    return None
