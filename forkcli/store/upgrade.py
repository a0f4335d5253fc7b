"""Fill in the fields that the first release did not save, from the text that it wrote instead.

This is the only place that reads forkagent's own sentences out of a record. They are copies of that release's, and
must not follow changes to `protocol.wording`.
"""

from msgspec.structs import replace

from forkcli.protocol.records import PROGRAM, Mail, Message, Record

_ASSIGNMENT = "You are child {}. Do only this task, then stop: your last message goes back to your parent.\n\nTask: "
_IMPORTED = "The conversation above was imported from another program. The tools that were called in it belong to that"


def upgraded(record: Record) -> Record:
    """The record must have passed validation."""
    if type(record) is Message and record.kind == "task" and not record.preamble:
        if record.text.startswith(preamble := _ASSIGNMENT.format(record.agent)):
            return replace(record, preamble=len(preamble))
    elif (type(record) is Message and record.kind == "notice" and _IMPORTED in record.text) or (
        type(record) is Mail and record.sender == PROGRAM and record.text.startswith(_IMPORTED)
    ):
        return replace(record, tells_of_import=True)
    return record
