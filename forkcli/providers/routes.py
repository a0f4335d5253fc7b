"""From a model's name to the server that runs it."""

import asyncio
import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from msgspec import structs

from forkcli import config
from forkcli.config import Endpoint
from forkcli.protocol.errors import BadInputError
from forkcli.providers import local
from forkcli.providers.anthropic.catalog import MODELS, SEARCH_FEE, is_claude, spec_of
from forkcli.providers.anthropic.request import ENCODING
from forkcli.providers.cache import PromptCache
from forkcli.providers.history import Encoding, History
from forkcli.providers.provider import Provider
from forkcli.providers.spec import FREE, Spec
from forkcli.providers.throttle import Throttle

if TYPE_CHECKING:
    from forkcli.providers.anthropic.transport import Transport

PRESETS = {
    "ollama": Endpoint(url="http://127.0.0.1:11434", context=4096, price=FREE),
    "lmstudio": Endpoint(url="http://127.0.0.1:1234", context=4096, price=FREE),
    "llamacpp": Endpoint(url="http://127.0.0.1:8080", model="default", price=FREE),
    "vllm": Endpoint(url="http://127.0.0.1:8000", price=FREE),
    "openrouter": Endpoint(url="https://openrouter.ai/api", key_variable="OPENROUTER_API_KEY"),
}
_UNSUPPORTED = {
    "Bedrock": ("bedrock", "anthropic.", "us.anthropic.", "eu.anthropic.", "global.anthropic.", "arn:aws"),
    "Vertex": ("vertex",),
}
_ANTHROPIC = Endpoint()


@dataclass(eq=False)
class Route:
    """A model on a server that is ready for requests."""

    model: str  # as the server knows it
    spec: Spec
    provider: Provider
    throttle: Throttle
    caches: tuple[PromptCache, PromptCache]
    engine: local.Engine | None = None

    def cache_of(self, history: History) -> PromptCache:
        """A prompt with an image anywhere in it reads no messages that were cached without one."""
        return self.caches[history.has_images]


class Routes:
    """Shared by all the sessions of a process, as are the connections and the limit on calls at once."""

    def __init__(self, endpoints: dict[str, Endpoint], concurrency: int) -> None:
        self.endpoints = PRESETS | {name: _over_preset(name, each) for name, each in endpoints.items()}
        self.slots = asyncio.Semaphore(concurrency)
        self.new_cache: Callable[[], PromptCache] = PromptCache
        self.elsewhere = False  # other machines will send the requests, so this one needs no key and no weights
        self._concurrency = concurrency
        self._routes: dict[str, Route] = {}
        self._servers: dict[Endpoint, tuple[Transport, Throttle]] = {}
        self._opened: list[Route] = []  # those whose engine has died too
        self._opening = asyncio.Lock()

    def meant_by(self, name: str, current: str) -> str:
        """A role may name a family of Claude, such as `haiku`. Beside any other model, that means the same model."""
        newest = next((model for model in MODELS if model.startswith(f"claude-{name}-")), None)
        return name if newest is None else newest if current.startswith("claude-") else ""

    def names(self) -> list[str]:
        servers = [name if endpoint.model else f"{name}:" for name, endpoint in self.endpoints.items()]
        return [*MODELS, "local", "local:tiny", *servers]

    def check(self, name: str) -> None:
        """Raise if this machine cannot run the model. It sends nothing."""
        if self.elsewhere:
            return
        if local.is_local(name):
            if not local.resolve(name).fetched():
                raise BadInputError(f"The model {name} is not on this machine. Fetch it by passing `--model {name}`.")
            return
        endpoint, model = self._endpoint(name)
        if not model:
            raise BadInputError(f"Say which of that server's models to use: `--model {name.rstrip(':')}:MODEL`.")
        if endpoint is _ANTHROPIC and not config.has_anthropic_credentials():
            raise BadInputError(f"{name} needs ANTHROPIC_API_KEY. Set it, or choose another, as `--model local:tiny`.")
        if endpoint.key_variable and not os.environ.get(endpoint.key_variable):
            raise BadInputError(f"{name} needs a key in {endpoint.key_variable}, which is not set.")

    def settings(self, name: str, effort: str | None, usual_effort: str | None) -> dict[str, Any]:
        """The fields of a setup for this model. An effort that was asked for must fit it; the usual one need not."""
        self.check(name)
        efforts = self.spec(name).efforts
        if effort and effort not in efforts:
            raise BadInputError(f"{name} has no effort {effort!r}. It takes: {', '.join(efforts) or 'none at all'}.")
        return {
            "model": local.resolve(name).name if local.is_local(name) else name,
            "effort": effort or (usual_effort if usual_effort in efforts else None),
            "thinking": self.spec(name).thinking,
        }

    def spec(self, name: str) -> Spec:
        if name in self._routes:
            return self._routes[name].spec
        if local.is_local(name):
            return Spec(context=8192, price=FREE)  # until the engine says
        endpoint, model = self._endpoint(name)
        known = spec_of(model)
        if endpoint is _ANTHROPIC and is_claude(model):
            known = replace(known, search_fee=SEARCH_FEE)
        priced = replace(known, price=endpoint.price, long_price=None) if endpoint.price else known
        return replace(
            priced, context=endpoint.context or known.context, max_output=endpoint.max_output or known.max_output
        )

    def encoding(self, name: str) -> Encoding:
        """Every server that is supported speaks Messages."""
        return ENCODING

    async def open(self, name: str) -> Route:
        if not self._is_open(name):
            async with self._opening:
                if not self._is_open(name):
                    self.check(name)
                    self._routes[name] = await (self._open_local if local.is_local(name) else self._open_remote)(name)
                    self._opened.append(self._routes[name])
        return self._routes[name]

    async def close(self) -> None:
        for route in self._opened:
            await route.provider.close()
        for engine in filter(None, (route.engine for route in self._opened)):
            await engine.close()

    def _is_open(self, name: str) -> bool:
        route = self._routes.get(name)
        return route is not None and (route.engine is None or route.engine.process.returncode is None)

    def _endpoint(self, name: str) -> tuple[Endpoint, str]:
        server, _, model = name.partition(":")
        if endpoint := self.endpoints.get(server):
            return endpoint, model or endpoint.model
        for service, starts in _UNSUPPORTED.items():
            if name.lower().startswith(starts):
                raise BadInputError(
                    f"{service} is not supported. Use Anthropic's API or a server that speaks Messages."
                )
        return _ANTHROPIC, name

    async def _open_remote(self, name: str) -> Route:
        endpoint, model = self._endpoint(name)
        if endpoint not in self._servers:
            if endpoint is _ANTHROPIC:
                key_name, headers = "ANTHROPIC_API_KEY", {}
                key = os.environ.get(key_name, "").strip() or None
            else:
                # OpenRouter sends all requests with one such id to the provider that holds their cache.
                key_name, headers = endpoint.key_variable or "`key_variable`", {"x-session-id": os.urandom(8).hex()}
                key = os.environ.get(key_name, "").strip() or "none"  # or the SDK would send it Anthropic's
            transport = await _transport(endpoint.url or None, key, key_name, headers)
            self._servers[endpoint] = transport, Throttle(endpoint.concurrency or self._concurrency)
        transport, throttle = self._servers[endpoint]
        provider = _provider(transport, model, is_claude(model))
        return Route(model, self.spec(name), provider, throttle, (self.new_cache(), self.new_cache()))

    async def _open_local(self, name: str) -> Route:
        importing = asyncio.create_task(import_sdk())
        engine = await local.Engine.start(local.resolve(name), config.data_folder() / "logs")
        try:
            await importing
            transport = await _transport(engine.url, engine.key, "the engine", {})
        except BaseException:
            await engine.close()
            raise
        # The engine shares prefixes by itself, and a stagger would only keep siblings out of one batch.
        spec = Spec(context=engine.context, max_output=engine.context // 4, price=FREE, min_cached=engine.context)
        provider = _provider(transport, name, claude=False, embedded=True)
        return Route(name, spec, provider, Throttle(self._concurrency), (PromptCache(), PromptCache()), engine)


async def import_sdk() -> None:
    """In a thread, so that the screen stays alive."""
    await asyncio.to_thread(importlib.import_module, "forkcli.providers.anthropic.provider")


async def _transport(url: str | None, key: str | None, key_name: str, headers: dict[str, str]) -> "Transport":
    await import_sdk()
    from forkcli.providers.anthropic.transport import Transport

    return Transport(url, key, key_name, headers)


def _provider(transport: "Transport", model: str, claude: bool, embedded: bool = False) -> Provider:
    from forkcli.providers.anthropic.provider import MessagesProvider

    return MessagesProvider(transport, model, claude, embedded)


def _over_preset(name: str, endpoint: Endpoint) -> Endpoint:
    preset = PRESETS.get(name, Endpoint())
    merged = Endpoint(**{key: getattr(endpoint, key) or getattr(preset, key) for key in Endpoint.__struct_fields__})
    if not merged.url.startswith(("http://", "https://")):
        raise BadInputError(f"config.toml: `endpoints.{name}.url` must start with http:// or https://.")
    return structs.replace(merged, url=merged.url.rstrip("/").removesuffix("/v1"))
