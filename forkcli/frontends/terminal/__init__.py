"""The terminal: the REPL, the live tree and replay."""
