"""The questions that come before the REPL, each asked once: whether to trust a folder, and which model to use."""

import asyncio
import signal

from forkcli import config
from forkcli.frontends.headless.output import say
from forkcli.protocol.errors import BadInputError
from forkcli.providers import local
from forkcli.providers.routes import Routes
from forkcli.runtime import Options, trust
from forkcli.runtime.options import choice_file, settled_model

_SHOWN_BYTES = 4000


def ask_about_trust(options: Options) -> None:
    folder = options.folder.resolve()
    if options.yes or trust.is_trusted(folder):
        return
    say("This folder has settings that can start programs and approve tool calls:")
    for path in trust.guarded_files(folder):
        text = " ".join(path.read_text("utf-8-sig", "replace").split())
        say(f"\n{path}\n  {text[:_SHOWN_BYTES]}{' … and more' * (len(text) > _SHOWN_BYTES)}")
    if ask("\nTrust them? [y/N] ").lower() in ("y", "yes"):
        trust.grant(folder)


def ask_for_model(options: Options) -> None:
    settings = config.load_config()
    if settled_model(options, settings):
        return
    full, tiny = local.resolve("local"), local.resolve("local:tiny")
    say(
        "No Anthropic credentials were found. Which model should run?\n\n"
        f"  1  local:tiny{_size(tiny)}\n     {tiny.description}\n"
        f"  2  local{_size(full)}\n     {full.description}\n"
        "  3  A server of yours: Ollama, LM Studio, llama.cpp, vLLM or OpenRouter\n"
        "  4  Claude, with an API key\n"
    )
    while (choice := ask("Choose 1 to 4 [1]: ") or "1") not in ("1", "2", "3", "4"):
        pass
    if choice == "4":
        raise BadInputError("Set the key, then start again: export ANTHROPIC_API_KEY=…")
    model = {"1": tiny.name, "2": full.name}.get(choice) or _server(Routes(settings.endpoints, 1))
    choice_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    choice_file().write_text(model)
    say(f"From now on, while there is no key: {model}. --model picks another.")


def _server(routes: Routes) -> str:
    say(f"The servers: {', '.join(routes.endpoints)}. Others go in {config.settings_folder() / 'config.toml'}.")
    while True:
        name = ask("SERVER:MODEL, such as ollama:qwen3: ")
        try:
            routes.check(name)
            return name
        except BadInputError as error:
            say(str(error))


def _size(model: local.LocalModel) -> str:
    return "" if model.fetched() or not model.download_bytes else f" ({model.download_bytes / 1e6:,.0f} MB to fetch)"


def ask(question: str) -> str:
    """This blocks the event loop, so Ctrl-C needs the plain handler."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return input(question).strip()
    except (KeyboardInterrupt, EOFError):
        raise asyncio.CancelledError from None
    finally:
        signal.signal(signal.SIGINT, handler)
