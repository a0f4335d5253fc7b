import asyncio

from forkcli.kernel.turnstile import EACH_TURN, Turnstile


async def test_a_crowd_passes_in_order_a_few_in_each_turn_and_none_while_it_is_held():
    turnstile, passed = Turnstile(), []

    async def enter(number):
        await turnstile.enter()
        passed.append(number)

    with turnstile.held():
        crowd = [asyncio.create_task(enter(number)) for number in range(50)]
        await asyncio.sleep(0.01)
        assert not passed
        crowd[3].cancel()
    while (before := len(passed)) < 49:
        await asyncio.sleep(0)
        assert len(passed) - before <= EACH_TURN
    assert passed == [number for number in range(50) if number != 3]
