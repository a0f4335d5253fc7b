"""One attempt at one request, through the Anthropic SDK. Importing this takes seconds, so it is imported late."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2

from forkcli.model.reply import ModelError, Reply, Trouble
from forkcli.model.request import Body
from forkcli.protocol.blocks import Json

_TOO_LONG = re.compile(r"prompt is too long|context (window|length|size)|too many tokens", re.IGNORECASE)
_ADVICE = {
    401: "The key was refused. Check {key}",
    402: "The account cannot pay for this. Check its billing",
    403: "The key may not do this. Check {key} and what it is allowed",
    404: "The server has no such model or path. Check the model's name and the address",
}


class Transport:
    def __init__(self, url: str | None, key: str | None, key_name: str, headers: dict[str, str]) -> None:
        """With no URL and key, the SDK finds Anthropic's own."""
        self._key, self._key_name, self._headers = key, key_name, headers
        try:
            self._client = anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0)
        except (anthropic.AnthropicError, httpx2.InvalidURL, ValueError) as error:
            raise ModelError(f"The API client cannot be set up: {error}") from None

    async def send(self, body: Body, reply: Reply) -> None:
        headers = {"content-type": "application/json", "content-length": str(len(body)), **self._headers}
        request: Json = {"cast_to": object, "content": body, "options": {"headers": headers}}
        with self._translated():
            if not body.streams:
                reply.take_whole(await self._client.post("/v1/messages", **request))
                return
            events = await self._client.post("/v1/messages", **request, stream=True, stream_cls=_Events)
            async with events:
                async for event in events:
                    reply.feed(event)
        if not reply.complete:
            raise ModelError("The reply ended before it was complete.", "passing")

    async def send_whole(self, body: Json, reply: Reply) -> None:
        with self._translated():
            message: Any = await self._client.post("/v1/messages", cast_to=object, body=body)
            reply.take_whole(message)

    async def close(self) -> None:
        await self._client.close()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        host = self._client.base_url.netloc.decode()
        try:
            yield
        except anthropic.APIStatusError as error:
            raise self._refusal(error, host) from None
        except (anthropic.APIConnectionError, httpx2.TransportError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, httpx2.LocalProtocolError | httpx2.UnsupportedProtocol):  # its text may quote the key
                raise ModelError(f"The request cannot be sent. Check {self._key_name} and the address.") from None
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise ModelError(
                    f"{host} cannot be reached. Check the network and the address.", "unreachable"
                ) from None
            raise ModelError(f"The connection to {host} broke ({type(cause).__name__}).", "passing") from None
        except anthropic.AnthropicError as error:
            raise ModelError(f"The request failed: {error}") from None
        except UnicodeEncodeError:
            raise ModelError(f"{self._key_name} holds a character that no key has. Set it again.") from None
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise ModelError(f"{host} did not answer as a Messages server does ({error!r}).") from None

    def _refusal(self, error: anthropic.APIStatusError, host: str) -> ModelError:
        status, headers = error.status_code, error.response.headers
        said = " ".join((error.api_message or error.message).split())[:400].rstrip(".")
        if key := self._client.api_key:
            said = said.replace(key, "[key]") if len(key) > 8 else said
        if advice := _ADVICE.get(status):
            return ModelError(f"{advice.format(key=self._key_name)} ({host} answered {status}: {said}).")
        code = "" if status == 200 else f" {status}"
        return ModelError(f"{host} answered{code}: {said}.", _trouble(error, said), _retry_after(headers))


_Events = anthropic.AsyncStream[Any]


def _trouble(error: anthropic.APIStatusError, said: str) -> Trouble:
    status, told = error.status_code, error.response.headers.get("x-should-retry")
    if status == 413 or (status != 429 and _TOO_LONG.search(said)):
        return "too long"
    if status == 400 or error.type == "invalid_request_error":
        return (
            "thinking"
            if re.search("signature|`(redacted_)?thinking`", said)
            else "image"
            if "image" in said
            else "final"
        )
    if error.error_code == "enforced_spend_limit_reached" or (told == "false" and status != 200):
        return "final"
    if status == 429 or error.type == "rate_limit_error":
        return "busy"
    return "passing" if told == "true" or status in (200, 408, 409) or status >= 500 else "final"


def _retry_after(headers: httpx2.Headers) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) / scale
    return None
