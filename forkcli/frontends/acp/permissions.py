"""A question for the user as the protocol's request for permission."""

from pathlib import Path

from acp.schema import PermissionOption

from forkcli.frontends.acp import content
from forkcli.protocol.blocks import Json
from forkcli.protocol.events import PLAN_TOOL, QuestionAsked
from forkcli.workspace.git import repository_top


def options(question: QuestionAsked) -> list[PermissionOption]:
    """Each one's id is the choice of an `Answer`."""
    rules = ", ".join(question.offers)
    offered = [("yes", "allow_once", "Yes")]
    if question.tool == PLAN_TOOL:
        offered = [
            ("yes", "allow_once", "Yes, and ask before edits"),
            ("always", "allow_always", "Yes, and allow edits"),
        ]
    elif rules:
        offered += [("always", "allow_always", f"Always allow {rules}")]
        offered += [("save", "allow_always", "Always, in this project")]
    offered.append(("no", "reject_once", "No"))
    return [
        PermissionOption.model_validate({"optionId": id_, "kind": kind, "name": name}) for id_, kind, name in offered
    ]


def shown(question: QuestionAsked, folder: Path) -> list[Json]:
    """All that a yes covers, uncut."""
    parts = [content.prose(question.warning)] if question.warning else []
    for proposal in question.proposals:
        check = f" Its check {proposal.check}." if proposal.check else ""
        clash = ", ".join([*proposal.conflicts, *proposal.clashes])
        left = "" if proposal.suggested else f" It conflicts in {clash}, so a yes leaves it out."
        parts.append(content.prose(f"Child {proposal.agent}: {proposal.task}{check}{left}"))
        parts += content.diffs(proposal.diff, repository_top(folder)) if proposal.suggested else []
    if question.proposals or not question.detail.strip():
        return parts
    if question.is_diff:
        return parts + content.diffs(question.detail, folder)
    return [*parts, content.prose(question.detail if question.tool == PLAN_TOOL else content.fenced(question.detail))]
