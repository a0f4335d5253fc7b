"""Sort a server's refusal into a kind of error, by its status and its text."""

import re
from collections.abc import Mapping

from forkcli.protocol.blocks import Json
from forkcli.providers.provider import ErrorKind, ModelError

_TOO_LONG = re.compile(
    r"(prompt|input) is too long|context (window|length|size)|too many tokens|input token count.{0,30} exceeds",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:> |model with )(\d{4,}) maximum"
    r"|(?:context (?:length is|length of only|size \()|n_ctx:|number of tokens allowed \() ?(\d{3,})"
)
# These match a complaint about a block, not the bare word, which a workspace's or a tool's name may hold.
_BAD_THINKING = re.compile(
    r"invalid `?signature|`(redacted_)?thinking`.{0,30} block|content\.\d+\.(redacted_)?thinking\b"
    r"|thinking.{0,30}signature|signature.{0,30}thinking block|encrypted content|of type 'reasoning'",
    re.IGNORECASE,
)
_BAD_IMAGE = re.compile(
    r"content\.\d+\.image\b|(process|decode|invalid|unsupported|many|supports?) (the )?images?(?![\w'-])"
    r"|\bimages? (exceeds|dimensions|does not match|was specified|input|(is|are) (too|not supported))",
    re.IGNORECASE,
)
# A model that takes only text. Servers say so under any status: llama.cpp's is 500, and OpenRouter's 404.
_TEXT_ONLY = re.compile(
    r"\bimage input|not support (images?|vision|multimodal)\b|not a multimodal model|at most 0 image"
    r"|\b(image_url|input_image)\b|content must be a string",
    re.IGNORECASE,
)
_KINDS_BY_CODE: dict[str, ErrorKind] = {
    "context_length_exceeded": "too_long",
    "exceed_context_size_error": "too_long",
    "invalid_encrypted_content": "bad_reasoning",
    "insufficient_quota": "no_money",
    "rate_limit_exceeded": "rate_limited",
    "slow_down": "rate_limited",
    "invalid_prompt": "fatal",
}
_ADVICE = {
    401: "The key was refused. Check {key}",
    402: "The account cannot pay for this. Check its billing",
    403: "The key may not do this. Check {key} and what it is allowed",
    404: "The server has no such model or path. Check the model's name and the address",
}


def refusal(
    status: int, headers: Mapping[str, str], body: object, *, host: str, key_name: str, secret: str
) -> ModelError:
    """For a status that refuses, or an error event in a stream, whose status was 200."""
    if isinstance(body, list) and body:  # Gemini's errors come in an array
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else body
    details: Json = error if isinstance(error, dict) else {}
    said = " ".join(str(details.get("message") or error).split())
    said = (said.replace(secret, "[key]") if len(secret) > 8 else said)[:400].rstrip(".")
    if _TEXT_ONLY.search(said):
        return ModelError(f"{host} answered: {said}.", "bad_image")
    if advice := _ADVICE.get(status):
        text = f"{advice.format(key=key_name)} ({host} answered {status}: {said})."
        return ModelError(text, "no_money" if status == 402 else "fatal")
    code = "" if status == 200 else f" {status}"
    window = _WINDOW.search(said)
    return ModelError(
        f"{host} answered{code}: {said}.",
        _kind(status, headers.get("x-should-retry"), details, said),
        retry_after=_retry_after(headers),
        window=int(window[1] or window[2]) if window else None,
    )


def _kind(status: int, should_retry: str | None, error: Json, said: str) -> ErrorKind:
    if kind := _KINDS_BY_CODE.get(str(error.get("type"))) or _KINDS_BY_CODE.get(str(error.get("code"))):
        return kind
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


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) / scale
    return None
