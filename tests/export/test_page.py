"""The page, in Chromium."""

import contextlib
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from forkcli import export
from forkcli.store import loading
from tests.export.conftest import MARKUP
from tests.store.importers.samples import SAMPLES, save
from tests.support import call, tasks

pytestmark = pytest.mark.needs("chromium")


@contextlib.asynccontextmanager
async def opened(session, address="", **options):
    """It fails if the page logs an error, breaks its own policy or asks for anything."""
    export.write(session, file := session.with_suffix(".html"))
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url))
        await page.goto(file.as_uri() + address)
        yield page
    assert not faults


async def test_text_stays_text_and_the_figures_are_each_agents_own(saved):
    async with opened(saved) as page:
        await page.get_by_role("button", name="Open all").click()
        await expect(page.locator("#agent-2\\.1 .prose").first).to_contain_text("</script><img src=x onerror=mark()>")
        await expect(page.locator("#agent-2\\.1 dd").first).to_have_text(MARKUP.replace("\x1b[2J", ""))
        await expect(page.locator(".diff .added")).to_have_text("+new line")
        assert await page.title() == "TASK-main </title><b>" and await page.locator("img").count() == 0
        links = await page.locator("#conversation a").evaluate_all("links => links.map(link => link.protocol)")
        assert set(links) == {"https:"}
        for agent in loading.load(saved).session.agents.values():
            figures = await page.locator(f"a[href='#agent-{agent.id}'] .figure").all_inner_texts()
            assert figures[1:] == [f"{int(agent.bill.usage.cached_share * 100)}%", f"${agent.bill.cost_usd:.4f}"]
        first, second = [await page.locator(f"a[href='#agent-{name}'] .alive").bounding_box() for name in "12"]
        assert second["x"] < first["x"] + first["width"] and first["y"] < second["y"]


async def test_the_keyboard_opens_a_child_and_finds_what_is_folded(saved):
    async with opened(saved) as page:
        await expect(page.get_by_text("Edited.")).to_have_count(0)
        for key in ["Tab"] * 4 + ["ArrowDown", "Enter"]:
            await page.keyboard.press(key)
        await expect(page.get_by_text("Edited.")).to_be_visible()
        await expect(page.locator("#agent-1 > summary")).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Edited.")).to_be_hidden()
        await page.keyboard.type("/NEEDLE.")
        await expect(page.locator("#hits")).to_have_text("1 match in 1 agent")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("A needle.")).to_be_in_viewport()
        assert await page.evaluate("[...CSS.highlights.get('match')].map(String)[0]") == "needle."


async def test_it_follows_the_systems_theme_and_fits_a_phone(tmp_path):
    source = save(tmp_path / "talk.jsonl", SAMPLES["claude-code"])
    async with opened(source, "#agent-1", color_scheme="dark", viewport={"width": 360, "height": 700}) as page:
        await expect(page.get_by_text("kid is done")).to_be_visible()
        await expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 23)")
        await page.get_by_role("button", name="Light").click()
        await expect(page.locator("body")).to_have_css("background-color", "rgb(251, 251, 250)")
        assert await page.evaluate("[document.documentElement.scrollWidth, document.images[0].naturalWidth]") == [
            360,
            8,
        ]


async def test_a_child_far_down_a_large_brood_opens_from_its_bar(desk):
    desk.script(main=[call("fork", prompts=tasks("part", 30))], part=[lambda _, number: f"Answer {number}!"])
    async with opened((await desk.ask()).session) as page:
        await expect(page.locator("#agent-30")).to_be_hidden()
        await page.locator("a[href='#agent-30']").click()
        await expect(page.get_by_text("Answer 30!")).to_be_in_viewport()
