"""The traps of Codex, pi and the two kinds of chat JSON."""

import base64
import io
import json

import pytest
from PIL import Image

from forkcli.protocol.records import Usage
from tests.store.importers.samples import entry, png, result, said, text, tool_call, use, wrapped


def test_codex_merges_a_run_into_one_reply_and_leaves_out_what_was_injected(load):
    count = {"total_token_usage": {"n": 1}, "last_token_usage": {"input_tokens": 100, "cached_input_tokens": 80}}
    items = [
        said("developer", "Rules"),
        said("user", "# AGENTS.md instructions for /w"),
        said("user", "Patch it"),
        said("assistant", "On it."),
        {"type": "custom_tool_call", "id": "x", "call_id": "c1", "name": "apply_patch", "input": "*** Begin Patch"},
        {"type": "local_shell_call", "call_id": "c2", "action": {"command": ["ls"]}},
        said("user", "<turn_aborted>Stopped</turn_aborted>"),
        {"type": "function_call_output", "call_id": "c2", "output": [text("a.py", "input_text")]},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Patched"},
        {"type": "hologram"},
    ]
    events = [{"type": "user_message", "message": "Patch it"}, *[{"type": "token_count", "info": count}] * 2]
    read = load([*map(wrapped, items), *(wrapped(event, "event_msg") for event in events)])
    assert read.story[:3] == [("prompt", "Patch it"), ("reply", "On it."), ("results", "Patched\na.py")]
    assert [call["input"] for call in read.calls] == [{"input": "*** Begin Patch"}, {"command": ["ls"]}]
    assert read.story[3][0] == "notice" and read.session.main.bill.usage == Usage(20, 80)
    assert "2 injected instructions, 1 unknown line" in read.told


def test_codex_follows_a_rollback_a_fork_and_only_a_readable_compaction(load):
    def turn(word):
        return [wrapped(said("user", word)), wrapped(said("assistant", word.upper()))]

    read = load(
        [
            wrapped({"id": "own", "history_base": {"id": "parent"}}, "session_meta"),
            wrapped({"id": "parent"}, "session_meta"),
            *turn("a"),
            wrapped({"message": "", "replacement_history": [{"type": "compaction"}]}, "compacted"),
            *turn("b"),
            *turn("c"),
            wrapped({"type": "thread_rolled_back", "num_turns": 2}, "event_msg"),
            wrapped({"message": "In short", "replacement_history": [said("user", "a")]}, "compacted"),
        ]
    )
    assert read.story == [("prompt", "a"), ("reply", "A"), ("summary", "a\nIn short")]
    assert read.session.header.source.session == "own" and "parent's rollout" in read.told


def test_old_codex_has_bare_items_and_wrapped_output(load):
    output = json.dumps({"output": "No such file", "metadata": {"exit_code": 1}})
    read = load(
        [
            {"id": "old", "instructions": None},
            {"record_type": "state"},
            said("user", "<environment_context><cwd>/w</cwd></environment_context>"),
            said("user", "Look"),
            {"type": "function_call", "name": "shell", "call_id": "c", "arguments": '{"command": ["ls"]}'},
            {"type": "function_call_output", "call_id": "c", "output": output},
        ]
    )
    assert read.messages[-1].content == (result("c", "No such file", is_error=True),)
    assert read.session.header.folder == "/w" and "unknown" not in read.told


def test_pi_walks_up_from_the_last_entry(load):
    never_run = {"type": "toolCall", "id": "c", "name": "bash", "arguments": {}}
    read = load(
        [
            {"type": "session", "version": 3},
            entry("1", None, "user", "First"),
            entry("2", "1", "assistant", [text("Left behind")]),
            {"type": "model_change", "id": "3", "parentId": "1"},
            {"type": "branch_summary", "id": "4", "parentId": "3", "summary": "Tried it"},
            entry("5", "4", "assistant", [text("Half"), never_run], stopReason="aborted"),
            entry("6", "5", "bashExecution", None, command="cat key", excludeFromContext=True),
            entry("7", "6", "bashExecution", None, command="ls", output="a.py"),
            {"type": "custom_message", "id": "8", "parentId": "7", "content": "From a hook"},
            {"type": "custom", "id": "9", "parentId": "8", "content": "State"},
        ]
    )
    assert [each.split("\n")[-1] for each in read.texts] == ["First", "Tried it", "Half", "a.py", "From a hook"]
    assert not read.calls and "1 aborted call" in read.told


@pytest.mark.parametrize("version", [1, 3])
async def test_pi_sends_the_last_compaction_and_what_it_kept(desk, load, tmp_path, version):
    lines = [
        entry("1", None, "user", "Forgotten"),
        {"type": "thinking_level_change", "id": "2", "parentId": "1"},
        entry("3", "2", "user", "Kept"),
        {"type": "compaction", "id": "4", "parentId": "3", "summary": "Stale", "firstKeptEntryId": "1"},
        entry("5", "4", "assistant", [text("Later")]),
        {"type": "compaction", "id": "6", "parentId": "5", "summary": "Fresh", "firstKeptEntryId": "2"},
    ]
    if version == 1:
        lines = [{k: v for k, v in each.items() if not k.lower().endswith("id")} for each in lines]
        lines[-1]["firstKeptEntryIndex"] = 2
    assert len(load([{"type": "session"}, *lines]).messages) == 5
    await desk.ask("TASK-next", tmp_path / "talk.jsonl")
    sent = [message["content"][0]["text"].split()[-1] for message in desk.api.asked[0].body["messages"]]
    assert sent[:3] == ["Fresh", "Kept", "Later"]


def test_repeated_ids_pair_with_the_nearest_open_call_and_are_renamed_the_same_each_time(load):
    messages = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "tool_calls": [tool_call("c", "{}")]},
        {"role": "assistant", "tool_calls": [tool_call("c", "{broken", "a.b"), tool_call("c", ""), tool_call("", "1")]},
        *({"role": "tool", "tool_call_id": call, "content": words} for call, words in zip("cc", "12", strict=True)),
        {"role": "tool", "tool_call_ids": [""], "content": ""},
        {"role": "tool", "tool_call_id": "nobody", "content": "Stray"},
        {"role": "assistant", "function_call": {"name": "old", "arguments": "{}"}},
        {"role": "function", "name": "old", "content": "Old"},
    ]
    read = load({"history": messages})
    assert [call["id"] for call in read.calls] == ["c", "c_2", "c_3", "call", "call_2"]
    assert read.calls == load(messages).calls and read.calls[1] == use("c_2", "a_b", input="{broken")
    assert read.messages[2].content[0]["is_error"] and read.texts[4] == "1\n2\n(no output)"
    assert read.texts[5].endswith("Stray") and read.texts[-1] == "Old"


def test_anthropic_blocks_that_cannot_be_sent_become_notes(load):
    found = {"type": "web_search_tool_result", "content": [{"title": "A page", "url": "https://example.com"}]}
    reply = [{"type": "redacted_thinking", "data": "x"}, {"type": "server_tool_use", "name": "web_search"}, found]
    document = {"type": "document", "source": {"type": "text", "data": "Its words"}}
    messages = [
        {"role": "user", "content": [document, text("half \ud83d")]},
        {"role": "assistant", "content": [*reply, use("c")]},
        {"role": "user", "content": [text("Also"), result("c", [{"type": "tool_reference", "tool_name": "Theirs"}])]},
        {"role": "assistant", "content": [{"type": "compaction", "content": "In short"}, text("So")]},
    ]
    read = load({"system": "Rules", "messages": messages})
    assert [kind for kind, _ in read.story] == ["prompt", "reply", "results", "prompt", "summary", "reply"]
    assert read.texts[0] == "Its words\nhalf \ufffd" and "A page" in read.texts[1] and "Theirs" in read.texts[2]


def test_images_are_checked_whatever_their_spelling(load):
    content = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": png((9000, 20))}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png()}"}},
        {"type": "image", "data": png(), "mimeType": "image/png"},
        {"type": "image", "data": "bm90IGFuIGltYWdl"},
        {"type": "input_image", "image_url": "https://example.com/a.png"},
    ]
    read = load([{"role": "user", "content": content}])
    blocks = read.messages[0].content
    assert [block["type"] for block in blocks] == ["image"] * 3 + ["text"] * 2
    assert Image.open(io.BytesIO(base64.b64decode(blocks[0]["source"]["data"]))).width < 2000
    assert blocks[0]["source"]["media_type"] == "image/png" and "1 unreadable image, 1 linked image" in read.told
