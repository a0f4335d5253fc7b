"""Sort a server's refusal into a kind of error, by its status and its text."""

import re

import httpx2

from forkcli.protocol.blocks import Json
from forkcli.providers.provider import ErrorKind, ModelError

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


def refusal(response: httpx2.Response, body: object, *, host: str, key_name: str, secret: str) -> ModelError:
    """For a status that refuses, or an error event in a stream, whose status was 200."""
    error = body.get("error", body) if isinstance(body, dict) else body
    details: Json = error if isinstance(error, dict) else {}
    status, said = response.status_code, " ".join(str(details.get("message") or error).split())
    said = (said.replace(secret, "[key]") if len(secret) > 8 else said)[:400].rstrip(".")
    if advice := _ADVICE.get(status):
        text = f"{advice.format(key=key_name)} ({host} answered {status}: {said})."
        return ModelError(text, "no_money" if status == 402 else "fatal")
    code = "" if status == 200 else f" {status}"
    window = re.search(r"> (\d{4,}) maximum", said)
    return ModelError(
        f"{host} answered{code}: {said}.",
        _kind(status, response.headers.get("x-should-retry"), details, said),
        retry_after=_retry_after(response.headers),
        window=int(window[1]) if window else None,
    )


def _kind(status: int, should_retry: str | None, error: Json, said: str) -> ErrorKind:
    if status == 413 or (status != 429 and _TOO_LONG.search(said)):
        return "too_long"
    if status == 400 or error.get("type") == "invalid_request_error":
        if _BAD_THINKING.search(said):
            return "bad_reasoning"
        return "bad_image" if _BAD_IMAGE.search(said) else "fatal"
    if "enforced_spend_limit_reached" in str(error.get("details")):
        return "no_money"
    if should_retry == "false" and status != 200:
        return "fatal"
    if status == 429 or error.get("type") == "rate_limit_error":
        return "rate_limited"
    return "transient" if should_retry == "true" or status in (200, 408, 409) or status >= 500 else "fatal"


def _retry_after(headers: httpx2.Headers) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) / scale
    return None
