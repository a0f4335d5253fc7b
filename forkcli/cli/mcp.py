"""`forkagent mcp`."""

from typing import Annotated, Literal

from typer import Argument, Option, Typer

from forkcli.cli.common import flags as shared

app = Typer(help="Add, list and log in to MCP servers.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, Argument(help="The server's name.", show_default=False)]
Scope = Literal["user", "project"]
Trust = Annotated[bool, Option("--yes", "-y", help="Trust this folder for this run.")]
_SCOPE_HELP = "user: your own mcp.json. project: the repository's .mcp.json."


@app.command()
def add(
    name: Name,
    target: Annotated[list[str], Argument(metavar="URL | -- COMMAND...", help="Its address, or what starts it.")],
    scope: Annotated[Scope, Option("--scope", "-s", help=_SCOPE_HELP)] = "user",
    transport: Annotated[
        Literal["stdio", "http", "sse"] | None, Option("--transport", "-t", help="By default, http for an address.")
    ] = None,
    env: Annotated[list[str] | None, Option("--env", "-e", metavar="NAME=VALUE", help="Repeatable.")] = None,
    header: Annotated[list[str] | None, Option("--header", "-H", metavar="'NAME: VALUE'", help="Repeatable.")] = None,
    client_id: Annotated[str | None, Option(metavar="ID", help="An OAuth client that you have registered.")] = None,
    callback_port: Annotated[
        int | None, Option(metavar="PORT", min=1, max=65535, help="A login ends at http://localhost:PORT/callback.")
    ] = None,
) -> None:
    """Add a server."""
    from forkcli.cli.work import mcp

    oauth = {key: value for key, value in {"clientId": client_id, "callbackPort": callback_port}.items() if value}
    mcp.add(name, mcp.written_entry(target, transport, env or [], header or [], oauth), scope)


@app.command("list")
def list_servers(yes: Trust = False, as_json: shared.Json = False) -> None:
    """Connect to each server, and say how it is."""
    from forkcli.cli.common import launch
    from forkcli.cli.work import mcp

    launch.run(mcp.list_servers(yes=yes, as_json=as_json))


@app.command()
def login(name: Name, yes: Trust = False) -> None:
    """Log in to a server with OAuth, in your browser."""
    from forkcli.cli.common import launch
    from forkcli.cli.work import mcp

    launch.run(mcp.log_in(name, yes=yes))


@app.command()
def logout(name: Name) -> None:
    """Forget the login to a server."""
    from forkcli.cli.common import launch
    from forkcli.cli.work import mcp

    launch.run(mcp.log_out(name))


@app.command()
def remove(name: Name, scope: Annotated[Scope | None, Option("--scope", "-s", help=_SCOPE_HELP)] = None) -> None:
    """Remove a server, and forget its login."""
    from forkcli.cli.common import launch
    from forkcli.cli.work import mcp

    launch.run(mcp.remove(name, scope))
