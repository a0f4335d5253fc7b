"""The prices and windows of models that our own tables lack, from the data that ships in genai-prices."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, TieredPrices

from forkcli.config import Price
from forkcli.providers.spec import Spec


def completed(spec: Spec, model: str, price_list: str, url: str) -> Spec:
    """With what is listed for that model. A server that has no `price_list` may be known by its address."""
    try:
        _, listed = get_snapshot().find_provider_model(model, None, price_list or None, None if price_list else url)
    except LookupError:
        return spec
    spec = replace(spec, context=listed.context_window or spec.context)
    prices = listed.get_prices(datetime.now(UTC))
    if isinstance(plain := prices.input_mtok, TieredPrices) and plain.tiers:
        start = plain.tiers[0].start
        spec = replace(spec, long_prompt=start, long_price=_price(prices, start + 1))
    return replace(spec, price=_price(prices, 0))


def _price(prices: ModelPrice, prompt_tokens: int) -> Price | None:
    plain, output, read, write = (
        _rate(each, prompt_tokens)
        for each in (prices.input_mtok, prices.output_mtok, prices.cache_read_mtok, prices.cache_write_mtok)
    )
    return None if plain is None or output is None else Price(plain, output, read, write)


def _rate(rate: Decimal | TieredPrices | None, prompt_tokens: int) -> float | None:
    if isinstance(rate, TieredPrices):
        rate = next((tier.price for tier in reversed(rate.tiers) if prompt_tokens > tier.start), rate.base)
    return None if rate is None else float(rate)
