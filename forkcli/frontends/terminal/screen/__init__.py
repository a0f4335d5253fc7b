"""Drawing on a terminal and reading its keys. Nothing here knows of sessions."""
