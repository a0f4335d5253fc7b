"""The GPT models. Prices are OpenAI's list prices of December 2026."""

import re
from dataclasses import replace

from forkcli.config import Price
from forkcli.providers.spec import Spec

_REASONING = Spec(context=200_000, max_output=64_000, min_cached=1024, efforts=("low", "medium", "high"))
# From GPT-5.6 on, the cache has breakpoints.
_CURRENT = Spec(
    context=1_050_000,
    max_output=128_000,
    long_prompt=272_000,
    explicit_cache=True,
    prewarms=True,
    cache_seconds=1800,
    min_cached=1024,
    efforts=("low", "medium", "high", "xhigh", "max"),
)


def _priced(plain: float, read: float) -> Spec:
    price = Price(input=plain, output=plain * 5, cache_read=read, cache_write=plain * 1.25)
    long_price = Price(input=plain * 2, output=plain * 7.5, cache_read=read * 2, cache_write=plain * 2.5)
    return replace(_CURRENT, price=price, long_price=long_price)


MODELS: dict[str, Spec] = {
    "gpt-6.3-astra": _priced(8, 0.40),
    "gpt-6.2-sol": _priced(2, 0.10),
    "gpt-6.1-terra": _priced(1, 0.05),
    "gpt-6-luna": _priced(0.10, 0.01),
}


def spec_of(model: str) -> Spec | None:
    """None for a model that is not OpenAI's. A gateway's name, such as openai/gpt-6.2-sol, and a dated one count."""
    name = re.sub(r"-\d{4}-\d\d-\d\d$", "", model.rpartition("/")[2])
    if name in MODELS:
        return MODELS[name]
    if numbered := re.match(r"gpt-(\d)(?:\.(\d+))?(?!\d)", name):
        version = int(numbered[1]), int(numbered[2] or 0)
        if version >= (5, 6):
            return replace(_CURRENT, context=400_000)
        return _REASONING if version >= (5, 0) and "chat" not in name else Spec(min_cached=1024)
    return _REASONING if re.match(r"o\d\b", name) else None
