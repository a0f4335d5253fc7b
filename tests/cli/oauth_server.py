"""A real MCP server that is its own OAuth server, and says yes to every login. It runs in a thread."""

import contextlib
import secrets
import socket
import threading
import time

import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

from tests.support import wait_for


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.declines = False

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.declines:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code, given = secrets.token_hex(20), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 300, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        return self._issue(client)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client):
        access, refresh = secrets.token_hex(20), secrets.token_hex(20)
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@contextlib.contextmanager
def oauth_server(*, registers=True):
    """Its address, and its provider."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin, provider = f"http://127.0.0.1:{listener.getsockname()[1]}", Provider()
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=f"{origin}/mcp",
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("vault", auth=settings, auth_server_provider=provider, log_level="ERROR")
        server.add_tool(lambda: "OPENED", name="open")
        running = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical"))
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        try:
            wait_for(lambda: running.started)
            yield f"{origin}/mcp", provider
        finally:
            running.should_exit = True
            thread.join()
