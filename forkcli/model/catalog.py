"""What each model costs and accepts. Prices are Anthropic's list prices of December 2026."""

import re
from dataclasses import dataclass, replace

from forkcli.config import Price
from forkcli.protocol.blocks import Json
from forkcli.protocol.records import Usage

FREE = Price(0, 0)
LONG_PROMPT = 100_000


@dataclass(frozen=True)
class Spec:
    """The defaults are for a model that we know nothing of: it gets plain requests."""

    context: int = 128_000
    max_output: int = 8_192
    price: Price | None = None
    long_price: Price | None = None  # for a prompt of over LONG_PROMPT tokens
    claude: bool = False  # takes cache markers and `max_tokens: 0`
    min_cached: int = 0
    thinking: Json | None = None
    efforts: tuple[str, ...] = ()

    def price_for(self, prompt_tokens: int) -> Price | None:
        return self.long_price if self.long_price and prompt_tokens > LONG_PROMPT else self.price

    def cost(self, usage: Usage) -> float | None:
        price = self.price_for(usage.prompt_tokens)
        return None if price is None else dollars(price, usage)

    def cost_of_writing(self, tokens: int) -> float | None:
        return self.cost(Usage(cache_creation_input_tokens=tokens))

    def uncached_cost(self, usage: Usage) -> float | None:
        return self.cost(Usage(input_tokens=usage.prompt_tokens, output_tokens=usage.output_tokens))


def dollars(price: Price, usage: Usage) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    cached = usage.cache_read_input_tokens * read + usage.cache_creation_input_tokens * write
    return (usage.input_tokens * price.input + cached + usage.output_tokens * price.output) / 1e6


def _price(plain: float, read: float) -> Price:
    return Price(input=plain, output=plain * 5, cache_read=read, cache_write=plain * 1.25)


# Unless a summary is asked for, the notes that a model writes between its calls arrive empty.
_CLAUDE = Spec(
    context=1_000_000,
    max_output=128_000,
    claude=True,
    min_cached=512,
    thinking={"type": "adaptive", "display": "summarized"},
    efforts=("low", "medium", "high", "xhigh", "max"),
)
_CLAUDE_4_6 = replace(_CLAUDE, thinking={"type": "adaptive"}, efforts=("low", "medium", "high", "max"))
_CLAUDE_4_5 = Spec(context=200_000, max_output=64_000, claude=True, min_cached=4096)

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
        "haiku-4-5": replace(_CLAUDE_4_5, price=_price(1, 0.10)),
    }.items()
    for name in names.split()
}
_UNLISTED_CLAUDE = replace(_CLAUDE, context=200_000, max_output=64_000, thinking=None)


def spec_of(model: str) -> Spec:
    """A gateway's name for a Claude model, such as anthropic/claude-opus-5.6, and a dated one count as that model."""
    name = re.sub(r"-\d{8}$", "", model.rpartition("/")[2].replace(".", "-"))
    return MODELS.get(name) or (_UNLISTED_CLAUDE if name.startswith("claude-") else Spec())
