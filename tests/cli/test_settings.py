import pytest

from forkcli import config
from forkcli.protocol.errors import BadInputError
from tests.support import call


@pytest.mark.parametrize(
    "text, said",
    [
        ("[limits]\nbudgit = 1", "no key `budgit` - at `limits`; the nearest is `budget`"),
        ("[limits]\nconcurrency = 0", "`limits.concurrency`"),
        ('workspace = "private"', "`workspace`"),
        ("model = claude", "line 1"),
        ('[endpoints.mine]\nmodel = "x"', "`endpoints.mine.url`"),
        ('[endpoints.mine]\nurl = "http://a"\ncontext = "big"', "`endpoints.mine.context`"),
    ],
)
def test_an_error_names_the_key(desk, text, said):
    desk.configure(text)
    with pytest.raises(BadInputError, match=said):
        desk.runtime()


async def test_settings_give_defaults_and_flags_win(desk):
    desk.configure(
        '\ufeffmodel = "claude-sonnet-5-6"\r\neffort = "low"\r\nworkspace = "read-only"\r\n'
        "[limits]\r\nmax_depth = 0\r\n"
    )
    desk.script(main=[call("fork", prompts=["TASK-part"])])
    await desk.ask()
    assert desk.api.asked[1].failed and desk.api.asked[0].body["output_config"] == {"effort": "low"}
    await desk.ask(max_depth=1)
    assert "not change them" in desk.of("TASK-part")[0].said and desk.api.asked[-1].body["model"] == "claude-sonnet-5-6"


async def test_notes_come_from_the_root_down_and_skills_are_listed_not_loaded(desk):
    (desk.root / "AGENTS.md").write_text("ABOVE THE REPOSITORY")
    desk.write({
        ".git/HEAD": "", "AGENTS.md": "\ufeffROOT NOTE\r\n", "CLAUDE.md": "HIDDEN", "app/CLAUDE.md": "APP NOTE",
        ".claude/skills/ship/SKILL.md": "---\nname: ship\ndescription: How to release\n---\nTHE STEPS",
    })  # fmt: skip
    desk.script(main=[call("read_file", path=str(desk.work / ".claude/skills/ship/SKILL.md"))])
    await desk.ask(folder=desk.work / "app")
    system = desk.api.asked[0].body["system"][0]["text"]
    assert system.index("ROOT NOTE") < system.index("APP NOTE") and "How to release" in system
    assert (
        not any(text in system for text in ("ABOVE", "HIDDEN", "THE STEPS"))
        and "THE STEPS" in desk.api.asked[1].results[0]
    )


async def test_a_link_cannot_bring_a_private_file_in_as_notes_or_a_role(desk):
    (desk.root / "private.md").write_text("PRIVATE")
    (desk.work / ".forkagent/roles").mkdir(parents=True)
    for name in ("AGENTS.md", ".forkagent/roles/spy.md"):
        (desk.work / name).symlink_to(desk.root / "private.md")
    desk.script(main=[call("exec", role="spy")])
    await desk.ask()
    assert "PRIVATE" not in str(desk.api.asked[-1].body)


def test_a_login_profile_counts_as_credentials(desk, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert not config.has_anthropic_credentials()
    (desk.home / ".config/anthropic/configs").mkdir(parents=True)
    (desk.home / ".config/anthropic/configs/default.json").write_text("{}")
    assert config.has_anthropic_credentials()
