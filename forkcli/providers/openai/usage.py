"""OpenAI's counts of tokens, in which the prompt includes what the cache read and wrote."""

from forkcli.protocol.blocks import Json
from forkcli.protocol.records import Usage


def usage_of(counts: Json) -> Usage:
    prompt = int(counts.get("input_tokens") or counts.get("prompt_tokens") or 0)
    output = int(counts.get("output_tokens") or counts.get("completion_tokens") or 0)
    details = counts.get("input_tokens_details") or counts.get("prompt_tokens_details") or {}
    read = int(details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0)
    written = int(details.get("cache_write_tokens") or 0)
    # Gemini bills its reasoning as output, but counts it only in the total.
    output = max(output, int(counts.get("total_tokens") or 0) - prompt)
    return Usage(*(max(count, 0) for count in (prompt - read - written, read, written, output)))
