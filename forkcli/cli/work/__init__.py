"""The work of the commands that open a session. It is imported late, so that --help and errors are quick."""
