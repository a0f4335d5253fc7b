"""Follow the proxy variables. httpx2 sets up every proxy at the start, so one that it cannot use fails all requests."""

import contextlib
import ipaddress
import re
import urllib.request

import httpx2
import socksio

_SCHEMES = ("http://", "https://", "socks5://", "socks5h://")


def is_loopback(host: str) -> bool:
    """Whether the host is this machine, where a proxy would take it for its own. Servers often print 0.0.0.0."""
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def proxy_for(url: httpx2.URL) -> str | None:
    """Raises ValueError if the proxy is of a kind that cannot be used."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_loopback(url.host) or _is_exempt(url, proxies.get("no", "")):
        return None
    proxy = re.sub("^socks://", "socks5://", proxy) if "://" in proxy else f"http://{proxy}"
    if proxy.lower().startswith(_SCHEMES):
        with contextlib.suppress(httpx2.InvalidURL):
            return str(httpx2.URL(proxy))
    variable = f"{url.scheme.upper()}_PROXY" if proxies.get(url.scheme) else "ALL_PROXY"
    raise ValueError(f"{variable} must be an address that starts with http://, https:// or socks5://")


def describe_route(host: str, proxy: str | None) -> str:
    """For an error's text, so without the proxy's password."""
    return f"{host} (through the proxy {httpx2.URL(proxy).netloc.decode()})" if proxy else host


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
        try:
            proxy = proxy_for(request.url)
        except ValueError as error:
            raise httpx2.ProxyError(str(error)) from None
        if proxy not in self._transports:
            self._transports[proxy] = httpx2.AsyncHTTPTransport(proxy=proxy)
        try:
            return await self._transports[proxy].handle_async_request(request)
        except socksio.SOCKSError:
            raise httpx2.ProxyError("the proxy does not speak SOCKS 5") from None

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
