"""The rules and hooks that are in force: those of the flags, and of the settings files that the user has agreed to."""

from pathlib import Path

from forkcli.approval import rules
from forkcli.config import Config
from forkcli.project import settings
from forkcli.project.settings_file import SettingsFile, forbidding
from forkcli.protocol.errors import BadInputError
from forkcli.runtime import trust
from forkcli.runtime.options import Options


class Permissions:
    def __init__(self, folder: Path, options: Options, given: Config) -> None:
        self._folder, self._yes, self._use_claude = folder, options.yes, bool(given.use_claude_settings)
        self.files = settings.settings_files(folder)
        self.restrictions = settings.restrictions_in(self.files, forbidding(options.deny, folder, folder))
        agreed = [file for file in self.files if not self.withheld(file)]
        if broken := next((file for file in agreed if file.unreadable and file.path.suffix == ".toml"), None):
            raise BadInputError(broken.unreadable)
        self.allow = [rules.Rule.parse(text, folder) for text in options.allow]
        self.allow += (rule for file in agreed for rule in file.allow)
        self._hooks_off = any(file.hooks_off for file in agreed)
        self.hooks = [hook for file in agreed if not self.turned_off(file) for hook in file.hooks]

    def withheld(self, file: SettingsFile) -> str:
        """Why its allow rules and hooks are not used, or nothing."""
        if file.owner == "claude" and not self._use_claude:
            return "they need `use_claude_settings = true` in config.toml"
        if file.owner == "project" and not (self._yes or trust.trusts(self._folder, file)):
            return "this folder is not trusted. Say yes in `forkagent chat`, or pass --yes"
        return ""

    def turned_off(self, file: SettingsFile) -> bool:
        """Claude Code's `disableAllHooks` holds for Claude Code's files."""
        return self._hooks_off and file.path.suffix == ".json"

    def have_changed(self) -> bool:
        """Whether the files now hold other rules or hooks, apart from the saved "always" answers."""
        return _summary(self.files) != _summary(settings.settings_files(self._folder))

    def warnings(self) -> list[str]:
        said = []
        for file in self.files:
            name = rules.name_of(file.path, self._folder)
            if file.unreadable:
                said.append(f"{file.unreadable} That file is not used.")
            if file.faults:
                said.append(f"Not using this in {name}, as it is wrongly written: {'; '.join(file.faults)}.")
            if file.owner == "project" and file.grants and (why := self.withheld(file)):
                said.append(f"Not using the allow rules and hooks in {name}: {why}.")
        return said


def _summary(files: list[SettingsFile]) -> list[str]:
    listed = (file for file in files if file.path.parent.name != settings.SAVED_FOLDER)
    return [text for file in listed for text in (*(rule.text for rule in (*file.deny, *file.ask)), *file.grants)]
