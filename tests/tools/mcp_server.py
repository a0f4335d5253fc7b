"""A real MCP server for the tests: `mcp_server.py` on stdio, or `mcp_server.py PORT` over HTTP."""

import asyncio
import io
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations
from PIL import Image as Picture

server = MCPServer("notes", log_level="ERROR")
arrived = asyncio.Barrier(5)


@server.tool(name="look.up", annotations=ToolAnnotations(read_only_hint=True))
async def look_up(key: str) -> str:
    """Answers once five calls are open at the same time."""
    await arrived.wait()
    return f"FOUND-{key}"


@server.tool(name="look_up")
def collides() -> str:
    return "THE OTHER"


@server.tool(name="long" * 30)
def long_name() -> str:
    return "LONG"


@server.tool()
def picture(side: int) -> Image:
    Picture.frombytes("RGB", (side, 300), os.urandom(side * 900)).save(buffer := io.BytesIO(), "PNG")
    return Image(data=buffer.getvalue(), format="png")


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(collides, name="grown")
    await context.notify_tools_changed()
    return "GROWN"


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    with Path("pids").open("a") as pids:
        print(os.getpid(), file=pids)
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
