"""What the user is shown when asked to approve something."""

from forkcli.protocol.records import Value


class Proposal(Value, frozen=True):
    """One child's changes, in a question that lets the user take some and leave others."""

    agent: str
    task: str
    files: tuple[str, ...]
    diff: str = ""
    check: str = ""  # the status of its check, if it had one
    conflicts: tuple[str, ...] = ()  # with the files as they are, so it cannot be taken
    clashes: tuple[str, ...] = ()  # with a proposal above it, so it can be taken only in that one's place

    @property
    def suggested(self) -> bool:
        return not (self.conflicts or self.clashes)
