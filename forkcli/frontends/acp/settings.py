"""The mode, the model and the effort, as the protocol offers them."""

from typing import get_args

from forkcli.config import Effort
from forkcli.frontends.client import Client
from forkcli.frontends.terminal.views.footer import MODES
from forkcli.protocol import operations as ops
from forkcli.protocol.blocks import Json
from forkcli.protocol.errors import BadInputError

_USUAL = "default"


def modes(client: Client) -> Json:
    available = [{"id": mode, "name": look[0].capitalize()} for mode, look in MODES.items()]
    return {"currentModeId": client.info.mode, "availableModes": available}


def config_options(client: Client) -> list[Json]:
    def select(id_: str, category: str, current: str, names: dict[str, str]) -> Json:
        options = [{"value": value, "name": name} for value, name in ({current: current} | names).items()]
        fields = {"id": id_, "name": id_.capitalize(), "category": category, "currentValue": current}
        return fields | {"type": "select", "options": options}

    setup, info = client.session.main.setup, client.info
    return [
        select("mode", "mode", info.mode, {each["id"]: each["name"] for each in modes(client)["availableModes"]}),
        select("model", "model", setup.model, {name: name for name in info.models}),
        select("effort", "thought_level", setup.effort or _USUAL, {level: level for level in get_args(Effort)}),
    ]


def change(option: str, value: object) -> ops.Operation[None] | None:
    if option == "mode" and (mode := next((each for each in MODES if each == value), None)):
        return ops.SetMode(mode)
    if option == "model" and isinstance(value, str) and value:
        return ops.SetModel(value)
    if option == "effort" and value in (*get_args(Effort), _USUAL):
        return None if value == _USUAL else ops.SetEffort(str(value))
    raise BadInputError(f"{option} cannot be set to {value!r}.")
