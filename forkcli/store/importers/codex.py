"""Codex rollouts: a linear log of response items, each in a wrapper or, in the old layout, bare."""

import re

from forkcli.protocol.blocks import Block, Json
from forkcli.protocol.records import Usage
from forkcli.store.importers.lenient_json import (
    call,
    embedded_json,
    key,
    mapping,
    number,
    objects,
    parts,
    plain_text,
    result,
    string,
    thinking_block,
    timestamp,
)
from forkcli.store.importers.transcript import ImportReport, Transcript, Turn

_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|permissions instructions|INSTRUCTIONS)>)"
)
_NOTICE = re.compile(r"\s*<(turn_aborted|user_shell_command|user_action|subagent_notification|skill)>")
_FOLDER = re.compile(r"<cwd>([^<]*)</cwd>")
_SERVER_CALLS = ("web_search_call", "image_generation_call")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output", "tool_search_output")


def recognises(lines: list[Json]) -> bool:
    return any(
        ("type" in line and "payload" in line)
        or "record_type" in line
        or _is_old_header(line)
        or line.get("type") in (*_CALLS, "reasoning")
        for line in lines
    )


def read(lines: list[Json], report: ImportReport) -> Transcript:
    rollout = _Rollout(report)
    for line in lines:
        rollout.take(line)
    return rollout.transcript


def _is_old_header(line: Json) -> bool:
    return "id" in line and "instructions" in line and "type" not in line


class _Rollout:
    def __init__(self, report: ImportReport) -> None:
        self.transcript, self._report = Transcript("codex"), report
        self._turns = self.transcript.turns
        self._time, self._model = 0.0, ""
        self._total: object = None  # the running count of tokens, as last seen

    def take(self, line: Json) -> None:
        self._time, payload = timestamp(line.get("timestamp")), mapping(line.get("payload"))
        match line.get("type"):
            case "response_item":
                self._item(payload)
            case "event_msg":
                self._event(payload)
            case "session_meta":
                self._header(payload)
            case "turn_context":
                self._model = string(payload.get("model")) or self._model
            case "compacted":
                self._compaction(payload)
            case _ if _is_old_header(line):
                self._header(line)
            case kind if kind != "world_state" and "record_type" not in line:
                self._item(line)

    def _header(self, header: Json) -> None:
        """A fork repeats its parent's header after its own."""
        if self.transcript.id:
            return
        self.transcript.id, self.transcript.folder = key(header.get("id")), string(header.get("cwd"))
        self._report.left_out("system prompt", bool(header.get("base_instructions") or header.get("instructions")))
        if header.get("history_base"):
            self._report.remarks.append("It is a fork, whose earlier messages are only in its parent's rollout.")

    def _event(self, event: Json) -> None:
        match event.get("type"):
            case "thread_rolled_back":
                self._roll_back(number(event.get("num_turns")))
            case "token_count":
                self._count(mapping(event.get("info")))
            case "patch_apply_end" if event.get("success"):
                changes = mapping(event.get("changes")).items()
                self.transcript.diffs[key(event.get("call_id"))] = "".join(_diff(*change) for change in changes)

    def _roll_back(self, count: int) -> None:
        while count and self._turns:
            if self._turns.pop().kind == "prompt":
                count -= 1
                self._report.left_out("rolled-back turn")

    def _count(self, info: Json) -> None:
        """Codex repeats a count with each update of its rate limits, so only a new total is added."""
        last, total = mapping(info.get("last_token_usage")), info.get("total_token_usage")
        reply = next((turn for turn in reversed(self._turns) if turn.kind == "reply"), None)
        if last and reply and (total is None or total != self._total):
            sent, cached = number(last.get("input_tokens")), number(last.get("cached_input_tokens"))
            used = Usage(max(sent - cached, 0), cached, 0, number(last.get("output_tokens")))
            reply.usage, self._total = (reply.usage or Usage()) + used, total

    def _compaction(self, payload: Json) -> None:
        """An encrypted summary cannot be read, so the messages that it replaced are kept."""
        if not (summary := string(payload.get("message"))).strip():
            return self._report.left_out("encrypted compaction")
        kept = [plain_text(item.get("content")) for item in objects(payload.get("replacement_history"))]
        kept = [text for text in kept if not _INJECTED.match(text) and summary not in text]
        return self._turns.append(Turn("summary", parts([*kept, summary]), self._time))

    def _item(self, item: Json) -> None:
        kind = item.get("type", "message" if "role" in item else "")
        identity = item.get("call_id") or item.get("id")
        if kind == "message" and item.get("role") == "assistant":
            self._reply(parts(item.get("content")))
        elif kind == "message" and item.get("role") == "user":
            self._user(parts(item.get("content")))
        elif kind == "message" and item.get("role") in ("developer", "system"):
            self._report.left_out("injected instruction")
        elif kind == "reasoning":
            self._reply([thinking_block(plain_text(item.get("summary")) or plain_text(item.get("content")))])
        elif kind in _CALLS:
            arguments = (
                embedded_json(item["arguments"]) if "arguments" in item else item.get("input", item.get("action"))
            )
            self._reply([call(identity, item.get("name") or kind.removesuffix("_call"), arguments)])
        elif kind in _SERVER_CALLS:
            about = item.get("action") or item.get("revised_prompt")
            self._reply([{"type": "server_tool_use", "name": kind.removesuffix("_call"), "input": about}])
        elif kind in _OUTPUTS:
            self._turns.append(Turn("results", [_result(identity, item.get("output", item.get("tools")))], self._time))
        elif kind == "agent_message":
            said = plain_text(item.get("content"))
            lead = f"Message from {string(item.get('author')) or 'another agent'}:\n"
            self._turns.append(Turn("notice", parts(said and lead + said), self._time))
        else:
            self._report.left_out("encrypted compaction" if kind == "compaction" else "unknown line")

    def _reply(self, content: list[Block]) -> None:
        if not self._turns or self._turns[-1].kind != "reply":
            self._turns.append(Turn("reply", [], model=self._model))
        self._turns[-1].content += content
        self._turns[-1].time = self._time

    def _user(self, content: list[Block]) -> None:
        own = [part for part in content if not _INJECTED.match(string(part.get("text")))]
        self._report.left_out("injected instruction", len(content) - len(own))
        if not self.transcript.folder and (folder := _FOLDER.search(plain_text(content))):
            self.transcript.folder = folder[1]
        if own:
            self._turns.append(Turn("notice" if _NOTICE.match(plain_text(own)) else "prompt", own, self._time))


def _result(identity: object, output: object) -> Block:
    """Shell output may be wrapped in JSON, and then the exit code is the only sign of an error."""
    wrapper = mapping(embedded_json(output) if string(output).startswith('{"') else output)
    if "output" in wrapper and set(wrapper) <= {"output", "metadata"}:
        code = mapping(wrapper.get("metadata")).get("exit_code")
        return result(identity, wrapper["output"], error=bool(code))
    if isinstance(output, dict) and "content" in output:
        return result(identity, output["content"], error=output.get("success") is False)
    return result(identity, output)


def _diff(name: str, change: object) -> str:
    change = mapping(change)
    sign = "-" if change.get("type") == "delete" else "+"
    whole = "\n".join(sign + row for row in string(change.get("content")).removesuffix("\n").split("\n"))
    return f"--- {name}\n+++ {name}\n{string(change.get('unified_diff')) or whole}".removesuffix("\n") + "\n"
