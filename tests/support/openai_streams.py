"""What OpenAI's protocols, and the servers that imitate them, send for one reply."""

import hashlib
import json

from tests.support.api import _split


def seal(*what):
    return hashlib.sha256(json.dumps(what).encode()).hexdigest()[:24]


def output_items(reply, number):
    if not (reply.text or reply.calls):
        return []
    summary = [{"type": "summary_text", "text": "Musing."}]
    items = [{"id": f"rs_{number}", "type": "reasoning", "summary": summary, "encrypted_content": seal(f"rs_{number}")}]
    if reply.text:
        phase, part = "commentary" if reply.calls else "final_answer", {"type": "output_text", "text": reply.text}
        items.append({
            "id": f"msg_{number}", "type": "message", "role": "assistant", "status": "completed", "phase": phase,
            "content": [part | {"annotations": []}],
        })  # fmt: skip
    for index, (name, arguments) in enumerate(reply.calls):
        items.append({
            "id": f"fc_{number}_{index}", "type": "function_call", "status": "completed", "name": name,
            "call_id": f"call_{seal(number, index)}", "arguments": json.dumps(arguments, separators=(",", ":")),
        })  # fmt: skip
    return items


def response(reply, items, bill):
    details = {"cached_tokens": bill.read, "cache_write_tokens": bill.written_5m}
    usage = {"input_tokens": bill.prompt, "input_tokens_details": details, "output_tokens": bill.output}
    whole = {"status": "completed", "output": items, "usage": usage, "error": None}
    reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
    return whole | {"status": "incomplete", "incomplete_details": {"reason": reason}} if reason else whole


def response_events(reply, items, bill):
    for item in items:
        yield {"type": "response.output_item.added", "item": item}
        if item["type"] == "reasoning":
            name, text = "reasoning_summary_text", item["summary"][0]["text"]
        elif item["type"] == "message":
            name, text = "output_text", item["content"][0]["text"]
        else:
            name, text = "function_call_arguments", item["arguments"]
        yield from ({"type": f"response.{name}.delta", "delta": piece} for piece in _split(text, reply.deltas))
        yield {"type": "response.output_item.done", "item": item}
    whole = response(reply, items, bill)
    yield {"type": f"response.{whole['status']}", "response": whole}


def chat_chunks(reply, server, bill, counts):
    def chunk(delta, finish=None):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    if server == "azure":
        yield {"choices": [], "prompt_filter_results": []}
    yield chunk({"role": "assistant", "content": ""})
    yield from map(chunk, _reasoning(server))
    for piece in _split(reply.text, reply.deltas) if reply.text else ():
        yield chunk({"content": [{"type": "text", "text": piece}] if server == "mistral" else piece})
    for index, (name, arguments) in enumerate(reply.calls):
        text = json.dumps(arguments)
        call = {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": text}}
        if server == "gemini":
            yield chunk({"tool_calls": [call | {"id": "", "extra_content": signature(name)}]})
        elif server == "azure":
            call["id"] = f"call_{seal(index, text, bill.prompt)}"
        if server != "gemini":
            yield chunk({"tool_calls": [call | {"index": index, "function": {"name": name, "arguments": ""}}]})
            for piece in _split(text, reply.deltas):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    if server == "azure":
        yield {"choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}
    usage = {"prompt_tokens": bill.prompt, "completion_tokens": bill.output}
    usage |= (
        {"prompt_cache_hit_tokens": bill.read}
        if server == "deepseek"
        else {"prompt_tokens_details": {"cached_tokens": bill.read}}
    )
    last = chunk({}, {"max_tokens": "length", "refusal": "content_filter"}.get(reply.stop, "stop"))
    if server in ("groq", "mistral"):
        yield last | ({"x_groq": {"usage": usage}} if server == "groq" else {"usage": usage})
    else:
        yield last
        yield from [{"choices": [], "usage": usage}] if counts else []


def signature(tool):
    return {"google": {"thought_signature": seal(tool)}}


def _reasoning(server):
    pieces = ("Mus", "ing.")
    if server == "mistral":
        return [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": each}]}]} for each in pieces]
    if server == "openrouter":
        detail = {"type": "reasoning.text", "index": 0}
        said = [{"reasoning": each, "reasoning_details": [detail | {"text": each}]} for each in pieces]
        return [*said, {"reasoning_details": [detail | {"signature": "signed"}]}]
    name = {"deepseek": "reasoning_content", "lab": "reasoning_content", "groq": "reasoning"}.get(server)
    return [{name: each} for each in pieces if name]
