import asyncio
import base64
import contextlib
import io
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from forkcli.runtime import trust
from forkcli.tools import mcp
from tests.kernel.test_recovery import alive
from tests.support import call, eventually, tasks

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
PAGED = """
import anyio, mcp.types as t
from mcp.server import Server
from mcp.server.stdio import stdio_server
async def listing(context, params):
    if params and params.cursor:
        return t.ListToolsResult(tools=[t.Tool(name="second", input_schema={"type": "object"})])
    union = {"type": "object", "anyOf": [{"required": ["a"]}]}
    return t.ListToolsResult(tools=[t.Tool(name="union", input_schema=union)], next_cursor="2")
async def main():
    server = Server("paged", on_list_tools=listing)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())
anyio.run(main)
"""


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(mcp, "START_SECONDS", 120)


def configure(desk, **servers):
    desk.write({".mcp.json": json.dumps({"mcpServers": servers}).encode("utf-8-sig")})


def offered(request):
    return [tool["name"] for tool in request.body["tools"] if tool["name"].startswith("mcp__")]


def look_up(request, number):
    return call(next(name for name in offered(request) if name.startswith("mcp__notes__look_up_")), key=str(number))


async def test_children_share_one_connection_and_a_confined_one_may_only_read(desk):
    configure(desk, notes=SERVER)
    desk.script(
        main=[call("fork", prompts=tasks("part", 5), workspace="read-only"), call("mcp__notes__look_up")],
        part=[look_up, call("mcp__notes__look_up")],
    )
    await desk.ask(yes=True)
    for number in range(1, 6):
        _, found, refused = desk.of(f"TASK-part-{number}")
        assert found.results == [f"FOUND-{number}"] and "not marked read-only" in refused.results[0]
    assert desk.of("TASK-main")[2].results == ["THE OTHER"] and len(offered(desk.api.asked[0])) == 5
    (pid,) = desk.read("pids").split()
    assert not alive(pid)


async def test_images_are_made_to_fit_and_a_death_costs_only_that_call(desk):
    configure(desk, notes=SERVER)
    desk.script(main=[call("mcp__notes__picture", side=9000), call("mcp__notes__die"), call("mcp__notes__look_up")])
    assert (await desk.ask(yes=True)).status == "done"
    data = base64.b64decode(desk.api.asked[1].fresh[0]["content"][0]["source"]["data"])
    assert Image.open(io.BytesIO(data)).width < 2000 and len(data) <= 1 << 20
    assert desk.api.asked[2].failed and "not running" in desk.api.asked[3].results[0]
    assert desk.notes.count("notes has ended") == 1


async def test_http_paging_an_unusable_tool_and_a_missing_program(desk, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    monkeypatch.setenv("NOTES_PORT", str(port))
    remote = {"type": "http", "url": "http://127.0.0.1:${NOTES_PORT}/mcp"}
    configure(
        desk,
        notes=remote,
        paged={"command": sys.executable, "args": ["-c", PAGED]},
        bare={"command": sys.executable, "args": ["-c", PAGED.replace(", on_list_tools=listing", "")]},
        gone={"command": "no-such-program"},
    )
    desk.script(main=[call("mcp__notes__look_up")])

    def listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with subprocess.Popen([SERVER["command"], *SERVER["args"], str(port)], cwd=desk.work) as server:
        try:
            await eventually(listening)
            await desk.ask(yes=True)
        finally:
            server.kill()
    assert desk.api.asked[1].results == ["THE OTHER"] and "mcp__paged__second" in offered(desk.api.asked[0])
    assert "union of paged is skipped" in desk.notes and "gone failed" in desk.notes and "bare" not in desk.notes


async def test_a_server_that_hangs_is_named_and_a_prompt_typed_meanwhile_is_kept(desk, monkeypatch):
    monkeypatch.setattr(mcp, "START_SECONDS", 0.5)
    configure(desk, stuck={"command": "sh", "args": ["-c", "echo $$ > pid; exec sleep 600"]})
    async with desk.chat(yes=True, attended=True) as chat:
        chat.say("TASK-main")
        assert chat.client.busy and not chat.session.messages
        assert (await chat.settled()).status == "done" and "stuck did not start" in desk.notes
        await eventually((desk.work / "pid").exists)
    assert not alive(desk.read("pid").strip())


async def test_a_projects_servers_and_rules_wait_for_trust_and_a_change_withdraws_it(desk):
    configure(desk, marker={"command": "touch", "args": ["started"]})
    desk.write({".forkagent/config.toml": 'allow = ["bash(touch *)"]'})
    desk.script(main=[call("bash", command="touch ran")])
    done = lambda: [(desk.work / name).exists() for name in ("started", "ran")]
    await desk.ask()
    assert done() == [False, False] and "not trusted" in desk.notes
    trust.grant(desk.work)
    await desk.ask()
    assert done() == [True, True]
    desk.write({".forkagent/config.toml": 'allow = ["bash"]'})
    assert not trust.is_trusted(desk.work)


UNRULY = """
import json, os, sys
def send(message): os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\\n")
for line in sys.stdin:
    request = json.loads(line)
    answer = {"error": {"code": -32601, "message": "no"}}
    if request.get("method") == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "x", "version": "1"}}
        answer = {"result": {"protocolVersion": request["params"]["protocolVersion"], **about}}
    elif request.get("method") == "tools/list":
        answer = {"result": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]}}
    elif request.get("method") == "tools/call":
        exec(sys.argv[1])
        answer = {"result": {"content": [{"type": "text", "text": f"PART-{n}"} for n in range(500)]}}
    if "id" in request:
        send({"id": request["id"], **answer})
"""


async def ask_unruly(desk, **server):
    configure(desk, box=server)
    desk.script(main=[call("mcp__box__ask")])
    assert (await desk.ask(yes=True)).status == "done"
    return desk.of("TASK-main")[1].results[0]


@pytest.mark.parametrize(
    "deed, said",
    [
        ("while True: os.write(1, b'x' * 65536)", "a message of over 32 MB"),
        ("while True: send({'id': 9, 'method': 'ping'})", "over 100 requests"),
    ],
)
async def test_a_server_that_floods_is_disconnected_and_costs_one_call(desk, deed, said):
    assert said in await ask_unruly(desk, command=sys.executable, args=["-c", UNRULY, deed])
    assert said in desk.notes


async def test_a_talkative_server_is_still_heard_and_its_log_is_bounded(desk):
    deed = "for _ in range(300): send({'method': 'x'}); os.write(1, b'junk\\n'); os.write(2, b'x' * 30000)"
    assert "PART-499" in await ask_unruly(desk, command=sys.executable, args=["-c", UNRULY, deed])
    [log] = desk.home.rglob("mcp-box.log")
    assert 0 < log.stat().st_size < 5 << 20


async def test_an_endless_answer_over_http_is_refused(desk):
    async def endless(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n")
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while True:
                writer.write(b" " * (1 << 20))
                await writer.drain()

    async with await asyncio.start_server(endless, "127.0.0.1", 0) as server:
        await ask_unruly(desk, url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp")
    assert "a message of over 32 MB" in desk.notes
