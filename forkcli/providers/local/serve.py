"""The engine's process. It reads its order from stdin, says on stdout where it listens, and ends when stdin does."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import aiohttp
from aiohttp import web

from forkcli.protocol.blocks import Json
from forkcli.providers.local import llama, wire
from forkcli.providers.local.llama import OVERLOADED, Llama, LlamaError
from forkcli.providers.local.slots import Slots

MAX_REQUEST_BYTES = 64 << 20
ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", OVERLOADED: "overloaded_error"}


@dataclass(frozen=True)
class Front:
    """The one route of the Messages API that a client needs."""

    key: str
    llama: Llama
    slots: Slots

    async def messages(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            model, chat, sibling = await self._read(request)
            async with self.slots.hold(chat, sibling) as ticket:
                reply = wire.Reply(model, len(ticket.tokens), ticket.evaluated)
                async with contextlib.aclosing(self.llama.chat(ticket.slot, chat)) as chunks:
                    async for chunk in chunks:
                        await response.prepare(request)
                        await _send(response, reply.feed(chunk))
                ticket.reply, ticket.awaited = reply.output_tokens, reply.stop_reason != "end_turn"
            await _send(response, reply.finish())
        except LlamaError as error:
            kind = ERROR_TYPES.get(error.status, "api_error")
            failure = {"type": "error", "error": {"type": kind, "message": str(error)}}
            if not response.prepared:
                return web.json_response(failure, status=error.status)
            await _send(response, [failure])
        return response

    async def _read(self, request: web.Request) -> tuple[str, Json, Json | None]:
        offered = request.headers.get("x-api-key"), request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not any(key and key.isascii() and secrets.compare_digest(key, self.key) for key in offered):
            raise LlamaError(401, "The key is not this engine's.")
        try:
            body = await request.json()
            if not body.get("stream"):
                raise LlamaError(400, "This engine only streams its replies.")
            chat = wire.to_chat(body)
            return body["model"], chat, wire.sibling_of(chat) if body.get("new_child") else None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise LlamaError(400, f"This is not a Messages request ({error!r}).") from error


async def _send(response: web.StreamResponse, events: Iterable[Json]) -> None:
    await response.write("".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode())


async def serve(order: Json, folder: Path, answer: TextIO) -> None:
    key = order["key"]
    params = llama.parameters(order["path"], key, is_tiny=order["tiny"])
    # `Slots` decides what the cache holds, so the server must not move states about by itself.
    params.cache_ram_mib, params.cache_idle_slots = 0, False
    params.slot_save_path = f"{folder}{os.sep}"
    server = llama.start(params)
    http = aiohttp.ClientSession(
        server.listening_address,
        headers={"Authorization": f"Bearer {key}"},
        timeout=aiohttp.ClientTimeout(),
        # An idle connection would hold one of the server's few threads.
        connector=aiohttp.TCPConnector(force_close=True),
    )
    client = Llama(http)
    context = await client.context()
    slots = Slots(client, folder, slots=params.n_parallel, pool=params.n_ctx, context=context)

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/v1/messages", Front(key, client, slots).messages)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    ready = {"url": f"http://127.0.0.1:{runner.addresses[0][1]}", "context": context, "slots": params.n_parallel}
    print(json.dumps(ready), file=answer, flush=True)
    await slots.run()


def main() -> None:
    order = json.loads(sys.stdin.readline())
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # llama.cpp logs to both.
    folder = Path(order["states"])
    folder.mkdir(mode=0o700)

    def end(status: int) -> None:
        # An orderly stop would wait for the batch in hand, and nothing here needs saving.
        shutil.rmtree(folder, ignore_errors=True)
        if status == 0:
            with contextlib.suppress(OSError):
                Path(order["log"]).unlink()
        os._exit(status)

    loop = asyncio.new_event_loop()
    loop.add_reader(sys.stdin, end, 0)
    try:
        loop.run_until_complete(serve(order, folder, answer))
    except BaseException:
        traceback.print_exc()
        end(1)


if __name__ == "__main__":
    main()
