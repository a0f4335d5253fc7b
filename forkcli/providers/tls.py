"""The certificates that servers are checked against."""

import functools
import os
import ssl

import httpx2


def tls_context() -> ssl.SSLContext:
    """Reading them takes a tenth of a second, so every connection shares one context."""
    return _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _context(_file: str | None, _folder: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()
