"""Follow the proxy variables. httpx2 sets up every proxy at the start, so one that it cannot use fails all requests."""

import contextlib
import ipaddress
import re
import urllib.request

import httpx2

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def proxy_for(url: httpx2.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host in LOOPBACK or _is_exempt(url, proxies.get("no", "")):
        return None
    return re.sub("^socks://", "socks5://", proxy) if "://" in proxy else f"http://{proxy}"


def _is_exempt(url: httpx2.URL, no_proxy: str) -> bool:
    """urllib knows names, but not ranges such as 10.0.0.0/8, nor *.example.com."""
    for entry in map(str.strip, no_proxy.split(",")):
        if entry.startswith("*.") and url.host.endswith(entry[1:]):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry, strict=False):
                return True
    return bool(urllib.request.proxy_bypass(url.netloc.decode()))


class ProxyTransport(httpx2.AsyncBaseTransport):
    """Sets up a proxy when a request first needs it."""

    def __init__(self) -> None:
        self._transports: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (proxy := proxy_for(request.url)) not in self._transports:
            try:
                self._transports[proxy] = httpx2.AsyncHTTPTransport(proxy=proxy)
            except (ValueError, httpx2.InvalidURL):
                raise httpx2.ProxyError("its proxy's address must start with http://, https:// or socks5://") from None
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
