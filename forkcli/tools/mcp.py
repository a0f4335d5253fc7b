"""MCP servers. One connection to each serves the whole tree, and a server's failure costs only a warning."""

import asyncio
import base64
import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from forkcli import config
from forkcli.approval.queue import Request
from forkcli.images import image_block
from forkcli.kernel.tool import Call, Result, Tool
from forkcli.protocol.blocks import Block, Json, clean_json, text_block
from forkcli.protocol.errors import BadInputError, ToolError
from forkcli.store.output_files import OutputFiles
from forkcli.tools.context import ToolContext

if TYPE_CHECKING:
    import mcp

START_SECONDS = 15.0
CALL_SECONDS = 600.0
LONGEST_NAME = 64
MOST_PAGES = 200  # of a server's list of tools
MOST_PARTS = 50  # of one result
_SHOWN = (20_000, 10_000)


class ServerConfig(msgspec.Struct):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    disabled: bool = False


def read_servers(path: Path) -> dict[str, ServerConfig]:
    """The servers of a .mcp.json, with ${NAME} and ${NAME:-default} taken from the environment."""
    try:
        listed = json.loads(path.read_bytes().strip() or b"{}")
        servers = msgspec.convert(_expanded(listed["mcpServers"] if listed else {}), dict[str, ServerConfig])
    except FileNotFoundError:
        return {}
    except (KeyError, TypeError):
        raise BadInputError(f"{path} has no `mcpServers` object.") from None
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BadInputError(f"{path} cannot be used: {error}.") from None
    return {name: server for name, server in servers.items() if not server.disabled}


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each) for each in value]
    if isinstance(value, str):
        return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", lambda name: os.environ.get(name[1]) or name[2] or "", value)
    return value


class Server:
    def __init__(self, name: str, settings: ServerConfig, folder: Path) -> None:
        self.name, self._settings, self._folder = name, settings, folder
        self.state = "starting"
        self.tools: list[mcp.types.Tool] = []
        self.client: mcp.Client | None = None
        self.settled = asyncio.Event()
        self._closing = False
        self._fault = ""  # why it was disconnected, until the user has been told
        self.task = asyncio.create_task(self._hold())

    def close(self) -> None:
        if not self._closing:  # a second cancellation would cut the shutdown short
            self._closing = True
            self.task.cancel()

    def _give_up(self, reason: str) -> None:
        self.client, self.state, self._fault = None, f"failed: {reason}", reason
        self.settled.set()
        self.close()

    async def _hold(self) -> None:
        """The client is entered and left by this one task, as its cancel scopes demand."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                await asyncio.to_thread(__import__, "forkcli.tools.mcp_transport")
                client = await self._connect(stack)
                tools, cursors = [], list[str | None]([None])
                # The last page leads back to None. A server of prompts or resources alone refuses to list tools.
                while client.server_capabilities.tools is not None and len(cursors) == len(set(cursors)):
                    if len(cursors) > MOST_PAGES:
                        raise ValueError(f"its list of tools has over {MOST_PAGES} pages")
                    page = await client.list_tools(cursor=cursors[-1])
                    tools += page.tools
                    cursors.append(page.next_cursor or None)
                self.client, self.tools, self.state = client, tools, f"{len(tools)} tools"
                self.settled.set()
                await asyncio.Future()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.state = f"failed: {_cause(error)}"
        finally:
            self.client = None
            self.settled.set()

    async def call(self, tool: str, arguments: Json, warn: Callable[[str], None]) -> "mcp.types.CallToolResult":
        from mcp import ConnectionClosedError

        if not self.client:
            self._tell_of_fault(warn)
            raise ToolError(f"The MCP server {self.name} is not running ({self.state}).")
        try:
            return await self.client.call_tool(tool, arguments, read_timeout_seconds=CALL_SECONDS)
        except Exception as error:  # whatever a server does, it is one failed call
            cause = self._fault or _cause(error)
            self._tell_of_fault(warn)
            if isinstance(error, ConnectionClosedError) and not self._settings.url and self.client:
                self.client, self.state = None, "failed: its process has ended"
                warn(f"The MCP server {self.name} has ended. /reload starts it again.")
            raise ToolError(f"The MCP server {self.name} failed: {cause}.") from None

    def _tell_of_fault(self, warn: Callable[[str], None]) -> None:
        if self._fault:
            warn(f"The MCP server {self.name} was disconnected: {self._fault}. /reload starts it again.")
            self._fault = ""

    async def _connect(self, stack: contextlib.AsyncExitStack) -> "mcp.Client":
        import httpx2
        import mcp
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        from forkcli.tools import mcp_transport

        settings = self._settings
        http_client = functools.partial(mcp_transport.http_client, self._give_up)
        transport: Any
        if settings.type == "sse":
            transport = sse_client(settings.url, headers=settings.headers, httpx_client_factory=http_client)
        elif settings.url:
            http = http_client(headers=settings.headers, timeout=httpx2.Timeout(30, read=CALL_SECONDS))
            await stack.enter_async_context(http)
            transport = streamable_http_client(settings.url, http_client=http, keep_open_on_network_error=True)
        elif settings.command:
            (logs := config.data_folder() / "logs").mkdir(mode=0o700, parents=True, exist_ok=True)
            log = stack.enter_context((logs / f"mcp-{_legal(self.name)}.log").open("wb", buffering=0))
            command = [settings.command, *settings.args]
            transport = mcp_transport.stdio(command, settings.env, self._folder, log, self._give_up)
        else:
            raise ValueError("it has neither `command` nor `url`")
        transport = mcp_transport.paced(transport, self._give_up)
        return await stack.enter_async_context(mcp.Client(transport, validate_tool_results=False))


class Servers:
    def __init__(self, listed: dict[str, ServerConfig], folder: Path) -> None:
        self._servers = [Server(name, listed[name], folder) for name in sorted(listed)]
        self._deadline = asyncio.get_running_loop().time() + START_SECONDS

    def __bool__(self) -> bool:
        return bool(self._servers)

    def __iter__(self) -> Iterator[Server]:
        return iter(self._servers)

    def status(self) -> list[str]:
        return [f"{server.name}: {server.state}" for server in self._servers]

    async def ready(self) -> None:
        """One bounded wait for them all. A latecomer changes no session until the user reloads it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._deadline):
                for server in self._servers:
                    await server.settled.wait()

    def tools(self, context: ToolContext) -> list[Tool]:
        tools, warn = dict[str, Tool](), context.warn
        for server in self._servers:
            if not server.client:
                late = f"did not start in {START_SECONDS:g} seconds; /reload adds its tools once it has"
                warn(f"The MCP server {server.name} {late if server.state == 'starting' else server.state}.")
            # A name that is legal as it stands keeps it, so the names do not depend on the order of the listing.
            for listed in sorted(server.tools, key=lambda tool: (_legal(tool.name) != tool.name, tool.name)):
                schema, name = listed.input_schema, f"mcp__{_legal(server.name)}__{_legal(listed.name)}"
                if name in tools or len(name) > LONGEST_NAME:
                    mark = hashlib.sha256(ascii((server.name, listed.name)).encode()).hexdigest()[:8]
                    name = f"{name[: LONGEST_NAME - 9]}_{mark}"
                if schema.get("type", "object") != "object" or {"oneOf", "anyOf", "allOf"} & set(schema):
                    warn(f"The MCP tool {listed.name} of {server.name} is skipped: its input is not a plain object.")
                else:
                    tools[name] = _tool(context, server, listed, name)
        return list(tools.values())

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        await asyncio.gather(*(server.task for server in self._servers), return_exceptions=True)


def _tool(context: ToolContext, server: Server, listed: "mcp.types.Tool", name: str) -> Tool:
    approvals = context.approvals
    reads_only = bool(listed.annotations and listed.annotations.read_only_hint)

    async def permit(call: Call, given: Json) -> None:
        if context.workspaces.confined(call.agent) and not reads_only and not approvals.has_rule_for(name):
            raise ToolError(f"{name} acts outside your workspace and is not marked read-only, so you may not call it.")
        shown = json.dumps(given, indent=2, ensure_ascii=False)
        await approvals.require(Request(call.agent, name, (shown,), f"Call {name}", shown, offers=(name,)))

    async def run(call: Call, given: Json) -> Result:
        result = await server.call(listed.name, given, context.warn)
        return Result(await asyncio.to_thread(_content, context.output_files, result), error=bool(result.is_error))

    schema = clean_json(listed.input_schema) | {"type": "object"}
    return Tool(
        name, clean_json(listed.description or listed.name), dict, run, permit, parallel=reads_only, schema=schema
    )


def _content(output_files: OutputFiles, result: "mcp.types.CallToolResult") -> str | list[Block]:
    blocks = [_block(output_files, part, bool(result.is_error)) for part in result.content[:MOST_PARTS]]
    rest = "\n".join(map(_text, result.content[MOST_PARTS:]))
    blocks.append(text_block(output_files.shorten(rest, "mcp", *_SHOWN)))
    blocks = [block for block in blocks if block.get("text", "image").strip()]
    if blocks or result.structured_content is None:
        return blocks or ""
    return output_files.shorten(json.dumps(result.structured_content), "mcp", *_SHOWN)


def _block(output_files: OutputFiles, part: Any, text_only: bool) -> Block:
    if part.type == "image" and not text_only:
        try:
            return image_block(base64.b64decode(part.data))
        except (ToolError, ValueError) as error:
            return text_block(f"[An image is left out. {error}]")
    return text_block(output_files.shorten(_text(part), "mcp", *_SHOWN))


def _text(part: Any) -> str:
    resource = getattr(part, "resource", part)
    text = getattr(resource, "text", None)
    return f"[{part.type} {getattr(resource, 'uri', 'left out')}]" if text is None else str(text)


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__


def _legal(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
