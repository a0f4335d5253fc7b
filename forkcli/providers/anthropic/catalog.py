"""The Claude models. Prices are Anthropic's list prices of December 2026."""

import re
from dataclasses import replace

from forkcli.config import Price
from forkcli.providers.spec import Spec

SEARCH_FEE = 0.01


def _price(plain: float, read: float) -> Price:
    return Price(input=plain, output=plain * 5, cache_read=read, cache_write=plain * 1.25)


# Unless a summary is asked for, the notes that a model writes between its calls arrive empty.
_CLAUDE = Spec(
    context=1_000_000,
    max_output=128_000,
    explicit_cache=True,
    min_cached=512,
    thinking={"type": "adaptive", "display": "summarized"},
    efforts=("low", "medium", "high", "xhigh", "max"),
)
_CLAUDE_4_6 = replace(_CLAUDE, thinking={"type": "adaptive"}, efforts=("low", "medium", "high", "max"))
_CLAUDE_4_5 = Spec(context=200_000, max_output=64_000, explicit_cache=True, min_cached=4096)

MODELS: dict[str, Spec] = {
    f"claude-{name}": spec
    for names, spec in {
        "opus-5-6 opus-5-5": replace(_CLAUDE, price=_price(4, 0.20)),
        "sonnet-5-6 sonnet-5-5": replace(_CLAUDE, price=_price(2, 0.10)),
        "fable-5-2 mythos-5-2": replace(_CLAUDE, price=_price(8, 0.20)),
        "haiku-5-5": replace(_CLAUDE, price=_price(0.10, 0.01), long_price=_price(0.50, 0.05)),
        "fable-5-1 mythos-5-1": replace(_CLAUDE, price=_price(10, 0.25)),
        "fable-5 mythos-5": replace(_CLAUDE, price=_price(10, 1)),
        "opus-5": replace(_CLAUDE, price=_price(5, 0.50)),
        "sonnet-5": replace(_CLAUDE, price=_price(2, 0.20), min_cached=1024),
        "opus-4-8": replace(_CLAUDE, price=_price(5, 0.50), min_cached=1024),
        "opus-4-7": replace(_CLAUDE, price=_price(5, 0.50), min_cached=2048),
        "opus-4-6": replace(_CLAUDE_4_6, price=_price(5, 0.50), min_cached=4096),
        "sonnet-4-6": replace(_CLAUDE_4_6, price=_price(3, 0.30), min_cached=1024),
        "opus-4-5": replace(_CLAUDE_4_5, price=_price(5, 0.50), efforts=("low", "medium", "high")),
        "haiku-4-5": replace(_CLAUDE_4_5, price=_price(1, 0.10)),
    }.items()
    for name in names.split()
}
UNLISTED_CLAUDE = replace(_CLAUDE, context=200_000, max_output=64_000, thinking=None)


def is_claude(model: str) -> bool:
    return _plain_name(model).startswith("claude-")


def spec_of(model: str) -> Spec:
    return MODELS.get(_plain_name(model)) or (UNLISTED_CLAUDE if is_claude(model) else Spec())


def _plain_name(model: str) -> str:
    """A gateway's or a cloud's name, such as anthropic/claude-opus-5.6, and a dated one count as that model."""
    name = model.rpartition("/")[2].rpartition("anthropic.")[2]
    return re.sub(r"([-@]\d{8})?(-v\d(:\d)?)?$", "", name.replace(".", "-"))
